"""A worker's copy of a table with a size. internal/keyed/sized.go says what the shards hold of it."""

from __future__ import annotations

import math
from typing import SupportsFloat

import numpy as np

from . import scan
from .cache import Push, Reply, next_versions, to_mend
from .keys import Keys, Values, distinct
from .link import NO_KEYS, Request
from .matrix import Matrix, TouchedRows

#: A smaller decay waits until it has grown, because it costs the shards and every worker a pass over the table.
_LEAST_DECAY = 1 / 1024
#: A move that is so many times smaller than the usual one waits too. Momentum leaves a long tail of those.
_MINOR_MOVE = 4
#: The share of a row's size that float32 may leave unexplained: in a sum, and in many steps of decay.
_ROUNDING, _DECAY_ROUNDING = 2.0**-22, 2.0**-16


def _kept(decay: SupportsFloat) -> float:
    return float(np.float32(math.exp(-float(decay))))


class SizedTable:
    """Its weights are in the model. Whatever they hold beyond what the shards are known to is yet to be pushed."""

    def __init__(self, matrix: Matrix, first: Values, *, lone: bool) -> None:
        """`first` are the values that the table began the job with, which the model must have now."""
        self._matrix, self._first, self._lone = matrix, first, lone
        size, self.width = first.shape
        self._touched = TouchedRows(matrix, size)
        #: The shards' rows, as far as it knows, and the slot of each among them. Slot 0 is for those that do not exist.
        self._held, self._count = np.zeros((1, self.width), np.float32), 1
        self._slots, self._versions = np.zeros(size, np.uint32), np.zeros(size, np.uint8)
        #: Whether a row has come rounded; and the last step for which it has been asked for.
        self._rounded, self._asked = np.zeros(size, bool), np.zeros(size, np.uint32)
        #: The sum of all decays so far; one that is to be pushed; and the share of one that is still too small.
        self._decayed, self._decay, self._shrunk = np.float32(0), 0.0, 0.0
        self._usual = 0.0  # the size of the moves that scans have found lately
        #: The rows that are to be pushed.
        self.due = NO_KEYS
        #: Whether it hears of all rows that others change, and not just of those that it asks for.
        self.follows = True

    def close(self) -> None:
        self._matrix.close()

    def _expected(self, rows: Keys | slice) -> Values:
        """Returns the weights that rows would have if this worker had not trained them since it last pushed them."""
        first = self._first[rows] if isinstance(rows, slice) else self._first.take(rows, 0)
        values: Values = first * _kept(self._decayed)
        if (slots := self._slots[rows]).any():
            held = self._held.take(slots, 0)
            if self._lone:
                np.copyto(values, held, where=slots[:, None] > 0)
            else:
                values += held
        if self._shrunk:
            values *= np.float32(1 - self._shrunk)
        return values

    def _hold(self, rows: Keys) -> Keys:
        new = rows[self._slots[rows] == 0]
        if (count := self._count + len(new)) > len(self._held):
            more = min(len(self._first) + 1, count + count // 2) - len(self._held)
            self._held = np.concatenate([self._held, np.zeros((more, self.width), np.float32)])
        self._slots[new], self._count = np.arange(self._count, count), count
        return self._slots[rows].astype(np.int64)

    def _shrink(self, decay: float) -> None:
        self._held[: self._count] *= _kept(decay)

    def survey(self, since: int, *, thorough: bool) -> None:
        """Finds what is `due` after the steps since one. `thorough` leaves out nothing, however small."""
        used = self._touched.take()
        self.follows = used is None or not len(used) or bool((self._asked[used] < since).any())
        if thorough and self._lone:
            self._shrunk = 0
            self.due = scan.differing(self._matrix.read, self._expected, self._first.shape)
        elif used is None or thorough or self._matrix.doubtful:
            self.due = self._scan(thorough=thorough)
            if used is not None and self._matrix.doubtful and len(self.due):
                self._matrix.doubtful = False
                if self._decay or self._shrunk or not np.isin(self.due, used).all():
                    self._touched.give_up()
        else:
            self.due = used

    def _scan(self, *, thorough: bool) -> Keys:
        self._shrunk = 0
        self._shrunk = scan.decay(self._matrix.read, self._expected, len(self._first))
        if self._shrunk >= (_DECAY_ROUNDING / 2 if thorough else _LEAST_DECAY):
            self._decay, self._shrunk = float(np.float32(-math.log1p(-self._shrunk))), 0
            self._decayed += np.float32(self._decay)
            self._shrink(self._decay)
        least = 0 if thorough else self._usual / _MINOR_MOVE
        rounding = _DECAY_ROUNDING if self._decayed or self._shrunk else _ROUNDING
        rows, mean = scan.moved(self._matrix.read, self._expected, self._first.shape, least, rounding)
        self._usual = max(self._usual / 2, mean)
        return rows

    def _take_push(self, most: int) -> Push:
        rows, self.due = self.due[:most], self.due[most:]
        weights = self._matrix.read(rows)
        with np.errstate(invalid="ignore"):
            moves = weights - self._expected(rows)
        moved = moves.any(1)
        rows, moves = rows[moved], (weights if self._lone else moves).compress(moved, 0)
        slots, versions = self._hold(rows), self._versions[rows]
        bases = np.zeros_like(moves) if self._lone else self._held.take(slots, 0)
        self._held[slots], self._versions[rows] = bases + moves, next_versions(versions)
        none = np.zeros(0, np.uint32)
        return Push(rows, versions, bases, moves, np.zeros(len(rows), np.float32), {}, NO_KEYS, none)

    def request(self, most: int, coming: Keys = NO_KEYS, through: int = 0, *, last: bool = False) -> Request:
        """Pushes up to so many rows that are due, and asks for those of the steps `through` one."""
        push, decay, self._decay = self._take_push(most), self._decay, 0.0
        if self._lone or last:
            return Request(push, decay=decay, last=last)
        coming = coming[(coming >= 0) & (coming < len(self._first)) & self._touched.known]
        self._asked[coming] = through
        mended = push.moved[self._rounded[push.moved] & to_mend(self._versions[push.moved])]
        wanted = distinct(np.concatenate([coming, mended]))
        held = self._versions[wanted]
        held[wanted.searchsorted(mended)] = 0
        return Request(push, wanted, held, decay, self.follows)

    def absorb(self, request: Request, reply: Reply) -> None:
        """Takes the shards' rows, and keeps on top of them what has been learnt and not pushed."""
        if push := request.push:  # what rounding has left out goes with the row's next move
            self._held[self._slots[push.moved]] = push.bases + reply.sent
        if (others := float(reply.decayed - self._decayed)) > 0:
            self._matrix.scale(_kept(others))
            self._touched.excuse(None)
            self._shrink(others)
            self._decayed = reply.decayed
        keys = np.concatenate([request.wanted, reply.changed])
        changed = (reply.versions != np.append(request.held, np.zeros_like(reply.changed))) & (reply.versions != 0)
        if len(rows := keys[changed]):
            slots = self._hold(rows)
            if self._lone:  # it hears only when it joins
                weights = reply.values
            else:
                weights = self._matrix.read(rows) + (reply.values - self._held.take(slots, 0)) * (1 - self._shrunk)
            self._held[slots], self._versions[rows], self._rounded[rows] = reply.values, reply.versions[changed], True
            self._matrix.write(rows, weights)
            self._touched.excuse(rows)
