"""Moves a model's values to and from the flat float32 vector that the agent works on."""

from __future__ import annotations

import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from .errors import SparsewireError
from .tables import Rows, TouchedRows

Kind = Literal["weight", "buffer", "frozen"]
Flat = NDArray[np.float32]

LARGEST = 1e30  # of the values that can travel
_SAMPLE = 1 << 18  # weights that are cheap to copy at every step
#: Starts the text of extra state that cannot travel.
OPAQUE = "!"

_starts: weakref.WeakKeyDictionary[Any, dict[str, Start]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Tensor:
    """One entry of a model's layout."""

    name: str
    shape: tuple[int, ...]
    kind: Kind
    digest: str = ""  # of a frozen tensor's values


@dataclass(frozen=True)
class Start:
    """What a buffer that starts infinite held before any training."""

    values: NDArray[Any]
    digest: str


def starts_of(model: Any) -> dict[str, Start]:
    """Where adapters note those, because training makes such a buffer finite and the layout must stay the same."""
    return _starts.setdefault(model, {})


def whole(values: Flat, dtype: Any) -> Any:
    """Rounds to an integer type. As float32, its largest numbers have been rounded up beyond it."""
    if np.dtype(dtype).kind not in "iu":
        return values.round()
    limits = np.iinfo(dtype)
    return np.clip(values.round(), limits.min, np.nextafter(np.float32(limits.max + 1), np.float32(0)))


class Attributes:
    """Follows the state that a model keeps outside its layout and its extra state. By default there is none."""

    def changes(self) -> dict[str, str]:
        """Returns, as text, what has changed since this was made."""
        return {}

    def infinite_starts(self) -> dict[str, str]:
        """Returns the first values, as text, of those of the last `changes` that began as running extremes do."""
        return {}

    def undo(self) -> None:
        """Puts back what has changed."""


class Adapter(ABC):
    """All that Sparsewire needs of a framework.

    Weights narrower than float32 would round most corrections away. For them an adapter carries what rounding lost,
    and counts it as part of the weight.
    """

    def __init__(self, tensors: Sequence[Tensor], starts: Mapping[str, Start] | None = None) -> None:
        #: The first values of the buffers that start infinite. The layout calls them frozen; see `ExtraState`.
        self.unbounded = {name: start.values for name, start in (starts or {}).items()}
        self._frozen = [tensor for tensor in tensors if tensor.kind == "frozen" and tensor.name not in self.unbounded]
        #: The names of the buffers whose type has more digits than float32.
        self.integers: list[str] = []
        #: Those of the other buffers that hold whole numbers.
        self.small_integers: list[str] = []
        #: The places in the layout, as in "0,3", of the matrices in which a step moves few rows.
        self.tables = ""
        #: The names of the buffers that training may learn through: those of floats, but for BatchNorm's statistics.
        self._shared: set[str] = set()
        self.layout = [vars(tensor) for tensor in tensors]
        self._exchanged = [tensor for tensor in tensors if tensor.kind != "frozen"]
        self._tables: list[int] = []  # the places, among the exchanged tensors, of those that go row by row
        self._touched: list[TouchedRows] = []  # one for each of them, or none
        self.size = sum(math.prod(tensor.shape) for tensor in self._exchanged)

    @property
    def shared(self) -> str:
        """The places in the layout, as in "0,3", of the buffers that all workers take from one."""
        return ",".join(str(place) for place, tensor in enumerate(self.layout) if tensor["name"] in self._shared)

    def _split(self, flat: Flat) -> list[Flat]:
        ends = np.cumsum([math.prod(tensor.shape) for tensor in self._exchanged])
        return [part.reshape(t.shape) for part, t in zip(np.split(flat, ends), self._exchanged, strict=False)]

    @abstractmethod
    def bind(self, flat: Flat) -> None:
        """Names the vector that the other methods use."""

    def store(self) -> None:
        """Copies the weights and buffers to the vector."""
        self._store(range(len(self._exchanged)))

    def squares(self, flat: Flat) -> float | None:
        """Sums the squares of the smallest tensors' weights, by way of the bound vector. None if all are large."""
        weights = sorted((math.prod(t.shape), i) for i, t in enumerate(self._exchanged) if t.kind == "weight")
        totals = np.cumsum([size for size, _ in weights])
        if not (places := [i for (_, i), total in zip(weights, totals, strict=True) if total <= _SAMPLE]):
            return None
        self._store(places)
        views = self._split(flat)
        return sum(float(np.square(views[i], dtype=np.float64).sum()) for i in places)

    @abstractmethod
    def _store(self, places: Sequence[int]) -> None: ...

    def load(self, *, buffers: bool = True) -> None:
        """Sets the model from the vector. A value that is already equal as float32 keeps its further digits."""
        self._load([i for i, tensor in enumerate(self._exchanged) if buffers or tensor.kind == "weight"])

    def adopt(self) -> None:
        """Sets the `shared` buffers from the vector."""
        self._load([i for i, tensor in enumerate(self._exchanged) if tensor.name in self._shared])

    @abstractmethod
    def _load(self, places: Sequence[int]) -> None: ...

    def add(self, share: float = 0) -> None:
        """Adds the vector to the weights or, given a `share`, moves all but tables that much of the way towards it."""
        for i, tensor in enumerate(self._exchanged):
            if tensor.kind == "weight":
                self._add(i, 0 if i in self._tables else share)

    @abstractmethod
    def _add(self, i: int, share: float) -> None: ...

    def watch(self, tables: Sequence[int]) -> None:
        """Names, by their places in the layout, the tables that go row by row. `unwatch` must follow."""
        names = {self.layout[place]["name"] for place in tables}
        self._tables = [i for i, tensor in enumerate(self._exchanged) if tensor.name in names]
        starts = np.cumsum([0, *(math.prod(tensor.shape) for tensor in self._exchanged)])
        self._touched = [rows for i in self._tables if (rows := self._follow(i, int(starts[i])))]
        if len(self._touched) < len(self._tables):
            self.unwatch()

    def _follow(self, i: int, start: int) -> TouchedRows | None:
        """Starts to note which rows of a table are used, if the framework can."""
        return None

    def unwatch(self) -> None:
        """Leaves the model as it was before `watch`. From then on tables are copied whole."""
        while self._touched:
            self._touched.pop().close()

    def store_moved(self) -> Rows | None:
        """Is `store`, but may copy only those rows of the tables that have moved. It then returns where they start."""
        for table in self._touched:
            table.check()
        if not (self._touched and all(table.known for table in self._touched)):
            self.unwatch()
            self.store()
            return None
        self._store([i for i in range(len(self._exchanged)) if i not in self._tables])
        return np.concatenate([table.store() for table in self._touched])

    def add_moved(self, share: float, starts: Rows, *, taken: bool) -> None:
        """Is `add` after such a copy, when the tables hold a correction only in some rows."""
        for i, tensor in enumerate(self._exchanged):
            if tensor.kind == "weight" and i not in self._tables:
                self._add(i, share)
        for table in self._touched:
            table.add(starts, taken=taken)

    def damp(self, factor: float) -> None:
        """Has the model's optimizers step at this factor on their rates, if the framework has any, until `undamp`."""
        return

    def undamp(self) -> None:
        return None

    def on_accelerator(self) -> bool:
        """Whether steps run on a device that would stand idle if they waited for the CPU."""
        return False

    def check_frozen(self, *, thorough: bool) -> None:
        """Raises if a tensor that the job does not exchange is being trained. `thorough` reads all their values."""
        for tensor in self._frozen:
            if self._thawed(tensor, thorough=thorough):
                raise SparsewireError(
                    f'tensor "{tensor.name}" was frozen when the job began, so it is not exchanged, but it has been '
                    "unfrozen or changed since: build the model with it trainable, and freeze it for the first steps "
                    "instead. If it changes without gradients, make it a buffer"
                )

    @abstractmethod
    def _thawed(self, tensor: Tensor, *, thorough: bool) -> bool:
        """Whether a frozen tensor has become trainable, or no longer has its digest."""

    @abstractmethod
    def read_buffer(self, name: str) -> NDArray[Any]:
        """Returns a copy of one that is unbounded, as float64, or of one of the `integers`."""

    @abstractmethod
    def write_buffer(self, name: str, values: NDArray[Any]) -> None: ...

    def extra_state(self) -> dict[str, str]:
        """Returns, as text, the model's state that is not a tensor."""
        return {}

    def set_extra_state(self, name: str, text: str) -> None:
        raise KeyError(name)

    def attribute_shapes(self) -> dict[str, list[int]]:
        """Lists the tensors that are outside the layout."""
        return {}

    def follow_attributes(self) -> Attributes:
        return Attributes()

    def set_attributes(self, notes: Sequence[Mapping[str, str]], starts: Mapping[str, str]) -> None:
        """Takes the workers' `Attributes.changes`, oldest first, and their `infinite_starts`."""
        raise KeyError(*notes[-1])


#: Each returns an adapter for a model of its own framework, and None for any other. `frameworks` fills the list.
ADAPTERS: list[Callable[[Any], Adapter | None]] = []


def adapt(model: Any) -> Adapter:
    for offer in ADAPTERS:
        if (adapter := offer(model)) is not None:
            return adapter
    raise TypeError(
        f"model must be a torch.nn.Module, a Keras model or a dict of NumPy arrays, got {type(model).__name__}"
    )
