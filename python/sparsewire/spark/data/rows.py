"""Checks the rows of an Arrow column, in a task, and turns them into a NumPy array."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...core.errors import DataError
from ...frameworks.base import Source
from . import vectors


class RowChecker:
    """Finds the rows of one column that a model cannot take.

    A row's shape is the source's. At any level of nesting where that says nothing, it is the commonest length in the
    first batch: the first row would be a poor guide, since it may be the bad one.
    """

    def __init__(self, source: Source, *, trained: bool = False) -> None:
        self.source = source
        self.shape = [source.padding.longest, *source.padding.inner] if source.padding else list(source.shape or [])
        self._others = "the model was trained on" if trained and source.shape else "other rows have"

    def faults(self, column: pa.Array) -> Iterator[tuple[NDArray[np.intp], str]]:
        """Yields the rows that have each kind of fault, and a description of the first."""
        rows = np.arange(len(column))  # the row to which each value at this level belongs
        widths = None
        if self.source.vector:
            column, widths = vectors.values(column), vectors.widths(column)
        for depth in range(_depth(column.type) + 1):
            if column.null_count and not (self.source.raw and not _is_list(column.type)):
                yield rows[_numpy(column.is_null())], "a row holds a null" if depth else "a row is null"
            if not _is_list(column.type):
                break
            lengths = _numpy(pc.list_value_length(column).fill_null(0))
            if not self.source.decoded and (depth or not self.source.padding):
                yield from self._ragged(rows, lengths if widths is None else widths, depth)
            rows, column = np.repeat(rows, lengths), column.flatten()

        padding = self.source.padding
        if padding and padding.reserved and (taken := _numpy(column) == padding.value).any():
            yield rows[taken], f"a row has the id {padding.value}, which training did not see and used for padding"
        if not (pa.types.is_floating(column.type) or self.source.role == "weight"):
            return
        values = _numpy(column.fill_null(0))
        usable = np.abs(values) <= np.finfo(np.float32).max
        if not usable.all():
            yield rows[~usable], f"a row holds {str(values[~usable][0]).replace('nan', 'NaN')}, not a finite float32"
        if self.source.role == "weight" and (values < 0).any():
            yield rows[values < 0], f"a row has the negative weight {values[values < 0][0]}"

    def _ragged(
        self, rows: NDArray[np.intp], lengths: NDArray[Any], depth: int
    ) -> Iterator[tuple[NDArray[np.intp], str]]:
        if depth == len(self.shape) and lengths.any():
            seen, counts = np.unique(lengths[lengths > 0], return_counts=True)
            self.shape.append(int(seen[counts.argmax()]))
        if depth >= len(self.shape):
            if len(rows):
                yield rows, "a row is empty"
        elif (wrong := lengths != self.shape[depth]).any():
            yield rows[wrong], f"a row has {lengths[wrong][0]} values, {self._others} {self.shape[depth]}"


def good_rows(columns: Sequence[pa.Array], checkers: Sequence[RowChecker], *, skip: bool) -> NDArray[np.bool_]:
    """Returns which rows can be used. Unless `skip` is set, any other raises DataError."""
    good = np.ones(len(columns[0]), bool)
    for column, checker in zip(columns, checkers, strict=True):
        for rows, fault in itertools.chain(checker.faults(column), _unequal(column, checker.source, columns, checkers)):
            if not skip:
                raise DataError(f'column "{checker.source.name}": {fault}; mend it, or set on_bad_rows="skip"')
            good[rows] = False
    return good


def _unequal(
    column: pa.Array, source: Source, columns: Sequence[pa.Array], checkers: Sequence[RowChecker]
) -> Iterator[tuple[NDArray[np.intp], str]]:
    """Padding would hide that a row's mask or labels do not go with its ids."""
    if source.padding and (other := source.padding.follows) is not None:
        ours, theirs = (_numpy(pc.list_value_length(c).fill_null(0)) for c in (column, columns[other]))
        if len(rows := np.flatnonzero(ours != theirs)):
            yield rows, f'a row has {ours[rows[0]]} values, and {theirs[rows[0]]} in "{checkers[other].source.name}"'


def to_numpy(column: pa.Array) -> NDArray[Any]:
    """Converts a column of good rows, with an axis for each level of nesting."""
    shape = [len(column)]
    while _is_list(column.type):
        shape.append(len(column[0]) if len(column) else 0)
        column = column.flatten()
    return _numpy(column).reshape(shape)


def _numpy(array: pa.Array) -> NDArray[Any]:
    return np.asarray(array.to_numpy(zero_copy_only=False))


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))


def _depth(kind: pa.DataType) -> int:
    return 1 + _depth(kind.value_type) if _is_list(kind) else 0
