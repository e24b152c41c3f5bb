"""Picks out the columns that a fit reads, and answers the driver's questions about them."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from ...core.errors import DataError
from ...frameworks.base import Source
from ...frameworks.settings import Settings
from . import columns, split

#: The column that marks validation rows. It comes last.
HELD_OUT = "held_out"


def is_frame(value: object) -> bool:
    """Spark Connect 3.5's DataFrame is not of Spark's own class."""
    return isinstance(value, DataFrame) or type(value).__module__ == "pyspark.sql.connect.dataframe"


def select(df: DataFrame, settings: Settings, *, text: bool) -> tuple[list[Source], DataFrame]:
    """Returns the features, the labels, the weight and the validation mark, with the columns named c0, c1 and so on."""
    validation, named = settings.validation, functools.partial(_named, text=text)
    if is_frame(validation):
        sources, rows = named(df, settings, F.lit(False))
        try:
            held_out = named(validation, settings, F.lit(True))[1]
        except DataError as error:
            raise DataError(f"in the validation DataFrame, {error}") from None
        return sources, rows.union(held_out)
    if isinstance(validation, str):
        return named(df, settings, columns.resolve(df, "validation", validation, "validation")[1])
    sources, rows = named(df, settings, None if validation is None else F.lit(False))
    if validation is not None:
        rows = rows.withColumn(HELD_OUT, split.held_out(contents(rows), float(validation), settings.seed))
    return sources, rows


def _named(df: DataFrame, settings: Settings, mark: Column | None, *, text: bool) -> tuple[list[Source], DataFrame]:
    found = columns.resolve_features(df, settings, text=text) + columns.resolve_labels(df, settings)
    found += [columns.resolve(df, "weight_col", name, "weight") for name in columns.listed(settings.weight_col)]
    sources, chosen = [source for source, _ in found], [column.alias(f"c{i}") for i, (_, column) in enumerate(found)]
    if mark is None:
        return sources, df.select(chosen)
    name = settings.validation if isinstance(settings.validation, str) else ""
    return [*sources, Source(name, "validation")], df.select(*chosen, mark.alias(HELD_OUT))


def for_training(rows: DataFrame) -> DataFrame:
    return rows.where(~F.col(HELD_OUT)) if HELD_OUT in rows.columns else rows


def for_validation(rows: DataFrame) -> DataFrame:
    return rows.where(HELD_OUT)


def first_label(sources: Sequence[Source]) -> str | None:
    return next((f"c{i}" for i, source in enumerate(sources) if source.role == "label"), None)


def is_held_out(rows: DataFrame) -> Column:
    """Never null. A row whose mark is null goes on to a worker, which reports or skips it."""
    return F.col(HELD_OUT).eqNullSafe(True) if HELD_OUT in rows.columns else F.lit(False)


def contents(rows: DataFrame) -> list[T.StructField]:
    """All columns but the validation mark."""
    return [field for field in rows.schema if field.name != HELD_OUT]


def targets(sources: Sequence[Source]) -> list[int]:
    """The places of the weight and the labels."""
    return [i for role in ("weight", "label") for i, source in enumerate(sources) if source.role == role]
