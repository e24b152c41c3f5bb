"""Reads, on the driver, what all rows show of each column, and fetches a few of them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from ...frameworks.base import Facts
from ...frameworks.signature import Padding, Source

#: If so large a share of the rows has one length, the others are more likely to be damaged than to be meant.
_USUAL = 0.9
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Survey:
    """Its dicts go by a column's place."""

    #: An array's `shape` starts with its commonest length. One that may be padded has a `padding`.
    sources: list[Source]
    #: Of the labels, and of the arrays that may be padded.
    facts: dict[int, Facts]
    #: The arrays that may be padded, but which nearly all have one length.
    usual: set[int]


def survey(sources: Sequence[Source], rows: DataFrame, *, sequences: bool, skip: bool) -> Survey:
    """`sequences` says that the model can take arrays of differing lengths."""
    fields, asked = list(rows.schema), dict[str, str]()  # as SQL, since each Column costs calls to the JVM
    whole = " AND ".join(f"{field.name} IS NOT NULL" for field in fields) if skip else "true"
    for i, (source, field) in enumerate(zip(sources, fields, strict=True)):
        if length := _length(source, field):
            asked |= {f"shortest{i}": f"min({length})", f"longest{i}": f"max({length})"}
        if (source.role == "label" and not source.made) or (
            sequences and isinstance(field.dataType, T.ArrayType) and not source.decoded
        ):
            figures = _values(f"if({whole}, {field.name}, NULL)", field.dataType, source)
            asked |= {f"{name}{i}": figure for name, figure in figures.items()}
    named = [f"{figure} AS `{name}`" for name, figure in asked.items()]
    found = rows.selectExpr(*named).collect()[0].asDict() if named else {}

    result = Survey(list(sources), {}, set())
    for i, (source, field) in enumerate(zip(sources, fields, strict=True)):
        if source.classes is not None:
            result.facts[i] = Facts(0, len(source.classes) - 1, True)
        elif found.get(f"low{i}") is not None:
            result.facts[i] = Facts(found[f"low{i}"], found[f"high{i}"], not found.get(f"fraction{i}"))
        if (longest := found.get(f"longest{i}")) is None:
            continue
        commonest, share = (longest, 1.0) if longest == found[f"shortest{i}"] else _commonest(rows, source, field)
        padded = sequences and share < 1 and not source.vector
        padding = Padding(longest, _inner_shape(rows, field)) if padded else None
        result.sources[i] = dataclasses.replace(source, shape=[commonest] if commonest else None, padding=padding)
        if padded and share >= _USUAL:
            result.usual.add(i)
    return result


def _length(source: Source, field: T.StructField) -> str | None:
    name = field.name
    if source.vector:  # a dense one has no size
        return f"if({name} IS NULL, NULL, coalesce({name}.size, size({name}.values)))"
    is_array = isinstance(field.dataType, T.ArrayType) and not source.decoded
    return f"if({name} IS NULL, NULL, size({name}))" if is_array else None


def _values(column: str, kind: T.DataType, source: Source) -> dict[str, str]:
    if not isinstance(kind, T.ArrayType):
        column, kind = f"array({column})", T.ArrayType(kind)
    while isinstance(kind.elementType, T.ArrayType):
        column, kind = f"flatten({column})", kind.elementType
    if isinstance(kind.elementType, T.StringType):
        return {}
    column, fractions = f"cast({column} AS array<double>)", {}
    if source.role == "label" and isinstance(kind.elementType, T.FractionalType):
        column = f"filter({column}, x -> abs(x) <= {_LARGEST})"  # the others make a bad row
        fractions = {"fraction": f"max(exists({column}, x -> x % 1 != 0))"}
    return {"low": f"min(array_min({column}))", "high": f"max(array_max({column}))", **fractions}


def _commonest(rows: DataFrame, source: Source, field: T.StructField) -> tuple[int, float]:
    """Returns the commonest length above 0, and its share of the rows."""
    counts = rows.selectExpr(f"{_length(source, field)} AS length").groupBy("length").count().dropna().collect()
    length, count = max(counts, key=lambda pair: (pair[0] > 0, pair[1], pair[0]))
    return length, count / sum(count for _, count in counts)


def _inner_shape(rows: DataFrame, field: T.StructField) -> list[int]:
    column, kind, sizes = F.col(field.name), field.dataType, []
    while isinstance(kind, T.ArrayType):
        sizes.append(F.max(F.size(column)))
        column, kind = F.get(column, F.lit(0)), kind.elementType
    return list(rows.agg(*sizes[1:]).collect()[0]) if sizes[1:] else []


def sample(rows: DataFrame, count: int, *, at_random: bool) -> pa.RecordBatch:
    """Returns the first rows or, by reading them all, some from anywhere."""
    some: Any = (rows.orderBy(F.rand(0)) if at_random else rows).limit(count)
    if hasattr(type(some), "toArrow"):
        table = some.toArrow()
    elif hasattr(type(some), "_to_table"):  # Spark 3.5 has no public way, with Connect or without
        table = some._to_table()[0]
    else:
        table = pa.Table.from_batches(batches) if (batches := some._collect_as_arrow()) else pa.table({})
    return pa.RecordBatch.from_arrays([column.combine_chunks() for column in table.columns], table.schema.names)
