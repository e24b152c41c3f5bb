"""Settles the signature of a model that has had no fit, from the rows that it is to transform."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pyspark.sql import Column, DataFrame

from ...frameworks.meaning import Meaning
from ...frameworks.signature import Signature, Source
from ..cluster.tasks import Tasks
from ..fit import trial_runner
from ..fit.model_spec import ModelSpec


def settle(
    tasks: Tasks, spec: ModelSpec, model: Any, df: DataFrame, features: Sequence[tuple[Source, Column]], seconds: float
) -> Signature:
    """A stream or an empty DataFrame has no rows to try. It goes by an earlier trial, or else by the settings alone."""
    settings, zone = spec.unpacked(), df.sparkSession.conf.get("spark.sql.session.timeZone")
    plain = Signature([source for source, _ in features], time_zone=zone)
    if not df.isStreaming:
        rows = df.select([column.alias(f"c{i}") for i, (_, column) in enumerate(features)])
        in_task = trial_runner.in_task_of(tasks, seconds)
        try:
            return trial_runner.settle(replace(spec, signature=plain), model, rows, settings, (), in_task)[0]
        except trial_runner.NoRowsError:
            pass
    return spec.signature if spec.signature.sources else plain.changed(meaning=Meaning(settings.task))
