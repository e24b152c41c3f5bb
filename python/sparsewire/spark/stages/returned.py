"""Turns what `predict_fn` returns into columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ...core.errors import DataError
from ...frameworks.settings import Settings
from ...frameworks.signature import Returned

_KINDS = {
    "string": pa.string(),
    "binary": pa.binary(),
    "boolean": pa.bool_(),
    "bigint": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
}


def by_name(returned: Any, rows: int) -> dict[str, list[Any]]:
    """Returns each column's values, one for each of a batch's rows."""
    columns = dict(returned) if isinstance(returned, Mapping) else {"": returned}
    if not columns or (isinstance(returned, Mapping) and not all(isinstance(name, str) and name for name in columns)):
        raise DataError(f"the keys of predict_fn's dict must be the names of columns, got {list(columns)}")
    for name, values in columns.items():
        listed = isinstance(values, list) or (isinstance(values, np.ndarray) and values.ndim > 0)
        if not listed or len(values) != rows:
            found = f"{len(values)} values" if listed else f"a {type(values).__name__}"
            raise DataError(
                f"predict_fn must return a list or an array with a value for each of the batch's {rows} rows, or a "
                f"dict of such, got {found}{_under(name)}"
            )
    return {name: [_plain(value) for value in values] for name, values in columns.items()}


def _under(name: str) -> str:
    return f' under "{name}"' if name else ""


def _plain(value: Any) -> Any:
    """Arrow takes arrays of one axis alone."""
    if isinstance(value, np.ndarray) and value.ndim != 1:
        return list(map(_plain, value)) if value.ndim else value[()]
    return value


def describe(columns: Mapping[str, list[Any]]) -> list[Returned]:
    """Finds the types from some rows."""
    return [Returned(name, *_kind(name, values)) for name, values in columns.items()]


def _kind(name: str, values: list[Any]) -> tuple[str, int]:
    kind, depth = _array(name, values, None).type, 0
    while pa.types.is_list(kind):
        kind, depth = kind.value_type, depth + 1
    kind = pa.int64() if pa.types.is_integer(kind) else pa.float32() if kind == pa.float16() else kind
    if kind == pa.null():
        raise DataError(f"predict_fn returns nothing{_under(name)} for the first rows, so its type is unknown")
    if kind not in _KINDS.values():
        raise DataError(
            f"predict_fn must return numbers, strings or bytes, or arrays of them, got {kind}{_under(name)}"
        )
    return next(sql for sql, known in _KINDS.items() if known == kind), depth


def _array(name: str, values: list[Any], kind: pa.DataType | None) -> pa.Array:
    try:
        return pa.array(values, kind)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        wanted = f"of the type {kind}, as for the first rows" if kind else "of one type"
        raise DataError(f"predict_fn must return values {wanted}{_under(name)}: {error}") from None


def arrow_type(column: Returned) -> pa.DataType:
    kind = _KINDS[column.kind]
    for _ in range(column.depth):
        kind = pa.list_(kind)
    return kind


def sql_type(column: Returned) -> str:
    return "array<" * column.depth + column.kind + ">" * column.depth


def names(columns: Sequence[Returned], settings: Settings) -> list[str]:
    """A dict's keys name its columns, and `output_col` the only one of any other."""
    if not columns[0].name and not isinstance(settings.output_col, str):
        raise ValueError(f"predict_fn returns no dict, so output_col must name one column, got {settings.output_col!r}")
    return [column.name or str(settings.output_col) for column in columns]


def in_order(found: Mapping[str, list[Any]], columns: Sequence[Returned]) -> list[list[Any]]:
    if found.keys() != (known := {column.name for column in columns}):
        raise DataError(f"predict_fn returned the keys {sorted(found)}, and for the first rows {sorted(known)}")
    return [found[column.name] for column in columns]


def to_arrow(column: Returned, values: list[Any]) -> pa.Array:
    return _array(column.name, values, arrow_type(column))
