"""What a framework provides, so that a fit need not know which one it runs."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from numpy.typing import NDArray

from .learner import Columns as Columns
from .learner import Learner
from .meaning import Form, Meaning, Task, sums_to_one

Role = Literal["feature", "label", "weight", "validation"]
#: An estimator's settings, with the user's functions.
Settings = Mapping[str, Any]

DEFAULT_RATE = 1e-3


@dataclass(frozen=True)
class Padding:
    """How a column's arrays, which differ in length, are made into a batch."""

    longest: int  # of the rows that were trained on
    inner: Sequence[int] = ()  # the shape of an element
    #: The model's output does not depend on it, so a batch need not be padded as far as `longest`.
    ignored: bool = False


@dataclass(frozen=True)
class Source:
    """What a task needs to know of one column."""

    name: str  # as the DataFrame spells it
    role: Role
    decoded: bool = False  # reaches a batch as Python values, so it may be of any type and shape
    vector: bool = False  # a Spark ML vector, as Spark stores it
    padding: Padding | None = None
    classes: Sequence[str] | None = None  # the text of each class, for a label that is text


@dataclass(frozen=True)
class Input:
    """One of a model's inputs, as an exporter must trace it."""

    name: str
    shape: list[int]  # of a row
    dtype: str
    keyword: bool = False  # passed by its name
    varies: bool = False  # it was decoded or padded, so other batches may have other shapes


@dataclass(frozen=True)
class Evidence:
    """What the loss shows of the first output. A "binary" loss on several values is a multilabel one."""

    task: Task | None = None
    probabilities: bool = False


class Framework(ABC):
    """An instance is a model in a task. The static methods also run on the driver."""

    #: What executors must have installed.
    PACKAGES: ClassVar[tuple[str, ...]]
    #: The suffixes of the files that `start_from` reads, and of those that `export` writes.
    READS: ClassVar[tuple[str, ...]]
    EXPORTS: ClassVar[tuple[str, ...]]
    model: Any

    @abstractmethod
    def __init__(self, settings: Settings, sources: Sequence[Source], threads: int, device: str) -> None: ...

    @staticmethod
    @abstractmethod
    def build(model_fn: Callable[[], Any], seed: int) -> Any:
        """One seed gives the driver and the workers the same initial weights, so that none need travel."""

    @staticmethod
    @abstractmethod
    def check(settings: Settings, model: Any) -> None:
        """Refuses settings that `model` cannot be trained with."""

    @staticmethod
    def takes_text(model: Any) -> bool:
        return False

    @staticmethod
    @abstractmethod
    def takes_sequences(model: Any) -> bool:
        """Whether arrays that differ in length can be meant for this model. For any other they are bad rows."""

    @staticmethod
    def builds_alike(model: Any) -> bool:
        """Whether the job can see to it that workers start as the driver does. If not, Spark sends them the model."""
        return True

    @staticmethod
    @abstractmethod
    def has_own_figures(settings: Settings, model: Any) -> bool:
        """Whether scoring runs code of the user's that may return more than the loss."""

    @staticmethod
    @abstractmethod
    def start_from(model: Any, source: Any, /) -> None:
        """Copies the weights of another model, or of the file at a Path, into `model`."""

    @staticmethod
    @abstractmethod
    def write_weights(model: Any, path: Path, /) -> None:
        """Writes a file for `read_weights`, which needs no package but the framework."""

    @abstractmethod
    def read_weights(self, path: Path) -> None: ...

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
    def apply_metric(metric: Any, label: NDArray[Any], score: NDArray[Any], weight: NDArray[Any] | None) -> Any:
        """Returns the value of one of the framework's own metric objects, or None for any other function."""

    @abstractmethod
    def inputs(self, columns: Columns) -> list[Input]: ...

    @abstractmethod
    def blurred(self) -> set[str]:
        """Returns the columns so far in which padding could not be told from the id 0."""

    @abstractmethod
    def predict(self, columns: Columns) -> dict[str, NDArray[Any]]:
        """Returns the outputs in evaluation mode: the first alone, unless `output_col` is a list."""

    @abstractmethod
    def _last_layer(self, columns: Columns) -> Form:
        """Reads the form of the first output from the operations that made it."""

    def form(self, columns: Columns, output: NDArray[Any]) -> Form:
        return "probabilities" if sums_to_one(output) else self._last_layer(columns)

    @abstractmethod
    def learner(self, meaning: Meaning, whole_labels: Sequence[bool]) -> Learner:
        """`meaning` has a task only if the user has named one. `whole_labels` is for each label column."""


def match(wanted: Sequence[str | None], outputs: Sequence[str], setting: str) -> list[str]:
    """Returns the output for each of some columns: by name if they all have outputs' names, and else in order."""
    if all(name in outputs for name in wanted):
        return [str(name) for name in wanted]
    if len(wanted) > len(outputs):
        raise ValueError(f"{setting} names {len(wanted)} columns, but the model's outputs are {list(outputs)}")
    if crossed := [name for name, output in zip(wanted, outputs, strict=False) if name in outputs and name != output]:
        raise ValueError(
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
