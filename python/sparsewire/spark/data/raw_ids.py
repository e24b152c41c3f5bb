"""Columns that may hold raw ids: whole numbers or text, with nulls, alone or in arrays."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from ...core.errors import DataError
from ...core.keyed import keys as keying
from ...core.keyed.keys import LOWEST, NULL
from ...core.keyed.table import KeyedTable
from ...frameworks.signature import SIZELESS, Source


def candidates(sources: Sequence[Source], rows: DataFrame) -> list[Source]:
    """Marks as raw each feature that could be. A trial then finds which are."""

    def may_be(source: Source, kind: T.DataType) -> bool:
        while isinstance(kind, T.ArrayType):
            kind = kind.elementType
        return source.role == "feature" and not source.decoded and isinstance(kind, (T.IntegralType, T.StringType))

    return [dataclasses.replace(s, raw=may_be(s, f.dataType)) for s, f in zip(sources, rows.schema, strict=True)]


def check_kinds(sources: Sequence[Source], tables: Mapping[str, KeyedTable]) -> None:
    """Refuses to start from rows of which the columns could find none."""
    for name, table in tables.items():
        feeding = [s for s in sources if any(t.size == SIZELESS and t.name == name for t in s.tables)]
        if feeding and (file := table.file()).rows and all(s.text != bool(file.named) for s in feeding):
            raise other_kind(feeding[0])


def other_kind(source: Source) -> DataError:
    then, now = ("numbers", "strings") if source.text else ("strings", "numbers")
    return DataError(f'column "{source.name}" was trained with {then} as ids, and now has {now}: cast it')


def without_null_arrays(column: pa.Array, source: Source) -> pa.Array:
    """A null in the place of an array holds no ids."""
    if source.raw and column.null_count and hasattr(column, "value_lengths"):
        return column.fill_null(pa.scalar([], column.type))
    return column


def keys_of(column: pa.Array, source: Source, *, remember: bool = False) -> pa.Array:
    """Returns int64 without nulls, nested as the column is."""
    if hasattr(column, "value_lengths"):
        ends = np.cumsum(np.asarray(column.value_lengths().fill_null(0)))
        return pa.LargeListArray.from_arrays(np.append(0, ends), keys_of(column.flatten(), source, remember=remember))
    if source.text:
        encoded = column.dictionary_encode(null_encoding="encode")
        return pa.array(keying.of_texts(encoded.dictionary.to_pylist(), remember=remember)).take(encoded.indices)
    try:
        numbers = column.cast(pa.int64())
    except pa.ArrowInvalid as error:
        raise DataError(f'column "{source.name}" holds ids, so it must hold whole numbers: {error}') from None
    return pc.if_else(pc.equal(numbers, NULL), LOWEST, numbers).fill_null(NULL)
