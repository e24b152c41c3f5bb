"""Says which columns a stage will add, without running a task."""

from __future__ import annotations

from typing import Any

from pyspark.ml.linalg import VectorUDT
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from ...frameworks.meaning import CLASSIFYING
from ...frameworks.signature import Signature
from ..data import columns
from .inference import check_free, to_add
from .model import FittedModel, label_column
from .predictions import VECTORS, as_served, is_array
from .returned import sql_type


def schema_after(stage: Any, df: DataFrame) -> T.StructType:
    """Raises DataError for a column that is missing or taken. An estimator judges by the labels' types."""
    settings = stage._settings()
    fitted, task = isinstance(stage, FittedModel), settings.task
    by_net = not fitted and stage.hasParam("solver")  # whose inputs may choose the columns
    if not by_net or stage.isSet("features_col"):
        columns.resolve_features(df, settings, text=True)
    if settings.predict_fn is not None:  # nothing is known of its columns until it has been tried
        added = to_add(settings, stage._signature_now()) if fitted else []
        check_free(df, added)
        return df.select("*", *(F.lit(None).cast(sql_type(c.kind)).alias(c.name) for c in added)).schema
    if fitted:
        settings, signature = as_served(settings, stage._signature)
        several, listed = is_array(settings, signature.meaning), signature.meaning.listed
        text = bool(stage.labels) and signature.meaning.task in CLASSIFYING
    else:
        names = [] if by_net else columns.listed(settings.label_col)
        kinds = [field.dataType for field in df.schema if field.name.lower() in map(str.lower, names)]
        listed = any(isinstance(kind, (T.ArrayType, VectorUDT)) for kind in kinds)
        text = any("string" in kind.simpleString() for kind in kinds[:1])
        several = task == "multilabel" or (task == "regression" and (listed or len(kinds) > 1))

    types: dict[str, T.DataType] = dict.fromkeys(VECTORS, VectorUDT())
    types["output_col"] = T.ArrayType(T.FloatType())
    types["prediction_col"] = T.ArrayType(T.DoubleType()) if several else T.DoubleType()
    check_free(df, added := to_add(settings, Signature([])))
    fields = [T.StructField(column.name, types[column.setting]) for column in added]
    if text and settings.prediction_col:
        kind = T.ArrayType(T.StringType()) if listed else T.StringType()
        fields.append(T.StructField(label_column(settings.prediction_col), kind))
    return T.StructType([*df.schema, *fields])
