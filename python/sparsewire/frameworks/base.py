"""What a framework provides, so that a fit need not know which one it runs."""

from __future__ import annotations

import contextlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.errors import DataError
from ..core.keyed.table import KeyedTable
from .decoding import DecodeFn
from .ids import Trace
from .learner import Columns as Columns
from .learner import Learner
from .meaning import Form, Task
from .settings import Settings
from .signature import Input as Input
from .signature import Signature
from .signature import Source as Source

#: By the name of a table: the row that each of its first rows had in the model that it starts from, or -1.
Moved = Mapping[str, NDArray[Any]]

DEFAULT_RATE = 1e-3


@dataclass(frozen=True)
class Facts:
    """What all rows of one column show."""

    low: float
    high: float
    whole: bool


@dataclass(frozen=True)
class Evidence:
    """What the loss shows of the first output, and how it takes its labels."""

    task: Task | None = None
    form: Form | None = None
    #: The loss is least where the output is the label's logarithm.
    exponent: bool = False
    ignored_label: int | None = None
    #: For each label, `Source.given_as`.
    given_as: Sequence[Sequence[int] | None] = ()


class Digest(NamedTuple):
    """Identifies a tensor's values."""

    text: str
    size: int  # in bytes


class Outline(NamedTuple):
    """Once it is pickled, `build` stands in for a `model_fn` whose source is out of reach. It gives no weights."""

    build: Callable[[], Any]
    #: By an object's id: a function whose result takes that object's place in the pickle.
    stand_ins: Mapping[int, Callable[[], Any]]


