"""Draws batches from a worker's rows."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ...frameworks.base import Source
from ...frameworks.decoding import ToTrainOn
from . import padding, raw_ids, vectors
from .cache import RowCache
from .rows import to_numpy


def as_columns(arrays: Sequence[pa.Array], sources: Sequence[Source]) -> list[Any]:
    """Rows of one shape become NumPy arrays. All others stay in Arrow until their batch is due."""
    return list(map(_as_column, arrays, sources))


def _as_column(array: pa.Array, source: Source) -> Any:
    if source.raw and source.text:  # a row that is made must be told its text
        return array
    array = raw_ids.keys_of(array, source) if source.raw else array
    return array if source.decoded or source.vector or source.padding else to_numpy(array)


def take(columns: Sequence[Any], sources: Sequence[Source], rows: Any) -> list[Any]:
    """Makes a batch of some rows."""
    return list(map(_to_batch, _pick(columns, rows), sources))


def _pick(columns: Sequence[Any], rows: Any) -> list[Any]:
    return [column[rows] if isinstance(column, np.ndarray) else column.take(rows) for column in columns]


def _to_batch(column: Any, source: Source, *, training: bool = False) -> Any:
    if source.raw and source.text:
        column = raw_ids.keys_of(column, source, remember=training)
        column = column if source.padding else to_numpy(column).copy()  # Arrow's memory is read-only
    if source.padding:
        return padding.to_batch(column, source.padding)
    if source.vector:
        return vectors.to_batch(column)
    return column.to_pylist() if source.decoded else column


class RowStream:
    """Pass after pass over a cache, each in its own order, from the `start`th row on.

    The order depends on the seed alone, so batches may change size and a retried task goes on with the next row.
    """

    def __init__(
        self, cache: RowCache, sources: Sequence[Source], seed: Sequence[int], start: int = 0, *, training: bool = False
    ) -> None:
        self._rows, self._position, self._sources = cache.rows, start, sources
        self._training = training
        self._to_decode = training and any(source.decoded for source in sources)
        self._windows = self._read(cache, sources, seed)
        self._columns: list[Any] = []
        self._order = np.empty(0, np.int64)

    def take(self, size: int, *, whole: bool = False) -> list[Any]:
        """Unless it must be `whole`, a batch ends with its pass.

        A last row then joins the batch before it, because BatchNorm cannot train on one.
        """
        left = self._rows - self._position % self._rows
        size = left if left <= size + (size > 1) and not whole else size
        parts = []
        while size:
            if not len(self._order):
                self._columns = []  # before the next window is read
                self._columns, self._order = next(self._windows)
            rows, self._order = self._order[:size], self._order[size:]
            parts.append(_pick(self._columns, rows))
            size, self._position = size - len(rows), self._position + len(rows)
        picked = parts[0] if len(parts) == 1 else map(_join, zip(*parts, strict=True))
        batch = [_to_batch(*pair, training=self._training) for pair in zip(picked, self._sources, strict=True)]
        return [ToTrainOn(c) if isinstance(c, list) else c for c in batch] if self._to_decode else batch

    def peek(self, place: int, start: int, stop: int) -> Any:
        """Returns one column of some of the rows to come, as far as they are in memory, or None."""
        if not len(rows := self._order[start:stop]):
            return None
        return _to_batch(_pick([self._columns[place]], rows)[0], self._sources[place])

    def _read(self, cache: RowCache, sources: Sequence[Source], seed: Sequence[int]) -> Iterator[tuple[list[Any], Any]]:
        first, skip = divmod(self._position, self._rows)
        for number in itertools.count(first):
            rng = np.random.default_rng([*seed, number])
            for window in cache.windows(rng):
                order, skip = rng.permutation(window.num_rows)[skip:], max(0, skip - window.num_rows)
                if len(order):
                    yield as_columns([column.combine_chunks() for column in window.columns], sources), order
                del window


def _join(pieces: Sequence[Any]) -> Any:
    return np.concatenate(pieces) if isinstance(pieces[0], np.ndarray) else pa.concat_arrays(pieces)
