"""Sums up a partition's rows in a task, so that the driver can tell whether partitions are alike.

A sketch holds the means of many figures of a row, over a random sample of the rows: each value and its spread, how
often each id, text, magnitude, length and null occurs, and how all those go with the labels and the weight. It also
holds a few numbers of some rows as they are. Tasks get this module by value, so it imports nothing of ours.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

#: The sample of one column has as many rows as fit in so many bytes, within these bounds.
_SAMPLE_BYTES, _FEWEST_ROWS, _MOST_ROWS = 4 << 20, 128, 1 << 16
#: Longer arrays and texts are read at evenly spaced places.
_MOST_VALUES, _MOST_BYTES = 4096, 256
_BUCKETS, _MOST_TARGETS = 251, 4
_EXCERPT_ROWS, _EXCERPT_NUMBERS = 4096, 32
#: Numbers that differ by less than this share of their size count as equal.
_ROUNDING = 1e-7

#: The rows of the sample, and for each figure its mean, its variance and how far any row lies from the mean.
Moments = tuple[int, Any]
#: A sparse matrix with a line for each row and a slot for each figure: lines, slots and values.
_Entries = tuple[Any, Any, Any]


class Sketch(TypedDict):
    #: By column and kind of figure.
    moments: dict[tuple[int, str], Moments]
    #: One number of each of the same rows, by column, path and place. A long array is folded into a few numbers.
    excerpt: dict[tuple[int, str, int], Any]


class Sample:
    """Draws a lot for each row, and keeps the lowest in order. So a short column's rows are a long one's first."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._kept: dict[int, tuple[pa.Array, Any, float]] = {}  # values, their lots, and the lowest lot let go

    def add(self, columns: Sequence[pa.Array]) -> None:
        drawn = self._rng.random(len(columns[0]))
        for i, column in enumerate(columns):
            values, lots, limit = self._kept.get(i, (column[:0], drawn[:0], 1.0))
            if len(new := np.flatnonzero(drawn < limit)):
                values, lots = pa.concat_arrays([values, column.take(new)]), np.concatenate([lots, drawn[new]])
                room = np.clip(_SAMPLE_BYTES * len(lots) // max(1, values.nbytes), _FEWEST_ROWS, _MOST_ROWS)
                order = lots.argsort(kind="stable")
                limit = lots[order[room]] if len(lots) > room else limit
                self._kept[i] = values.take(order[:room]), lots[order[:room]], limit

    def sketch(self, targets: Sequence[int]) -> Sketch:
        """`targets` are the columns of the weight and the labels."""
        columns = [values for values, _, _ in self._kept.values()]
        if not columns:
            return {"moments": {}, "excerpt": {}}
        moments, tied = {}, {j: _one_number(columns[j]) for j in targets[:_MOST_TARGETS]}
        for i, column in enumerate(columns):
            for kind, entries in _figures(column):
                centred = kind.endswith("spread")
                moments[i, kind] = _moments(entries, len(column), centred=centred)
                for j, target in tied.items():
                    if j != i and not centred:
                        moments[i, f"{kind} with {j}"] = _covariances(entries, target[: len(column)])
        chosen = list(dict.fromkeys([*tied, *range(len(columns))]))[:_EXCERPT_NUMBERS]
        return {"moments": moments, "excerpt": _excerpt({i: columns[i] for i in chosen})}


def _leaves(array: pa.Array, lines: Any, places: Any, path: str = "") -> Iterator[tuple[str, _Entries]]:
    """Yields the numbers in a column of any type, by the path to them. A null is NaN, and a text its hash."""
    kind = array.type
    if pa.types.is_struct(kind):
        for i, field in enumerate(array.flatten()):
            yield from _leaves(field, lines, places, f"{path}.{i}")
    elif pa.types.is_map(kind):
        entries = pa.list_(pa.struct([kind.key_field, kind.item_field]))
        yield from _leaves(array.cast(entries), lines, places, path)
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind):
        lengths = pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64)
        yield f"{path} length", (lines, places, lengths.astype(float))
        owner, place, at = _spaced(lengths, _MOST_VALUES)
        inner = (places[owner] * 61 + place) % _MOST_VALUES
        yield from _leaves(array.flatten().take(at), lines[owner], inner, f"{path}[]")
    elif kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        texts = array.cast(pa.large_binary()).fill_null(b"").to_pylist()
        lengths = np.array([len(text) for text in texts], np.int64)
        owner, _, at = _spaced(lengths, _MOST_BYTES)
        yield path, (lines, places, np.array([zlib.crc32(text) for text in texts], float))
        yield f"{path} length", (lines, places, lengths.astype(float))
        yield f"{path} bytes", (lines[owner], places[owner], np.frombuffer(b"".join(texts), np.uint8)[at].astype(float))
    else:
        if pa.types.is_temporal(kind) and kind.bit_width <= 64:
            array = array.view(pa.int64() if kind.bit_width == 64 else pa.int32())
        elif pa.types.is_temporal(kind):
            array = array.is_valid()
        yield path, (lines, places, array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _spaced(lengths: Any, most: int) -> tuple[Any, Any, Any]:
    """Picks at most so many values of each run. Returns the run of each, its number there, and its index."""
    counts = np.minimum(lengths, most)
    owner = np.repeat(np.arange(len(lengths)), counts)
    place = np.arange(len(owner)) - (counts.cumsum() - counts)[owner]
    spaced = place if (counts == lengths).all() else place * lengths[owner] // counts[owner]
    return owner, place, (lengths.cumsum() - lengths)[owner] + spaced


def _numbers(column: pa.Array) -> Iterator[tuple[str, _Entries, Any]]:
    """Adds the values with 0 in place of those that no model could take."""
    for path, entries in _leaves(column, np.arange(len(column)), np.zeros(len(column), np.int64)):
        if len(values := entries[2]):
            yield path, entries, np.where(np.abs(values) < 1e39, values, 0)


def _figures(column: pa.Array) -> Iterator[tuple[str, _Entries]]:
    for path, (lines, places, raw), values in _numbers(column):
        yield f"{path} value", _summed(lines, places, values)
        yield f"{path} spread", _summed(lines, places, _deviations(places, values) ** 2)
        # A whole number is a kind of its own. Others go by their sign, their exponent and two more bits.
        bits = np.where(np.isnan(raw), np.nan, raw + 0.0).view(np.uint64)
        bits = np.where(raw == np.round(raw), bits, bits >> np.uint64(50))
        buckets = ((bits ^ bits >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)).astype(np.int64)
        yield f"{path} kind", _summed(lines, buckets % _BUCKETS, np.ones(len(raw)))


def _deviations(places: Any, values: Any) -> Any:
    deviations = values - (np.bincount(places, values) / np.maximum(1, np.bincount(places)))[places]
    return np.where(np.abs(deviations) > _ROUNDING * np.abs(values), deviations, 0)


def _summed(lines: Any, slots: Any, values: Any) -> _Entries:
    """Leaves one entry for each line and slot."""
    width = slots.max() + 1
    cells = lines * width + slots
    if (np.diff(cells) > 0).all():
        return lines, slots, values
    cells, index = np.unique(cells, return_inverse=True)
    return cells // width, cells % width, np.bincount(index, values)


def _moments(entries: _Entries, rows: int, *, centred: bool) -> Moments:
    """`centred` says that the values were measured from the sample's own mean."""
    means, (_, variances, reach) = _weighted(entries, np.ones(rows))
    return rows, np.array([means, variances + centred * _own_mean(means, rows), reach])


def _covariances(entries: _Entries, target: Any) -> Moments:
    _, (means, variances, reach) = _weighted(entries, target - target.mean())
    return len(target), np.array([means, variances + _own_mean(means, len(target)), reach])


def _own_mean(means: Any, rows: int) -> Any:
    """The variance to allow for in a figure that depends on the sample's own mean, even if all its rows agree."""
    return 50 * means**2 / rows


def _weighted(entries: _Entries, factor: Any) -> tuple[Any, tuple[Any, Any, Any]]:
    """Returns the figures' means, and the moments of their distances from those, times a factor for each row."""
    rows = len(factor)
    lines, slots, values = (part[: entries[0].searchsorted(rows)] for part in entries)
    means, at = np.bincount(slots, values) / rows, factor[lines]
    products, absent = (values - means[slots]) * at, np.bincount(slots) < rows
    # A row without an entry has the value 0.
    total = np.bincount(slots, products) - absent * means * (factor.sum() - np.bincount(slots, at))
    squares = np.bincount(slots, products**2) + absent * means**2 * (factor @ factor - np.bincount(slots, at**2))
    reach = absent * np.abs(means) * np.abs(factor).max()
    np.maximum.at(reach, slots, np.abs(products))
    variances = np.maximum(0, squares / rows - (total / rows) ** 2) + (_ROUNDING * means) ** 2 * np.mean(factor**2)
    return means, (total / rows, variances, reach)


def _one_number(column: pa.Array) -> Any:
    """Returns where each row lies along a random direction, which is the same in all partitions."""
    found, slopes = np.zeros(len(column)), np.random.default_rng(0).standard_normal(_MOST_VALUES)
    for _, (lines, places, _), values in _numbers(column):
        found += np.bincount(lines, _deviations(places, values) * slopes[places], len(column))
    return found


def _excerpt(columns: dict[int, pa.Array]) -> dict[tuple[int, str, int], Any]:
    rows, width = min(_EXCERPT_ROWS, *map(len, columns.values())), _EXCERPT_NUMBERS // len(columns)
    found: dict[tuple[int, str, int], Any] = {}
    for i, column in columns.items():
        for path, (lines, places, _), values in _numbers(column[:rows]):
            folded = np.bincount(lines * width + places % width, values, rows * width).reshape(rows, width)
            found |= {(i, path, place): folded[:, place] for place in range(min(width, places.max() + 1))}
    return found
