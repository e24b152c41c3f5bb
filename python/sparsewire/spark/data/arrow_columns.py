"""Adds a column that a function computes from other columns, which it gets as Arrow arrays, just as a fit does."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.functions import pandas_udf
from pyspark.sql.pandas.types import to_arrow_type

Compute = Callable[[Iterable[Sequence[pa.Array]]], Iterator[pa.StructArray]]
#: Makes a function of batches fit to run on any executor.
Wrap = Callable[[Callable[[Any], Iterator[Any]]], Any]


def with_struct(
    df: DataFrame,
    name: str,
    fields: str,
    inputs: Sequence[Column],
    compute: Compute,
    wrap: Wrap,
    *,
    decoded: bool,
    exact: bool,
) -> tuple[DataFrame, Callable[[], Any]]:
    """Also returns a way to the JVM's object for the function, which every query that reads the column holds.

    Spark has Arrow UDFs from 4.1 on. Before that a pandas UDF serves where it changes nothing that a model could
    see. For times, structs and the like, and for large integers among nulls that must stay `exact`, all of the
    DataFrame's columns must pass through Python instead.
    """
    kinds = [field.dataType for field in df.select(*inputs).schema]
    if arrow_udf := getattr(F, "arrow_udf", None):
        task, make = wrap(functools.partial(_from_arrow, compute)), arrow_udf
        # Spark reads the kind of a UDF from these.
        task.__annotations__ = {"batches": Iterator[tuple[pa.Array, ...]], "return": Iterator[pa.Array]}
    elif not exact and (not decoded or all(map(_survives_pandas, kinds))):
        task, make = wrap(functools.partial(_from_pandas, compute, list(map(to_arrow_type, kinds)))), pandas_udf
        task.__annotations__ = {"batches": Iterator[tuple[pd.Series, ...]], "return": Iterator[pd.DataFrame]}
    else:
        given = df.select("*", *(column.alias(f"{name}_{i}") for i, column in enumerate(inputs)))
        schema = T.StructType([*df.schema, *df.select(F.lit(None).cast(f"struct<{fields}>").alias(name)).schema])
        mapped = given.mapInArrow(wrap(functools.partial(_from_rows, compute, len(inputs), name)), schema)
        return mapped, functools.partial(function_of, mapped)
    udf = make(task, fields)
    return df.withColumn(name, udf(*inputs)), lambda: udf._unwrapped._judf.func()


def function_of(mapped: Any) -> Any:
    """Returns the JVM's object for the function that `mapInArrow` was given."""
    return mapped._jdf.logicalPlan().functionExpr().func()


def _survives_pandas(kind: T.DataType) -> bool:
    """For `decode_fn`, which may tell null from NaN."""
    if isinstance(kind, T.ArrayType):
        return _survives_pandas(kind.elementType)
    return isinstance(kind, (T.IntegerType, T.LongType, T.BooleanType, T.StringType, T.BinaryType))


def _tuple(batch: Any) -> tuple[Any, ...]:
    return batch if isinstance(batch, tuple) else (batch,)


def _from_arrow(compute: Compute, batches: Iterable[Any]) -> Iterator[pa.Array]:
    return compute(map(_tuple, batches))


def _from_pandas(compute: Compute, kinds: Sequence[pa.DataType], batches: Iterable[Any]) -> Iterator[pd.DataFrame]:
    for found in compute(list(map(_to_arrow, _tuple(batch), kinds)) for batch in batches):
        yield pa.RecordBatch.from_struct_array(found).to_pandas()


def _to_arrow(series: pd.Series | pd.DataFrame, kind: pa.DataType) -> pa.Array:
    if isinstance(series, pd.DataFrame):  # a vector, whose type is null only where it is
        parts = [_to_arrow(series[field.name], field.type) for field in kind]
        return pa.StructArray.from_arrays(parts, [field.name for field in kind], mask=parts[0].is_null())
    array = pa.array(series, kind, from_pandas=True)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _from_rows(compute: Compute, count: int, name: str, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    waiting: deque[pa.RecordBatch] = deque()

    def inputs() -> Iterator[list[pa.Array]]:
        for batch in batches:
            waiting.append(batch)
            yield batch.columns[-count:]

    for found in compute(inputs()):
        batch = waiting.popleft()
        yield pa.RecordBatch.from_arrays([*batch.columns[:-count], found], [*batch.schema.names[:-count], name])
