"""A table with a size, as a framework holds it, and which of its rows training has used."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from .keys import Keys, Values, distinct

WIDEST = 1 << 16  # a row must fit a block
_LONG = 1024
_PROBES = 128


def is_long(shape: Sequence[int]) -> bool:
    """Whether a table has so many rows for its width that a step is unlikely to use many of them."""
    return shape[1] > 0 and shape[0] >= _LONG * shape[1]


class Matrix(ABC):
    """All that a worker needs of such a table."""

    #: Whether `used` may miss a use, so that a scan must bear it out once.
    doubtful = False

    @abstractmethod
    def read(self, rows: Keys | slice) -> Values:
        """What it returns for a slice must not be kept or changed."""

    @abstractmethod
    def write(self, rows: Keys, values: Values) -> None: ...

    @abstractmethod
    def scale(self, factor: float) -> None: ...

    def used(self) -> Keys | None:
        """Returns the rows that were used since the last call, or None if it cannot tell."""
        return None

    def close(self) -> None:
        """Leaves the model as it was, and no longer tells what is used. It may be called again."""
        return


class TouchedRows:
    """An optimizer may move other rows than those that were used, by momentum or by decay.

    A few are watched for that: some that were used lately, and some at random. Once one of them has moved by itself,
    the rows are no longer `known`.
    """

    def __init__(self, matrix: Matrix, size: int) -> None:
        self._matrix, self._size, self._rng, self.known = matrix, size, np.random.default_rng(0), True
        self._watch(np.zeros(0, np.int64))

    def _watch(self, lately: Keys) -> None:
        some = lately[:: 1 + len(lately) // _PROBES]
        self._probes = np.concatenate([some, self._rng.integers(self._size, size=_PROBES)])
        self._probed = self._matrix.read(self._probes)

    def excuse(self, rows: Keys | None) -> None:
        """Stops watching those that the worker itself writes. None stands for all."""
        kept = ~np.isin(self._probes, self._probes if rows is None else rows)
        self._probes, self._probed = self._probes[kept], self._probed[kept]

    def give_up(self) -> None:
        self.known = False
        self._matrix.close()

    def take(self) -> Keys | None:
        """Returns, in order, the rows that have moved since the last call, if they are known."""
        if self.known and (used := self._matrix.used()) is not None:
            moved = self._probes[(self._matrix.read(self._probes) != self._probed).any(1)]
            if np.isin(moved, used := distinct(used)).all():
                self._watch(used)
                return used
        self.give_up()
        return None
