"""Counts and sketches each partition's rows, in one Spark job without a shuffle."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark import TaskContext, cloudpickle
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from . import selection, sketch, split

cloudpickle.register_pickle_by_value(sketch)


@dataclass(frozen=True)
class Partition:
    training: int
    held_out: int
    #: The sum of the held-out rows' hashes.
    digest: int
    #: Of the training rows.
    sketch: sketch.Sketch


def take(rows: DataFrame, targets: Sequence[int] | None = None) -> list[Partition]:
    """Sketches the rows only if it is given `targets`, the columns of the weight and the labels."""

    def count(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:  # nested, so that it is pickled by value
        context = TaskContext.get()
        assert context is not None
        sample, training, held_out, digest = sketch.Sample(context.partitionId()), 0, 0, 0
        for batch in batches:
            hashes, trained = batch.column(0).drop_null().to_numpy(), batch.filter(batch.column(0).is_null())
            training, held_out = training + trained.num_rows, held_out + len(hashes)
            digest += int(hashes.view(np.uint64).sum())
            if targets is not None:
                sample.add(trained.columns[1:])
        found = training, held_out, digest, sample.sketch(targets or [])
        yield pa.RecordBatch.from_pydict({"found": [pickle.dumps(found)]})

    fields = selection.contents(rows)
    hashed = F.when(selection.is_held_out(rows), split.content_hash(fields)).alias("hash")
    read = rows.select(hashed, *(field.name for field in fields if targets is not None))
    return [Partition(*pickle.loads(row.found)) for row in read.mapInArrow(count, "found binary").collect()]


def validation_rows(partitions: Sequence[Partition]) -> tuple[int, int]:
    """Identifies the held-out rows, wherever they lie."""
    return sum(part.held_out for part in partitions), sum(part.digest for part in partitions) % 2**64
