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
from .recipe import Recipe
from .trainee import Trainee

#: Runs a function of record batches over some rows, and returns the "result" of each row that it yields.
Run = Callable[[DataFrame, Callable[[Any], Iterator[pa.RecordBatch]]], list[bytes]]
_FEW_ROWS = 256


def score(run: Run, rows: DataFrame, recipe: Recipe) -> tuple[Figures, dict[str, float]]:
    """Runs the weights of `recipe` over validation rows. Returns the figures, and the learner's values of them."""
    figures = Figures.merged(run(rows, functools.partial(_score, recipe, None)))
    if all(name.startswith(metrics.OURS) for name in figures.state()):
        return figures, figures.numbers()
    # Only the user's own metric objects can turn their state into values, and they are built by seeing rows.
    concluded = run(rows.limit(_FEW_ROWS), functools.partial(_score, recipe, figures.to_bytes()))
    return figures, Figures.merged(concluded[:1]).numbers()


def _score(recipe: Recipe, whole: bytes | None, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    with closing(Trainee(recipe, to_train=False)) as trainee:
        trainee.read(batches)
        if trainee.validation.rows:
            trainee.prepare()
            trainee.learner.validate(trainee.validation_batches(figures := Figures()), figures)
            if whole is not None:
                values, figures = trainee.learner.conclude(Figures.merged([whole])), Figures()
                for name, value in values.items():
                    figures.add(name, value, "sum")
            yield pa.RecordBatch.from_pydict({"result": [figures.to_bytes()]})
