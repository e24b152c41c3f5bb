"""The rows of a table that one process trains on."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import keys as keying
from .keys import Keys, Spec, Values

Slots = NDArray[np.int64]

#: A row's bytes beside its two vectors, most of them in the dict that finds it.
_ROW_OVERHEAD = 150
#: How much one step counts in the typical square of a gradient.
_TYPICAL_GAIN = 0.02
#: A row's sum of squares counts as so many typical steps larger. Or else one example would move a new row a full step.
_PRIOR = 256


class Reply(NamedTuple):
    """Is Go's keyed.Reply."""

    versions: NDArray[np.uint8]
    counts: NDArray[np.uint32]
    squares: Values
    values: Values
    changed: Keys = np.zeros(0, np.int64)
    sent: Values = np.zeros(0, np.float32)
    decayed: np.float32 = np.float32(0)
    more: bool = False


def next_versions(versions: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Returns those of rows after one more push."""
    return (versions % 255 + 1).astype(np.uint8)


def to_mend(versions: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Picks rows to fetch anew, ever more rarely. Or else a copy that no other worker trains stays rounded."""
    picked: NDArray[np.bool_] = (versions >= 4) & (versions & (versions - 1) == 0)
    return picked


class Push(NamedTuple):
    """Is the first part of Go's keyed.Request. `names` go by a row's place in `moved`."""

    moved: Keys
    versions: NDArray[np.uint8]
    bases: Values
    moves: Values
    squares: Values
    names: dict[int, bytes]
    seen: Keys
    counts: NDArray[np.uint32]


class Cache:
    """Each key that it holds has a slot in every array, which it keeps until the next `shrink`."""

    _ARRAYS = ("keys", "values", "bases", "squares", "added", "versions", "made", "moved", "counts", "seen", "fresh")

    def __init__(self, spec: Spec, gain: int) -> None:
        """Its steps are `gain` times as long as the moves that it pushes for them."""
        self._spec, self._gain, self._slots = spec, np.float32(gain), dict[int, int]()
        self.keys = np.zeros(0, np.int64)
        #: A row's values, and those that it had when it was last pushed or fetched.
        self.values, self.bases = np.zeros((2, 0, spec.width), np.float32)
        #: Adagrad's sum, and the part of it that has not been pushed.
        self.squares, self.added = np.zeros((2, 0), np.float32)
        #: That of `bases`, or 0 if the source has no such row.
        self.versions = np.zeros(0, np.uint8)
        #: Whether it has been trained: anywhere, and here since it was last pushed.
        self.made, self.moved = np.zeros((2, 0), bool)
        #: How often a key without a row has been seen, and the part of that which has not been pushed.
        self.counts, self.seen = np.zeros((2, 0), np.uint32)
        #: The last step in which it may be used without asking the source.
        self.fresh = np.zeros(0, np.int64)
        #: Those of the rows that are new to the source.
        self.names: dict[int, bytes] = {}
        self._typical = 0.0

    def __len__(self) -> int:
        return len(self._slots)

    def rows_in(self, size: int) -> int:
        """Returns how many rows so many bytes hold."""
        return size // (8 * self._spec.width + _ROW_OVERHEAD)

    def find(self, keys: Keys) -> Slots:
        """Returns -1 for a key that it does not hold."""
        return np.fromiter(map(self._slots.get, keys.tolist(), itertools.repeat(-1)), np.int64, len(keys))

    def hold(self, keys: Keys) -> Slots:
        """Takes keys that all differ."""
        slots = self.find(keys)
        if len(new := (slots < 0).nonzero()[0]):
            first, size = len(self), len(self) + len(new)
            if size > len(self.keys):
                self._rearrange(slice(first), size + size // 2)
            slots[new], self.keys[first:size] = np.arange(first, size), keys[new]
            self._slots.update(zip(keys[new].tolist(), range(first, size), strict=True))
        return slots

    def _rearrange(self, kept: Any, room: int) -> None:
        for name in self._ARRAYS:
            old = getattr(self, name)[kept]
            setattr(self, name, new := np.zeros((room, *old.shape[1:]), old.dtype))
            new[: len(old)] = old

    def shrink(self, most: int, now: int) -> None:
        """Drops the rows that were fresh longest ago, but none that is fresh. All must have been pushed."""
        if len(self) <= most:
            return
        fresh = self.fresh[: len(self)]
        limit = min(now - 1, np.partition(fresh, len(fresh) - most // 2 - 1)[len(fresh) - most // 2 - 1])
        kept = (fresh > limit).nonzero()[0]
        self._rearrange(kept, max(len(kept), most))
        self._slots = dict(zip(self.keys[: len(kept)].tolist(), range(len(kept)), strict=True))
        self.names = {key: name for key, name in self.names.items() if key in self._slots}

    def held(self, slots: Slots) -> NDArray[np.uint8]:
        """Returns their versions, but 0 for those to mend."""
        return np.where(to_mend(versions := self.versions[slots]), np.uint8(0), versions)

    def absorb(self, slots: Slots, held: NDArray[np.uint8], reply: Reply, fresh: int) -> None:
        """Takes the source's rows, and keeps on top of them what has been learnt and not pushed."""
        changed = slots[(reply.versions != held) & (reply.versions != 0)]
        self.values[changed] = reply.values + (self.values[changed] - self.bases[changed])
        self.bases[changed], self.squares[changed] = reply.values, reply.squares + self.added[changed]
        self.made[changed], self.versions[slots], self.fresh[slots] = True, reply.versions, fresh
        absent = slots[reply.versions == 0]
        self.counts[absent] = reply.counts + self.seen[absent]

    def admit(self, slots: Slots, uses: NDArray[Any] | None) -> NDArray[np.bool_]:
        """Returns which keys have a row, if a step would make it. `uses` are those that would count."""
        has_row: NDArray[np.bool_] = self.made[slots]
        if has_row.all():
            return has_row
        new = ~has_row
        if self._spec.min_count > 1:
            new &= self.counts[slots] + (0 if uses is None else uses) >= self._spec.min_count
        starting = slots[new]
        self.values[starting] = self.bases[starting] = keying.starts(self._spec, self.keys[starting])
        self.names |= keying.names_of(self.keys[starting])
        return has_row | new

    def step(self, slots: Slots, gradients: Values, uses: NDArray[Any] | None, rate: float, decay: float) -> None:
        """Takes one step of row-wise Adagrad."""
        if not (has_row := self.admit(slots, uses)).all():
            if uses is not None:
                rare, times = slots[~has_row], uses[~has_row].astype(np.uint32)
                self.counts[rare] += times
                self.seen[rare] += times
            slots, gradients = slots[has_row], gradients[has_row]
        if not len(slots):
            return
        squares = np.einsum("ij,ij->i", gradients, gradients) / self._spec.width
        total, values = self.squares[slots] + squares, self.values[slots]
        self._typical += (float(np.sort(squares)[len(squares) // 2]) - self._typical) * (
            _TYPICAL_GAIN if self._typical else 1
        )
        rates = self._gain * rate / (np.sqrt(total + _PRIOR * self._typical) + 1e-20)
        if decay:
            values *= np.maximum(0, 1 - decay * rates * np.sqrt(squares))[:, None]
        values -= rates[:, None] * gradients
        self.values[slots], self.squares[slots] = values, total
        self.added[slots] += squares
        self.made[slots] = self.moved[slots] = True

    def _in_order(self, marks: NDArray[Any]) -> Slots:
        slots = marks[: len(self)].nonzero()[0]
        return slots[self.keys[slots].argsort()]

    def take_push(self) -> Push:
        """Counts it as applied, with no other push between."""
        moved, seen = self._in_order(self.moved), self._in_order(self.seen)
        keys, versions, bases, values = self.keys[moved], self.versions[moved], self.bases[moved], self.values[moved]
        given = map(self.names.pop, keys.tolist(), itertools.repeat(b"")) if self.names else ()
        names = {place: name for place, name in enumerate(given) if name and not versions[place]}
        moves = (values - bases) / self._gain
        push = Push(keys, versions, bases, moves, self.added[moved], names, self.keys[seen], self.seen[seen])
        self.values[moved] = self.bases[moved] = values - (self._gain - 1) * moves
        self.versions[moved] = next_versions(versions)
        self.added[moved] = self.moved[moved] = self.seen[seen] = 0
        return push

    def keep_unsent(self, push: Push, sent: Values) -> None:
        """Has what rounding left out of a push go with each row's next move."""
        held = (slots := self.find(push.moved)) >= 0
        unsent, slots = (push.moves - sent)[held], slots[held]
        self.bases[slots] -= unsent
        self.values[slots] += (self._gain - 1) * unsent
