"""Finds a stage's columns in a DataFrame and checks their types, on the driver."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from ...core.errors import DataError
from ...frameworks import decoding
from ...frameworks.settings import Settings
from ...frameworks.signature import Role, Source

_NUMBER = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"


def quoted(name: str) -> Column:
    """The column of exactly this name, even if it holds dots or backticks."""
    return F.col("`" + name.replace("`", "``") + "`")


def resolve(
    df: DataFrame,
    setting: str,
    name: str,
    role: Role,
    *,
    decoded: bool = False,
    as_stored: bool = False,
    text: bool = False,
) -> tuple[Source, Column]:
    """Returns a column in a type that Arrow and NumPy share. It may hold `text` only if that is set."""
    name, column, kind = find(df, setting, name)
    if as_stored and not decoded:
        decoded = role == "feature" and isinstance(kind, (T.BinaryType, T.StructType))
        if isinstance(kind, T.StringType):  # other text becomes NaN, and so a bad row
            number = F.when(column.rlike(_NUMBER), column.cast("double")).when(column.isNotNull(), float("nan"))
            column, kind = number, T.DoubleType()
    source = Source(name, role, decoded, text=role == "feature" and is_text(kind))
    if isinstance(kind, VectorUDT) and role == "feature" and not (decoded or as_stored):
        return Source(name, role, vector=True), F.unwrap_udt(column)
    if isinstance(kind, VectorUDT):
        column, kind = F.when(column.isNotNull(), vector_to_array(column)), T.ArrayType(T.DoubleType())
    element, depth = kind, 0
    while isinstance(element, T.ArrayType):
        element, depth = element.elementType, depth + 1

    if role == "validation" and not isinstance(kind, T.BooleanType):
        raise DataError(f'column "{name}" is {kind.simpleString()}, but {setting} must be boolean')
    if role == "weight" and not isinstance(kind, T.NumericType):
        raise DataError(f'column "{name}" is {kind.simpleString()}, but {setting} must be one number a row')
    if not (decoded or isinstance(element, (T.NumericType, T.BooleanType)) or (text and is_text(kind))):
        fix = "convert it first" if role == "label" else "convert it, with StringIndexer for instance, or set decode_fn"
        raise DataError(f'column "{name}" is {kind.simpleString()}, but a {role} must be numeric: {fix}')
    if isinstance(element, T.DecimalType):
        column = column.cast("array<" * depth + "double" + ">" * depth)
    return source, column


def is_text(kind: T.DataType) -> bool:
    return isinstance(kind.elementType if isinstance(kind, T.ArrayType) else kind, T.StringType)


def find(df: DataFrame, setting: str, name: str) -> tuple[str, Column, T.DataType]:
    """Takes a name as it is, then in another letter case, then as a path into structs."""
    if field := _field(df.schema, setting, name.strip("`") if name not in df.columns else name):
        return field.name, quoted(field.name), field.dataType
    kind: T.DataType = df.schema
    column = None
    for part in name.split("."):
        if not isinstance(kind, T.StructType) or not (field := _field(kind, setting, part)):
            shown = ", ".join(f'"{c}"' for c in df.columns[:20]) + (", ..." if len(df.columns) > 20 else "")
            raise DataError(f'column "{name}" ({setting}) is not in the DataFrame, which has {shown}')
        kind, column = field.dataType, quoted(field.name) if column is None else column.getField(field.name)
    assert column is not None
    return name, column, kind


def _field(struct: T.StructType, setting: str, name: str) -> T.StructField | None:
    matches = [f for f in struct.fields if f.name == name] or [
        f for f in struct.fields if f.name.lower() == name.lower()
    ]
    if len(matches) > 1:
        raise DataError(f'column "{name}" ({setting}) is ambiguous: the DataFrame has {len(matches)} of that name')
    return matches[0] if matches else None


def metadata_of(df: DataFrame, name: str) -> Mapping[str, Any]:
    """A field within a struct has none."""
    return next((field.metadata for field in df.schema if field.name == name), {})


def listed(names: str | list[Any] | None) -> list[Any]:
    """Reads a setting that names no column, one or several."""
    return [] if names is None else [names] if isinstance(names, str) else names


def resolve_features(df: DataFrame, settings: Settings, *, text: bool = False) -> list[tuple[Source, Column]]:
    how = {"decoded": settings.decode_fn is not None, "as_stored": bool(settings.as_stored), "text": text}
    return [resolve(df, "features_col", name, "feature", **how) for name in listed(settings.features_col)]


def resolve_labels(df: DataFrame, settings: Settings) -> list[tuple[Source, Column]]:
    if decoding.makes_labels(settings.decode_fn, len(listed(settings.features_col))) and settings.label_col:
        if not isinstance(settings.label_col, str):
            raise ValueError("decode_fn takes labels, so label_col must name one column, which may be a struct")
        if settings.metrics:
            raise ValueError("metrics cannot read labels that decode_fn makes: compute them in eval_fn")
        source, column = resolve(df, "label_col", settings.label_col, "label", decoded=True)
        return [(dataclasses.replace(source, made=True), column)]
    how = {"as_stored": bool(settings.as_stored), "text": not settings.as_stored}
    return [resolve(df, "label_col", name, "label", **how) for name in listed(settings.label_col)]
