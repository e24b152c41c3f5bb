"""The Spark task of one worker: it caches its partition, trains on it and reports."""

from __future__ import annotations

import pickle
import socket
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing

import pyarrow as pa
from pyspark import TaskContext

from ...core import messages
from ...core.agent import Agent
from ...core.errors import DataError, SparsewireError, TransientError
from ...frameworks.base import Source
from ..cluster import resources
from . import retries
from .task_model import Counts, TaskModel
from .training import Plan, train


def run(plan: Plan, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """A fault that a retry may escape fails the task. Any other would only recur, so it aborts the job instead.

    The driver then raises it, rather than Spark after four attempts and beneath pages of Java frames.
    """
    context = TaskContext.get()
    assert context is not None
    try:
        result = _work(plan, batches, context)
    except Exception as error:
        if isinstance(error, TransientError) or resources.is_device_fault(error):
            # Raising also ends this Python worker, so the retry gets a sound process.
            raise retries.lost(context.partitionId(), error) from error
        try:
            with Agent() as agent:
                reason = describe(error, f"worker {context.partitionId()}", plan.spec.sources)
                agent.call(messages.Abort(vars(plan.ticket), reason))
        except SparsewireError:
            raise error from None
        if resources.breaks_device(error):
            raise
    else:
        yield pa.RecordBatch.from_pydict({"result": [pickle.dumps(result)]})


def _work(plan: Plan, batches: Iterable[pa.RecordBatch], context: TaskContext) -> Counts:
    with closing(TaskModel(plan.spec, to_train=True)) as model:
        model.read(_from_spark(batches))
        train(plan, context.partitionId(), model, context.taskAttemptId())
        return model.counts()


def _from_spark(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The rows break off if Spark cancels the task or the executor dies, which is no fault of the job."""
    try:
        yield from batches
    except Exception as error:
        raise TransientError(f"its rows broke off: {type(error).__name__}: {error}") from error


def describe(error: Exception, place: str, sources: Sequence[Source]) -> str:
    cause = f"{type(error).__name__}: {error}"
    if isinstance(error, DataError):
        return cause
    where = f"Raised in {place} on host {socket.gethostname()}"
    if shapes := [f'column "{s.name}" has rows of shape {tuple(s.shape)}' for s in sources if s.shape]:
        where += f", where {' and '.join(shapes)}"
    return f"{cause}\n\n{where}.\n{''.join(traceback.format_exception(error, limit=-30))}"
