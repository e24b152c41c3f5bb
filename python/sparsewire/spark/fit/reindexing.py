"""Keeps each id's row in a warm start, though a StringIndexer has numbered the ids anew.

Spark keeps the values that a column's numbers stand for in its metadata, and a fitted model remembers them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pyspark.ml.feature import StringIndexerModel
from pyspark.sql import DataFrame

from ...core.errors import DataError
from ...frameworks.base import Moved, Source
from ...frameworks.signature import Signature
from ..data import columns

#: By a column's name, and then by a place in its vectors, `WHOLE` or `SLOTS`: the value for each number.
Numbering = dict[str, dict[str, list[str]]]
WHOLE, SLOTS = "", "slots"  # a column of single numbers, and the places of a one-hot vector


def of(df: DataFrame, sources: Sequence[Source]) -> Numbering:
    found = {source.name: _values(columns.metadata_of(df, source.name).get("ml_attr", {})) for source in sources}
    return {name: values for name, values in found.items() if values}


def _values(attribute: Mapping[str, Any]) -> dict[str, list[str]]:
    if "vals" in attribute:
        return {WHOLE: attribute["vals"]}
    parts = attribute.get("attrs", {})
    found = {str(part["idx"]): part["vals"] for part in parts.get("nominal", []) if "vals" in part}
    slots = [part.get("name", "") for part in sorted(parts.get("binary", []), key=lambda part: part["idx"])]
    return found | ({SLOTS: slots} if slots else {})


def of_pipeline(stages: Sequence[Any]) -> Numbering:
    """For a model that has no record of its own."""
    found: Numbering = {}
    for stage in stages:
        if isinstance(stage, StringIndexerModel):
            names = stage.getOutputCols() if stage.isSet("outputCols") else [stage.getOutputCol()]
            unknown = ["__unknown"] if stage.getHandleInvalid() == "keep" else []
            found |= {name: {WHOLE: [*values, *unknown]} for name, values in zip(names, stage.labelsArray, strict=True)}
    return found


def differs(old: Numbering, new: Numbering) -> bool:
    return any(old[name] != new[name] for name in old.keys() & new.keys())


def moved(signature: Signature, old: Numbering, new: Numbering) -> Moved:
    """Refuses new numbers that reach the model other than as rows of its tables."""
    found: dict[str, Any] = {}
    for source in signature.sources:
        for place, values in new.get(source.name, {}).items():
            if (earlier := old.get(source.name, {}).get(place)) is None or earlier == values:
                continue
            numbers = {value: number for number, value in enumerate(earlier)}
            rows = np.array([numbers.get(value, -1) for value in values])
            tables = [t for t in source.tables if place != SLOTS and (t.places is None or int(place or 0) in t.places)]
            renumbered = ((rows >= 0) & (rows != np.arange(len(rows)))).any()
            shared = any(not np.array_equal(found.setdefault(table.name, rows), rows) for table in tables)
            if shared or not all(table.name for table in tables) or (renumbered and not tables):
                raise DataError(
                    f'column "{source.name}" is numbered otherwise than for init_from, and is not the only source of '
                    "ids for a table whose rows could follow: keep the StringIndexer's order, with "
                    "StringIndexerModel.from_labels(earlier values + new ones)"
                )
    return found
