"""Measures BatchNorm's statistics anew for the model that several workers have made.

Each worker's statistics describe its own weights, which differ from the mean of all that a fit returns.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame

from ...frameworks.figures import Figures
from ...frameworks.seeding import seeded
from .model_spec import ModelSpec
from .scoring import Run
from .task_model import TaskModel

Statistics = Mapping[str, NDArray[Any]]
#: Of training rows, over all tasks.
_BATCHES = 200


def changed(before: Statistics, after: Statistics) -> list[str]:
    """A layer that training has left alone was frozen, and stays so."""
    return [name for name in after if not np.allclose(before[name], after[name], 1e-6, 0)]


def measure(
    run: Run, rows: DataFrame, count: int, batch_size: int, spec: ModelSpec, names: Collection[str]
) -> Statistics:
    """`count` is the number of `rows`, and `spec` has the weights."""
    some = rows.sample(min(1.0, _BATCHES * batch_size / count), spec.signature.seed)
    state = Figures.merged(run(some, functools.partial(_measure, spec, names))).state()
    return {name: state[f"sum {name}"] / state[f"rows {name}"] for name in names if f"sum {name}" in state}


def _measure(spec: ModelSpec, names: Collection[str], batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    with closing(TaskModel(spec, to_train=False)) as model, seeded(0):
        model.read(batches)
        figures, left = Figures(), model.training.rows
        stream = model.stream(model.training, [0])
        while left > 1:
            columns = model.batch(stream.take(model.settings.batch_size))
            left -= (size := len(columns[0]))
            for name, values in model.framework.batch_statistics(columns, names).items():
                figures.add_state(f"sum {name}", values * size)
                figures.add_state(f"rows {name}", size)
        yield pa.RecordBatch.from_pydict({"result": [figures.to_bytes()]})
