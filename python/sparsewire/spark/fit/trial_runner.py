"""Gathers what a trial needs, and runs it: on the driver, or in a task if the user's code cannot run there."""

from __future__ import annotations

import dataclasses
import functools
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

from ...core.errors import DataError, WorkerError
from ...frameworks.base import Framework
from ...frameworks.settings import Settings
from ...frameworks.signature import Signature
from ..cluster import resources
from ..cluster.tasks import Tasks
from ..data import classes, raw_ids, survey
from . import task
from .model_spec import ModelSpec
from .row_counts import no_rows
from .trial import NoGoodRows, Trial

#: Runs a function of record batches in a task, and returns the "result" of each row that it yields.
InTask = Callable[[Callable[[Any], Iterator[pa.RecordBatch]]], list[bytes]]
_FIRST_ROWS, _RANDOM_ROWS = 64, 1024


class NoRowsError(DataError):
    """There is no good row to try."""


def in_task_of(tasks: Tasks, seconds: float) -> InTask:
    return functools.partial(tasks.run, "sparsewire_trial", seconds, tasks.session.spark.range(1, numPartitions=1))


def settle(
    spec: ModelSpec, model: Any, rows: DataFrame, settings: Settings, learnt: Sequence[str], in_task: InTask
) -> tuple[Signature, bool]:
    """Also returns whether `model_fn` builds the same constants each time. `learnt` are the classes so far.

    `spec` is that of the tasks. On the driver, the trial's copy is given the weights of `model`.
    """
    rows, skip = rows.select(rows.columns[: len(spec.signature.sources)]), settings.on_bad_rows == "skip"
    sources = classes.survey(spec.signature.sources, rows, settings.task, learnt)
    if spec.framework.keyed(model):
        sources = raw_ids.candidates(sources, rows)
    if settings.task == "multilabel":
        sources = classes.with_listed_labels(sources, rows)
    found = survey.survey(sources, rows, sequences=spec.framework.takes_sequences(model), skip=skip)
    nothing = no_rows(sources)
    if not (first := survey.sample(rows, _FIRST_ROWS, at_random=False)).num_rows:
        raise NoRowsError(f"{nothing}: the DataFrame is empty")
    sources = [
        dataclasses.replace(source, whole=source.role == "label" and i in found.facts and found.facts[i].whole)
        for i, source in enumerate(found.sources)
    ]
    spec = dataclasses.replace(spec, signature=spec.signature.changed(sources=sources))
    try:
        return _try(spec, model, found, first, in_task)
    except NoGoodRows as error:
        if not skip:
            raise error.args[0] from None
    whole = rows.dropna()
    count = whole.limit(1).count()
    try:
        return _try(spec, model, found, survey.sample(whole if count else rows, _RANDOM_ROWS, at_random=True), in_task)
    except NoGoodRows as error:
        total = rows.count()
        tried = min(total, _RANDOM_ROWS) if count else total
        raise NoRowsError(f"{nothing}: {tried} were bad, and none good. {str(error).partition(';')[0]}") from None


def _try(
    spec: ModelSpec, model: Any, found: survey.Survey, sample: pa.RecordBatch, in_task: InTask
) -> tuple[Signature, bool]:
    settings = spec.unpacked()
    local = spec.framework(settings, spec.signature, None, "cpu")
    alike = local.is_like(model)
    try:
        if spec.weights:
            _copy(model, local)
        trial = Trial(local, settings, found, patient=False)
        return trial.run(sample.columns, functools.partial(_compare, local, model)), alike
    except (DataError, NoGoodRows):
        raise
    except Exception:  # it may need a file, a package or a device that only executors have
        (answer,) = in_task(functools.partial(_try_in_task, spec, found, sample))
    if isinstance(result := pickle.loads(answer), Exception):
        raise result
    return result, alike


def _copy(model: Any, local: Framework) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        local.write_weights(model, file := Path(scratch, "weights"))
        local.read_weights(file)
    for name, table in local.keyed(model).items():
        local.keyed(local.model)[name].load(table.file(), name)


def _compare(local: Framework, model: Any, trial: Trial) -> None:
    """Every process builds its own copy, and then gets the driver's state. That must make it the same function."""
    if trial.agrees_with(model):
        return
    _copy(model, local)
    if not trial.agrees_with(model):
        raise DataError(
            "model_fn builds another function each time, though its seed and its weights are the same: give a seed to "
            "the generators that it makes, or keep what they draw in a buffer"
        )


def _try_in_task(
    spec: ModelSpec, found: survey.Survey, sample: pa.RecordBatch, batches: Iterable[Any]
) -> Iterator[pa.RecordBatch]:
    for _ in batches:
        result: Any
        local = None
        try:
            local, settings = spec.open()
            result = Trial(local, settings, found, patient=True).run(sample.columns)
        except (DataError, NoGoodRows) as error:
            result = error
        except Exception as error:
            if resources.breaks_device(error):
                raise
            result = WorkerError(task.describe(error, "a trial of a few rows", (local or spec).signature.sources))
        yield pa.RecordBatch.from_pydict({"result": [pickle.dumps(result)]})
