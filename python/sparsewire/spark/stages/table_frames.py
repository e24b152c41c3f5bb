"""Has the executors read a table of raw ids as a DataFrame."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from ...core.keyed.keys import LOWEST, NULL
from ...core.keyed.table_file import TableFile
from ..cluster import parcels, shipping
from ..cluster.session import session_of
from ..data.arrow_columns import function_of

_BATCH_BYTES, _PARTITION_BYTES = 4 << 20, 128 << 20


def of(spark: SparkSession, file: TableFile) -> DataFrame:
    session = session_of(spark)
    parcel, package = parcels.send_table(session, file), shipping.prepare(session, ())
    batches = 1 + file.size // _BATCH_BYTES
    parts = spark.range(batches, numPartitions=min(batches, max(session.slots(), file.size // _PARTITION_BYTES)))
    read = package.task("sparsewire_table", functools.partial(_read, parcel.address, batches))
    frame = parts.mapInArrow(read, f"id {'string' if file.named else 'long'}, vector array<float>")
    parcel.hold_for(lambda: function_of(frame))
    return frame


def _read(address: parcels.Address, batches: int, given: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    with address.open() as path:
        file = TableFile(path)
    for number in (number for batch in given for number in batch["id"].to_pylist()):
        records, names = file.read(range(file.blocks * number // batches, file.blocks * (number + 1) // batches))
        numbers = np.where(records["key"] == LOWEST, NULL, records["key"])
        ids = pa.array(numbers)
        if file.named:
            pairs = zip(names, numbers.tolist(), strict=True)
            ids = pa.array([name[1:].decode() if name else str(key) for name, key in pairs], pa.string())
        ends = np.arange(len(records) + 1, dtype=np.int32) * file.width
        yield pa.RecordBatch.from_arrays(
            [ids, pa.ListArray.from_arrays(ends, records["values"].ravel())], ["id", "vector"]
        )
