"""Joins two DataFrames of vectors by their inner products."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from ...core.errors import DataError
from ..cluster import parcels, shipping
from ..cluster.session import session_of
from ..data import columns
from ..data.arrow_columns import function_of
from ..data.persisting import computed_once

#: The items of one block, and the queries that are scored against it at a time. Their scores fit a cache.
_ITEMS, _QUERIES = 4096, 256
#: Scores are looked at in groups of so many, and a group only if its largest could count.
_GROUP = 16
#: Bounds the results that a task gathers at a time.
_RESULTS = 1 << 19
_BLOCKS_AT_ONCE = 16  # in the driver's memory


def top_k(queries: DataFrame, items: DataFrame, k: int) -> DataFrame:
    """Returns, for each query, the `k` items whose vectors have the largest inner product with its own.

    Both DataFrames have the columns `id` and `vector`. The result has `query`, `item`, `score` and `rank`, which
    counts from 1. The items are read at once, and each executor gets them as a file. The queries are read with the
    result. A null, a NaN or a vector of another length is an error that names its id.
    """
    if isinstance(k, bool) or not hasattr(k, "__index__") or (k := operator.index(k)) < 1:
        raise ValueError(f"k must be a whole number of at least 1, got {k!r}")
    queries, items = _selected(queries, "queries"), _selected(items, "items")
    session = session_of(queries.sparkSession)
    package = shipping.prepare(session, ())

    def write(path: Path) -> None:
        packed = items.mapInArrow(package.task("sparsewire_items", _pack), "block binary, fault string")
        with computed_once(packed) as blocks, path.open("wb") as file:
            for block, fault in blocks.repartition(1 + blocks.count() // _BLOCKS_AT_ONCE).toLocalIterator():
                if fault:
                    raise DataError(fault)
                file.write(len(block).to_bytes(8, "little") + block)

    parcel = parcels.send(session, write)
    kinds = {"query": queries.schema[0].dataType, "item": items.schema[0].dataType}
    schema = T.StructType(
        [T.StructField(*f) for f in (kinds | {"score": T.FloatType(), "rank": T.IntegerType()}).items()]
    )
    found = queries.mapInArrow(package.task("sparsewire_top_k", functools.partial(_search, parcel.address, k)), schema)
    parcel.hold_for(lambda: function_of(found))
    return found


def _selected(df: DataFrame, which: str) -> DataFrame:
    ids = columns.find(df, f"top_k's {which}", "id")[1]
    vectors = columns.resolve(df, f"top_k's {which}", "vector", "label")[1]
    kind = df.select(vectors).schema[0].dataType
    if not isinstance(kind, T.ArrayType) or not isinstance(kind.elementType, T.NumericType):
        raise DataError(f'column "vector" of the {which} is {kind.simpleString()}, but must be an array of numbers')
    return df.select(ids.alias("id"), vectors.cast("array<float>").alias("vector"))


def _matrix(batch: pa.RecordBatch, which: str, width: int | None = None) -> NDArray[np.float32]:
    lengths = np.asarray(pc.list_value_length(batch["vector"]).fill_null(0))
    width = width or max(1, int(np.median(lengths)))
    values = batch["vector"].flatten().to_numpy(zero_copy_only=False)
    if len(bad := np.flatnonzero(lengths != width)):
        fault = f"has {lengths[bad[0]]} values, and the items have {width}"
    elif len(bad := np.flatnonzero(~np.isfinite(values)) // width):
        fault = "holds a null, a NaN or an infinity"
    else:
        return np.asarray(values).reshape(-1, width)
    raise DataError(f"the vector of {which} {batch['id'][int(bad[0])].as_py()!r} {fault}")


def _pack(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    schema = pa.schema({"block": pa.binary(), "fault": pa.string()})
    for block in (batch.slice(start, _ITEMS) for batch in batches for start in range(0, len(batch), _ITEMS)):
        try:
            _matrix(block, "item")
        except DataError as error:
            yield pa.RecordBatch.from_pylist([{"fault": str(error)}], schema)
            return
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), block.schema) as writer:
            writer.write_batch(block)
        yield pa.RecordBatch.from_pylist([{"block": sink.getvalue().to_pybytes()}], schema)


def _blocks(path: Path) -> Iterator[pa.RecordBatch]:
    with path.open("rb") as file:
        while size := int.from_bytes(file.read(8), "little"):
            yield pa.ipc.open_stream(file.read(size)).read_next_batch()


def _search(address: parcels.Address, k: int, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    step = max(1, _RESULTS // k)
    with address.open() as path:
        for queries in (batch.slice(start, step) for batch in batches for start in range(0, len(batch), step)):
            best = None
            for block in _blocks(path):
                items = _matrix(block, "item", best.queries.shape[1] if best else None)
                best = best or _Best(_matrix(queries, "query", items.shape[1]), k, block["id"].type)
                best.add(items, block["id"])
            if best:
                yield best.rows(queries["id"])


class _Best:
    """The best items so far, for each of some queries."""

    def __init__(self, queries: NDArray[np.float32], k: int, kind: pa.DataType) -> None:
        self.queries, self._k = queries, k
        self._scores = np.zeros((len(queries), 0), np.float32)
        #: Each score's place in `_ids`, which holds little more than the items that are among the best.
        self._places: NDArray[Any] = np.zeros((len(queries), 0), np.int64)
        self._ids = pa.array([], kind)

    def add(self, items: NDArray[np.float32], ids: pa.Array) -> None:
        found = [
            _best_of(self.queries[i : i + _QUERIES], items, self._k) for i in range(0, len(self.queries), _QUERIES)
        ]
        scores, places = map(np.vstack, zip(*found, strict=True))
        scores, places = np.hstack([self._scores, scores]), np.hstack([self._places, len(self._ids) + places])
        self._scores, kept = _largest(scores, self._k)
        self._places, self._ids = np.take_along_axis(places, kept, 1), pa.concat_arrays([self._ids, ids])
        if len(self._ids) > 4 * self._places.size:
            self._ids, self._places = self._ids.take(self._places.ravel()), np.arange(kept.size).reshape(kept.shape)

    def rows(self, ids: pa.Array) -> pa.RecordBatch:
        order = np.argsort(-self._scores, 1, kind="stable")
        scores, places = (np.take_along_axis(x, order, 1).ravel() for x in (self._scores, self._places))
        queries, ranks = np.indices(order.shape, np.int32).reshape(2, -1)
        arrays = [ids.take(queries), self._ids.take(places), pa.array(scores), pa.array(ranks + 1)]
        return pa.RecordBatch.from_arrays(arrays, ["query", "item", "score", "rank"])


def _largest(scores: NDArray[Any], k: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Returns up to `k` of each row, in any order, and their places."""
    places = np.argpartition(scores, -min(k, scores.shape[1]), 1)[:, -k:]
    return np.take_along_axis(scores, places, 1), places


def _best_of(queries: NDArray[np.float32], items: NDArray[np.float32], k: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The best `k` scores lie in the `k` groups whose own best are highest, or among those that fill no group."""
    scores, groups = queries @ items.T, len(items) // _GROUP
    if groups <= 2 * k:
        return _largest(scores, k)
    chosen = _largest(scores[:, : groups * _GROUP].reshape(len(scores), _GROUP, groups).max(1), k)[1]
    members = (chosen[:, :, None] + groups * np.arange(_GROUP)).reshape(len(scores), -1)
    rest = np.arange(groups * _GROUP, len(items))
    members = np.hstack([members, np.broadcast_to(rest, (len(scores), len(rest)))])
    best, places = _largest(np.take_along_axis(scores, members, 1), k)
    return best, np.take_along_axis(members, places, 1)
