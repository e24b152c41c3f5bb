"""Scores the model that a fit returns. No worker has seen that one, since it is the mean of where they all ended."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing

import pyarrow as pa
from pyspark.sql import DataFrame

from ...core.errors import SparsewireError
from ...frameworks.figures import Figures
from ...frameworks.meaning import Meaning
from ..cluster.query import Query
from ..cluster.session import Session
from ..cluster.shipping import ExecutorPackage
from ..data.rows import RowChecker
from . import metrics
from .recipe import Recipe
from .trainee import Trainee

_FEW_ROWS = 256


def score(
    session: Session,
    package: ExecutorPackage,
    rows: DataFrame,
    recipe: Recipe,
    meaning: Meaning,
    whole_labels: Sequence[bool],
    seconds: float,
) -> tuple[Figures, dict[str, float]]:
    """Runs the weights of `recipe` over validation rows. Returns the figures, and the learner's values of them."""

    def run(some: DataFrame, whole: bytes | None) -> list[bytes]:
        task = package.task("sparsewire_score", functools.partial(_run, recipe, meaning, whole_labels, whole))
        with Query(session, some.mapInArrow(task, "figures binary")) as query:
            if not query.wait(seconds):
                raise SparsewireError(f"Spark did not finish in {seconds:.0f} s")
            return [bytes(row.figures) for row in query.rows()]

    figures = Figures.merged(run(rows, None))
    if all(name.startswith(metrics.OURS) for name in figures.state()):
        return figures, figures.numbers()
    # Only the user's own metric objects can turn their state into values, and they are built by seeing rows.
    return figures, Figures.merged(run(rows.limit(_FEW_ROWS), figures.to_bytes())[:1]).numbers()


def _run(
    recipe: Recipe,
    meaning: Meaning,
    whole_labels: Sequence[bool],
    whole: bytes | None,
    batches: Iterable[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    with closing(Trainee(recipe, list(map(RowChecker, recipe.sources)), to_train=False)) as trainee:
        trainee.read(batches)
        if trainee.validation.rows:
            trainee.prepare(whole_labels)
            trainee.learner.validate(trainee.validation_batches(figures := Figures(), meaning), figures)
            if whole is not None:
                values, figures = trainee.learner.conclude(Figures.merged([whole])), Figures()
                for name, value in values.items():
                    figures.add(name, value, "sum")
            yield pa.RecordBatch.from_pydict({"figures": [figures.to_bytes()]})
