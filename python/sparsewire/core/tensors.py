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
from .keyed.matrix import Matrix
from .keyed.table import KeyedTable
from .pieces import Flat as Flat
from .pieces import Piece, cut

Kind = Literal["weight", "buffer", "frozen"]

#: Waits for a copy until a `time.monotonic`, and returns whether it has arrived.
Arrival = Callable[[float], bool]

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
        #: The tables of raw ids, by name. They are in no layout.
        self.keyed: Mapping[str, KeyedTable] = {}
        #: The names of the buffers that training may learn through: those of floats, but for BatchNorm's statistics.
        self._shared: set[str] = set()
        self.layout = [vars(tensor) for tensor in tensors]
        self._exchanged = [tensor for tensor in tensors if tensor.kind != "frozen"]
        #: The places, among the exchanged tensors, of the tables that `set_apart` has taken out of the vector.
        self.apart: set[int] = set()
        self.size = sum(math.prod(tensor.shape) for tensor in self._exchanged)

    @property
    def shared(self) -> str:
        """The places in the layout, as in "0,3", of the buffers that all workers take from one."""
        return ",".join(str(place) for place, tensor in enumerate(self.layout) if tensor["name"] in self._shared)

    def describe_keyed(self) -> list[dict[str, Any]]:
        return [{"name": name, **vars(table.spec)} for name, table in self.keyed.items()]

    def cut(self, ranges: Sequence[tuple[int, int]], window: Flat) -> list[Piece]:
        """Returns the pieces in some ranges of the flat vector, each an offset and a length, as a window holds them."""
        return cut([tensor.shape for tensor in self._exchanged], ranges, window)

    def bind(self, flat: Flat, fragments: Sequence[Sequence[Piece]] = ()) -> None:
        """Names the vector that the methods without pieces use. They leave out the tensors that are in `fragments`."""
        self._whole = {piece.place: piece for piece in self.cut([(0, self.size)], flat)}
        windowed = {piece.place for fragment in fragments for piece in fragment}
        self._staged = [piece for piece in self._whole.values() if piece.place not in windowed]

    def _is_weight(self, piece: Piece) -> bool:
        return self._exchanged[piece.place].kind == "weight"

    def store(self) -> None:
        """Copies the weights and buffers to the vector."""
        self.store_pieces(self._staged)

    def squares(self) -> float | None:
        """Sums the squares of the smallest tensors' weights. None if all are large."""
        weights = sorted(filter(self._is_weight, self._whole.values()), key=lambda piece: piece.view.size)
        totals = np.cumsum([piece.view.size for piece in weights])
        if not (pieces := [piece for piece, total in zip(weights, totals, strict=True) if total <= _SAMPLE]):
            return None
        self.store_pieces(pieces := [piece._replace(view=np.empty_like(piece.view)) for piece in pieces])
        return sum(float(np.square(piece.view, dtype=np.float64).sum()) for piece in pieces)

    @abstractmethod
    def store_pieces(self, pieces: Sequence[Piece]) -> None: ...

    def start_storing(self, pieces: Sequence[Piece]) -> Arrival:
        """Is `store_pieces` of the values as they are now. From a device, they may travel while training goes on."""
        self.store_pieces(pieces)
        return lambda until: True

    def load(self, *, buffers: bool = True) -> None:
        """Sets the model from the vector. Any fragments must come first."""
        self.load_pieces(self._staged, buffers=buffers)
        self.loaded(buffers=buffers)

    def load_pieces(self, pieces: Sequence[Piece], *, buffers: bool = True) -> None:
        """A value that is already equal as float32 keeps its further digits."""
        for piece in pieces:
            if buffers or self._is_weight(piece):
                self._load(piece)

    def loaded(self, *, buffers: bool) -> None:
        """Follows the last piece of a whole model."""
        return

    def adopt(self) -> None:
        """Sets the `shared` buffers from the vector."""
        self.load_pieces([piece for piece in self._staged if self._exchanged[piece.place].name in self._shared])

    @abstractmethod
    def _load(self, piece: Piece) -> None: ...

    def add(self, share: float = 0) -> None:
        """Adds the vector to the weights or, given a `share`, moves them that much of the way towards it."""
        self.add_pieces(self._staged, share)

    def add_pieces(self, pieces: Sequence[Piece], share: float) -> None:
        for piece in filter(self._is_weight, pieces):
            self._add(piece, share)

    @abstractmethod
    def _add(self, piece: Piece, share: float) -> None: ...

    def set_apart(self, tables: Sequence[int]) -> dict[str, tuple[Matrix, Flat]]:
        """Leaves some tables, given by their places in the layout, out of all further copies to and from the vector.

        Returns them by name, each with its part of the vector.
        """
        names = [self.layout[place]["name"] for place in tables]
        places = {tensor.name: i for i, tensor in enumerate(self._exchanged) if tensor.name in names}
        self.apart = set(places.values())
        self._staged = [piece for piece in self._staged if piece.place not in self.apart]
        return {name: (self._matrix(places[name]), self._whole[places[name]].view) for name in names}

    @abstractmethod
    def _matrix(self, place: int) -> Matrix: ...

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
