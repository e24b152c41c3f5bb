"""Decides from a row's contents whether it is held out, so that its place among the rows does not matter."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.functions import pandas_udf

#: 2^64 over the golden ratio. Its multiples lie as evenly as can be, however few of them there are.
_GOLDEN = 0x9E3779B97F4A7C15


def content_hash(fields: list[T.StructField], seed: int = 0) -> Column:
    def hashable(field: T.StructField) -> Column:
        kind = field.dataType.simpleString()
        return F.to_json(F.struct(field.name)) if "map<" in kind or "variant" in kind else F.col(field.name)

    return F.xxhash64(F.lit(seed), *map(hashable, fields))


def held_out(fields: list[T.StructField], share: float, seed: int) -> Column:
    """Marks a share of the rows.

    Equal rows are rows in their own right, or a table with few distinct ones would lose whole kinds to validation.
    So each further copy in a partition moves on from the hash by `_GOLDEN`, and the copies too are split by the share.
    """

    def mark(batches: Iterator[pd.Series]) -> Iterator[pd.Series]:  # nested, so that it is pickled by value
        seen: list[Any] = []  # sorted runs of the hashes so far, each at most half as long as the one before
        for batch in batches:
            hashes = batch.to_numpy(np.int64)
            order = hashes.argsort(kind="stable")
            run, copy = hashes[order], np.empty(len(hashes), np.uint64)
            earlier = sum(old.searchsorted(run, "right") - old.searchsorted(run) for old in seen)
            copy[order] = earlier + np.arange(len(run)) - run.searchsorted(run)
            while seen and len(seen[-1]) < 2 * len(run):
                run = np.sort(np.concatenate([seen.pop(), run]), kind="stable")
            seen.append(run)
            yield pd.Series((hashes.view(np.uint64) + copy * np.uint64(_GOLDEN)) / 2.0**64 < share)

    udf: Any = pandas_udf(mark, T.BooleanType())  # type: ignore[call-overload]
    marks: Column = udf.asNondeterministic()(content_hash(fields, seed))  # so that no filter moves beneath it
    return marks
