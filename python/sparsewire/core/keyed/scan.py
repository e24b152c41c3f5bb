"""Finds the rows of a table that have moved, where nobody has named them.

Weight decay moves them all. Sent as moves of rows, it would cost the whole table. So it is taken out of them, and
travels as one number.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from .keys import Keys, Values

Reader = Callable[[Keys | slice], Values]

#: So many rows show a decay, and so many values are compared at a time.
_SAMPLES, _CHUNK = 512, 1 << 18


def _chunks(shape: tuple[int, ...]) -> Iterator[slice]:
    step = max(1, _CHUNK // shape[1])
    return (slice(start, min(shape[0], start + step)) for start in range(0, shape[0], step))


def _dots(first: Values, second: Values) -> Values:
    dots: Values = np.einsum("ij,ij->i", first, second)
    return dots


def decay(now: Reader, before: Reader, size: int) -> float:
    """Returns the share of their size that three quarters of the rows have lost."""
    rows = np.unique(np.linspace(0, size - 1, _SAMPLES).astype(np.int64))
    old = before(rows).astype(float)
    sizes = (old * old).sum(1)
    with np.errstate(invalid="ignore"):
        lost = np.sort(((old - now(rows)) * old).sum(1)[sizes > 0] / sizes[sizes > 0])
    return min(float(lost[len(lost) // 4]), 1 - 1e-6) if len(lost) and lost[len(lost) // 4] > 0 else 0.0


def differing(now: Reader, before: Reader, shape: tuple[int, ...]) -> Keys:
    return np.concatenate([rows.start + (now(rows) != before(rows)).any(1).nonzero()[0] for rows in _chunks(shape)])


def moved(now: Reader, before: Reader, shape: tuple[int, ...], least: float, rounding: float) -> tuple[Keys, float]:
    """Returns those that are further apart than `least`, and than a share of their size; and their mean distance."""
    found, total = [], 0.0
    with np.errstate(invalid="ignore", over="ignore"):
        for rows in _chunks(shape):
            old = before(rows)
            squares = _dots(moves := now(rows) - old, moves)
            far = (~(squares <= least * least)).nonzero()[0]  # NaN too, which the agent then names
            far = far[~(squares[far] <= rounding * rounding * _dots(old[far], old[far]))]
            found.append(rows.start + far)
            total += float(np.sqrt(squares[far]).sum())
    return (keys := np.concatenate(found)), total / max(1, len(keys))
