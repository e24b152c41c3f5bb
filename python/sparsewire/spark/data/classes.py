"""Labels that are text, and the classes that stand for them."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from ...core.errors import DataError
from ...frameworks.base import Source
from .columns import is_text
from .selection import first_label

MOST = 100_000


def survey(sources: Sequence[Source], rows: DataFrame, task: str | None, earlier: Sequence[str]) -> list[Source]:
    """Reads the texts of each label column that holds text.

    They are sorted, so that the order does not depend on the rows. The first such column starts with the `earlier`
    ones, which the initial weights have learnt.
    """
    found = []
    for source, field in zip(sources, rows.schema, strict=True):
        if source.role == "label" and not source.made and is_text(field.dataType):
            listed = isinstance(field.dataType, T.ArrayType)
            if task == "regression" or listed != (task == "multilabel"):
                raise DataError(
                    f'column "{source.name}" is {field.dataType.simpleString()}, which task={task!r} cannot take: '
                    "one text is a class, and an array of texts needs task='multilabel'. Cast numbers to double"
                )
            texts = _texts(source.name, rows.select(F.explode(field.name) if listed else field.name))
            source = dataclasses.replace(source, decoded=listed, classes=list(dict.fromkeys([*earlier, *texts])))
            earlier = ()
        found.append(source)
    return found


def _texts(name: str, texts: DataFrame) -> list[str]:
    found = texts.dropna().distinct().limit(MOST + 1).collect()
    if len(found) > MOST:
        raise DataError(f'column "{name}" has over {MOST} different texts, which is the limit for classes')
    return sorted(text for (text,) in found)


def numbered(column: pa.Array, source: Source) -> pa.Array:
    """Replaces each text by its class, and keeps nulls."""
    if source.classes is None:
        return column
    if source.decoded:
        each = numbered(column.values, dataclasses.replace(source, decoded=False))
        starts = pa.array(column.offsets.to_numpy())
        return type(column).from_arrays(starts, each, mask=column.is_null())
    numbers = pc.index_in(column, pa.array(source.classes, column.type))
    if numbers.null_count > column.null_count:
        raise DataError(f'column "{source.name}" has other texts each time that it is computed: cache the DataFrame')
    return numbers


def named(prediction: Column, classes: Sequence[str], *, listed: bool) -> Column:
    """Turns predicted classes back into text."""
    # One literal, since each call to the JVM takes time. Spark parses it once.
    texts = F.from_json(F.lit(json.dumps(list(classes))), "array<string>")
    if listed:
        return F.transform(prediction, lambda number: F.get(texts, number.cast("int")))
    return F.get(texts, prediction.cast("int"))


def with_listed_labels(sources: Sequence[Source], rows: DataFrame) -> list[Source]:
    """Marks a multilabel column as decoded if its rows list labels' numbers, instead of a 0 or 1 for each label.

    A list never repeats a number, and marks for three labels or more must.
    """
    label = first_label(sources)
    numeric = [source.classes is None and not source.made for source in sources if source.role == "label"]
    if numeric != [True] or not isinstance(rows.schema[str(label)].dataType, T.ArrayType):
        return list(sources)
    values = F.col(str(label)).cast("array<double>")
    repeats = (F.size(F.array_distinct(values)) < F.size(values)) | F.exists(values, lambda value: value % 1 != 0)
    figures = F.max(repeats), F.max(F.array_max(values)) > 1, F.min(F.size(values)) < F.max(F.size(values))
    repeated, large, ragged = rows.where(values.isNotNull()).agg(*figures).collect()[0]
    listed = bool((large or ragged) and not repeated)
    return [dataclasses.replace(s, decoded=listed) if s.role == "label" else s for s in sources]
