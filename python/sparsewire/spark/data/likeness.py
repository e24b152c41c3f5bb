"""Tests whether partitions differ by more than random shares of the same rows would."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from .sketch import Moments, Sketch

#: Bounds the chance of a false alarm from one kind of figure. The bound is loose, and an alarm costs only a shuffle.
_DOUBT = 0.01


def unlike_column(sketches: Sequence[Sketch], targets: Sequence[int]) -> int | None:
    """Returns the column in which partitions differ most surely, -1 for the row as a whole, or None if in none."""
    sketches = [sketch for sketch in sketches if sketch["moments"]]
    if len(sketches) < 2:
        return None
    tables = [sketch["moments"] for sketch in sketches]
    keys = sorted({key for table in tables for key in table})
    sizes = [{column: rows for (column, _), (rows, _) in table.items()} for table in tables]
    surest, found = 0.0, None
    for column, kind in keys:
        nothing = [(rows.get(column, 1), np.zeros((3, 0))) for rows in sizes]
        moments = [table.get((column, kind), zeros) for table, zeros in zip(tables, nothing, strict=True)]
        # A label's mean matters most, so it does not share its doubt with all other figures.
        among = len(targets) if column in targets and kind.endswith("value") else len(keys)
        if (margin := _surprise(moments) - math.log(among / _DOUBT)) > surest:
            surest, found = margin, column
    if found is None and _surprise(list(_products(sketches, targets))) > -math.log(_DOUBT):
        return -1
    return found


def _products(sketches: Sequence[Sketch], targets: Sequence[int]) -> Iterator[Moments]:
    """Yields for each partition the products of any two numbers' ranks, alone and with a target's.

    They show a label that depends on features in another way, while each column by itself is alike.
    """
    excerpts = [sketch["excerpt"] for sketch in sketches]
    keys = sorted({key for excerpt in excerpts for key in excerpt})
    sizes = [len(next(iter(excerpt.values()), ())) or 1 for excerpt in excerpts]
    ranks = np.ones((1 + len(keys), sum(sizes)))
    for line, key in zip(ranks[1:], keys, strict=True):
        values = np.concatenate([e.get(key, np.zeros(rows)) for e, rows in zip(excerpts, sizes, strict=True)])
        ordered = np.sort(values)
        line[:] = (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / len(values) - 1
    tied = [0, *(1 + i for i, (column, _, place) in enumerate(keys) if column in targets and not place)]
    upper = np.triu_indices(len(ranks))
    for part in np.split(ranks, np.cumsum(sizes)[:-1], axis=1):
        rows, most = part.shape[1], np.abs(part).max(1)
        means, squares = (np.concatenate([((x * x[t]) @ x.T)[upper] for t in tied]) / rows for x in (part, part**2))
        reach = np.concatenate([most[t] * np.outer(most, most)[upper] for t in tied]) + np.abs(means)
        yield rows, np.array([means, np.maximum(1e-12, squares - means**2), reach])


def _surprise(moments: Sequence[Moments]) -> float:
    """Returns -log of a bound on the chance that some partition's mean of some figure lies so far from the others'.

    The bound is Bernstein's, which also holds for rare ids and heavy tails.
    """
    width = max(table.shape[1] for _, table in moments)
    tables = np.array([np.pad(table, ((0, 0), (0, width - table.shape[1]))) for _, table in moments])
    means, variances, reaches = tables.transpose(1, 0, 2)
    rows = np.array([[float(n)] for n, _ in moments])
    share = rows / rows.sum()
    gaps = np.abs(means - (share * means).sum(0))
    variance, reach = (share * (variances + gaps**2)).sum(0), (reaches + gaps).max(0)
    if not (varies := variance > 0).any():
        return -math.inf
    excess = rows * gaps
    noise = 2 * rows * (1 - share) * variance + 2 / 3 * np.abs(1 - 2 * share) * reach * excess
    tests = 2 * varies.sum() * (len(moments) if len(moments) > 2 else 1)
    return float((excess[:, varies] ** 2 / noise[:, varies]).max() - math.log(tests))