class Framework(ABC):
    """An instance is a model in a task. The static methods also run on the driver."""

    #: What executors must have installed.
    PACKAGES: ClassVar[tuple[str, ...]]
    #: The suffixes of the files that `start_from` reads, and of those that `export` writes.
    READS: ClassVar[tuple[str, ...]]
    EXPORTS: ClassVar[tuple[str, ...]]
    model: Any

    signature: Signature

    @abstractmethod
    def __init__(self, settings: Settings, signature: Signature, threads: int | None, device: str) -> None:
        """With `threads` of None it is on the driver, and leaves the settings of the process alone."""

    @abstractmethod
    def follow(self, signature: Signature) -> None:
        """Makes its batches by this signature from now on."""

    @staticmethod
    @abstractmethod
    def build(model_fn: Callable[[], Any], seed: int, *, to_train: bool = True) -> Any:
        """One seed gives the driver and the workers the same initial weights, so that none need travel."""

    @staticmethod
    @abstractmethod
    def outline(model: Any, /) -> Outline: ...

    @staticmethod
    @abstractmethod
    def digests(model: Any, /) -> dict[str, Digest]:
        """Describes each tensor that `write_weights` can leave out."""

    @staticmethod
    @abstractmethod
    def check(settings: Settings, model: Any) -> None:
        """Refuses settings that `model` cannot be trained with."""

    @staticmethod
    def keyed(model: Any, /) -> Mapping[str, KeyedTable]:
        """Returns the tables of raw ids, by name. `write_weights` leaves their rows out."""
        return {}

    @staticmethod
    def takes_text(model: Any) -> bool:
        return False

    @staticmethod
    @abstractmethod
    def takes_sequences(model: Any) -> bool:
        """Whether arrays that differ in length can be meant for this model. For any other they are bad rows."""

    @abstractmethod
    def is_like(self, model: Any) -> bool:
        """Whether `model` was built with the same constants as this one, beside its tensors."""

    @staticmethod
    @abstractmethod
    def has_own_figures(settings: Settings, model: Any) -> bool:
        """Whether scoring runs code of the user's that may return more than the loss."""

    @staticmethod
    @abstractmethod
    def start_from(model: Any, source: Any, moved: Moved, /) -> None:
        """Copies the weights of another model, or of the file at a Path, into `model`. A table may have grown."""

    @staticmethod
    @abstractmethod
    def write_weights(model: Any, path: Path, without: Collection[str] = (), /) -> None:
        """Writes the model's state for `read_weights`, which needs no package but the framework."""

    @abstractmethod
    def read_weights(self, path: Path) -> None:
        """The tensors that the file leaves out keep their values."""

    @staticmethod
    @abstractmethod
    def export(model: Any, path: Path, inputs: Sequence[Input], columns: Sequence[str | None], /) -> None:
        """Writes the format that the suffix names. `columns` are the names in `output_col`."""

    @staticmethod
    @abstractmethod
    def log_to_mlflow(model: Any, inputs: Sequence[Input], columns: Sequence[str | None], /) -> None:
        """Logs the model to the active run."""

    @staticmethod
    @abstractmethod
    def own_metric(metric: Any, threshold: float | None, *, weighted: bool) -> Callable[..., Any] | None:
        """Makes a function of label, score and weight from one of the framework's metric objects, or refuses it.

        Returns None for any other metric.
        """

    @abstractmethod
    def predict(self, columns: Columns) -> dict[str, NDArray[Any]]:
        """Returns the outputs in evaluation mode: the first alone, unless `output_col` is a list."""

    @abstractmethod
    def run_predict_fn(self, columns: Columns) -> Any:
        """Returns what the user's `predict_fn` does in evaluation mode, with NumPy arrays for its tensors."""

    def watch_gradients(self) -> Callable[[], list[str]]:
        """Returns a function that names the trainable tensors, as long as none has had a gradient or has changed."""
        return list

    @abstractmethod
    def decoder(self) -> DecodeFn | None:
        """Returns the function that reads a batch's features, if they are not plain numbers. It may fail on a row."""

    @abstractmethod
    def learner(self, sample: Columns) -> Learner:
        """`sample` is a batch of a few rows."""

    @staticmethod
    @abstractmethod
    def statistics(model: Any, /) -> dict[str, NDArray[Any]]:
        """Returns the running means and variances of each BatchNorm layer."""

    @staticmethod
    @abstractmethod
    def set_statistics(model: Any, values: Mapping[str, NDArray[Any]], /) -> None: ...

    @abstractmethod
    def batch_statistics(self, columns: Columns, names: Collection[str]) -> dict[str, NDArray[Any]]:
        """Runs a batch as training would, and returns what those of the named layers that it reaches see."""

    # The rest is for a trial of a few rows, on a copy of the model that is then thrown away.

    def trying(self) -> contextlib.AbstractContextManager[None]:
        """Surrounds the trial."""
        return contextlib.nullcontext()

    @abstractmethod
    def trace(self, features: Columns) -> Trace | None:
        """Finds the columns that reach embedding tables, if there are any, and follows a signature that says so."""

    @abstractmethod
    def predict_by(self, model: Any, columns: Columns) -> NDArray[Any]:
        """Returns the first output of another copy of the model, and leaves that as it was."""

    @abstractmethod
    def inputs(self, columns: Columns) -> list[Input]: ...

    @abstractmethod
    def form(self, columns: Columns, *, training: bool) -> Form | None:
        """Reads the form of the first output from the operations that made it, if they prove it."""

    @abstractmethod
    def jolt(self, rng: np.random.Generator) -> None:
        """Moves the biases far, to show what values the output can take."""

    @abstractmethod
    def try_loss(self, batches: Sequence[Columns], facts: Facts | None) -> Evidence:
        """Takes two batches of different sizes, and the facts of the first output's label."""

    def check_accumulation(self, whole: Columns, parts: Sequence[Columns]) -> None:  # noqa: B027
        """Refuses a loss for which the parts' gradients cannot be made into that of the whole."""


def match(wanted: Sequence[str | None], outputs: Sequence[str], setting: str) -> list[str]:
    """Returns the output for each of some columns: by name if they all have outputs' names, and else in order."""
    if all(name in outputs for name in wanted):
        return [str(name) for name in wanted]
    if len(wanted) > len(outputs):
        raise DataError(f"{setting} names {len(wanted)} columns, but the model's outputs are {list(outputs)}")
    if crossed := [name for name, output in zip(wanted, outputs, strict=False) if name in outputs and name != output]:
        raise DataError(
            f'{setting} has "{crossed[0]}" in another place than the model\'s outputs {list(outputs)} have: '
            "list the columns in that order, or give them all the outputs' names"
        )
    return list(outputs[: len(wanted)])


def accepts(function: Callable[..., Any], arguments: int) -> bool:
    try:
        inspect.signature(function).bind_partial(*range(arguments))
    except TypeError:
        return False
    except ValueError:  # a scripted module has no signature
        pass
    return True


def parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:
        return {}


def old_rows(size: int, old_size: int, moved: NDArray[Any] | None, padding: int | None) -> NDArray[Any]:
    """Returns the row of an earlier table that each row of a new one starts from, or -1."""
    rows = np.arange(size)
    if moved is not None:
        rows[: len(moved)] = moved[:size]
    if padding is not None:
        rows[padding] = padding if size == old_size else -1
    return np.where(rows < old_size, rows, -1)
