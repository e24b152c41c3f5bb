"""The one way from Spark's rows to those that a model may take, for a trial, a fit and `transform` alike."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...frameworks import decoding
from ...frameworks.base import Source
from ...frameworks.signature import Signature
from . import classes, labels, padding, raw_ids, times
from .batches import as_columns, take
from .rows import RowChecker, good_rows


class Intake:
    def __init__(self, signature: Signature, sources: Sequence[Source], *, skip: bool, trained: bool = False) -> None:
        """`sources` are those of the signature, or its features, and perhaps a validation mark."""
        self._zone, self._skip = signature.time_zone, skip
        self.checkers = [RowChecker(source, trained=trained) for source in sources]

    def __call__(self, given: Sequence[pa.Array]) -> tuple[list[pa.Array], NDArray[np.intp]]:
        """Returns the good rows, and their places. Unless bad rows are skipped, one raises DataError."""
        pairs = zip(given, self.checkers, strict=True)
        arrays = [classes.numbered(times.in_zone(array, self._zone), checker.source) for array, checker in pairs]
        arrays = [
            raw_ids.without_null_arrays(a, checker.source) for a, checker in zip(arrays, self.checkers, strict=True)
        ]
        good = good_rows(arrays, self.checkers, skip=self._skip)
        return keep(arrays, good), np.flatnonzero(good)


def keep(arrays: Sequence[pa.Array], rows: NDArray[np.bool_]) -> list[pa.Array]:
    return list(arrays) if rows.all() else [array.filter(pa.array(rows)) for array in arrays]


def decodable(decode_fn: decoding.DecodeFn, features: Sequence[pa.Array], size: int) -> NDArray[np.bool_]:
    """Returns the rows that `decode_fn` can read. It tries so many at a time."""
    chunks = (
        [array[start : start + size].to_pylist() for array in features] for start in range(0, len(features[0]), size)
    )
    return np.concatenate([np.zeros(0, bool), *(decoding.decodable(decode_fn, chunk) for chunk in chunks)])


def to_decode(
    signature: Signature, decode_fn: decoding.DecodeFn, arrays: Sequence[pa.Array]
) -> tuple[decoding.DecodeFn, Sequence[pa.Array]]:
    """Returns the columns of a fit that are decoded, and a function that takes just those."""
    count = len(signature.of("feature"))
    if any(source.made for source in signature.sources):
        return decoding.with_labels_last(decode_fn), arrays[: count + 1]
    return decode_fn, arrays[:count]


def with_marks(signature: Signature, columns: Sequence[Any]) -> Sequence[Any]:
    """Turns a batch's lists of labels into a 0 or a 1 for each label."""
    if not signature.meaning.listed:
        return columns
    pairs = zip(columns, signature.sources, strict=False)
    return [labels.multi_hot(c, signature.meaning.width) if source.role == "label" else c for c, source in pairs]


def batch_of(signature: Signature, arrays: Sequence[pa.Array], rows: Any) -> list[Any]:
    """Makes a batch of some good rows. There may be arrays for the features alone."""
    sources = signature.sources[: len(arrays)]
    return take(as_columns([array.take(rows) for array in arrays], sources), sources, np.arange(len(rows)))


def alike(
    signature: Signature, features: Sequence[pa.Array], decode_fn: decoding.DecodeFn | None, *, skip: bool
) -> Iterator[NDArray[np.intp]]:
    """Yields groups of rows that pad each other no further, so that none's output depends on the others.

    With `skip`, it may leave out rows that cannot be decoded.
    """
    pairs = zip(features, signature.sources, strict=False)
    keys: list[Any] = [padding.lengths(array, source.padding).tolist() for array, source in pairs if source.padding]
    if decode_fn is not None and not signature.decodes_alike:
        keys.append(decoding.shapes_alone(decode_fn, [array.to_pylist() for array in features], skip=skip))
    groups: dict[Any, list[int]] = {} if keys else {(): list(range(len(features[0])))}
    for row, key in enumerate(zip(*keys, strict=True)):
        groups.setdefault(key, []).append(row)
    return (np.array(rows, np.intp) for key, rows in groups.items() if rows and None not in key)
