"""Scores the model that a fit returns. No worker has seen that one, since it is the mean of where they all ended."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

from ...frameworks.figures import Figures
from . import metrics
from .model_spec import ModelSpec
from .task_model import TaskModel

#: Runs a function of record batches over some rows, and returns the "result" of each row that it yields.
Run = Callable[[DataFrame, Callable[[Any], Iterator[pa.RecordBatch]]], list[bytes]]
_FEW_ROWS = 256


def score(run: Run, rows: DataFrame, spec: ModelSpec) -> tuple[Figures, dict[str, float]]:
    """Runs the weights of `spec` over validation rows. Returns the figures, and the learner's values of them."""
    figures = Figures.merged(run(rows, functools.partial(_score, spec, None)))
    if all(name.startswith(metrics.OURS) for name in figures.state()):
        return figures, figures.numbers()
    # Only the user's own metric objects can turn their state into values, and they are built by seeing rows.
    concluded = run(rows.limit(_FEW_ROWS), functools.partial(_score, spec, figures.to_bytes()))
    return figures, Figures.merged(concluded[:1]).numbers()


def _score(spec: ModelSpec, whole: bytes | None, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    with closing(TaskModel(spec, to_train=False)) as model:
        model.read(batches)
        if model.validation.rows:
            model.prepare()
            model.learner.validate(model.validation_batches(figures := Figures()), figures)
            if whole is not None:
                values, figures = model.learner.conclude(Figures.merged([whole])), Figures()
                for name, value in values.items():
                    figures.add(name, value, "sum")
            yield pa.RecordBatch.from_pydict({"result": [figures.to_bytes()]})
