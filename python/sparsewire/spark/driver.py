"""Runs the workers' Spark job, watches it, and words its failure."""

from __future__ import annotations

import functools
import json
import re
import threading
from contextlib import closing
from typing import Any

from pyspark.sql import DataFrame

from .._errors import DataError, SparsewireError, WorkerError
from .._job import Job
from . import task
from .progress import ProgressBar
from .training import Plan

_POLL_SECONDS = 0.25
#: Workers leave an aborted job at their next exchange. Cancelling them sooner would only fill the log.
_GRACE_SECONDS = 3


def run_workers(rows: DataFrame, job: Job, plan: Plan, *, verbose: bool) -> list[dict[str, Any]]:
    """Returns each worker's result."""
    context, tag = rows.sparkSession.sparkContext, plan.ticket.job

    def sparsewire_train(batches: Any) -> Any:  # the name that Spark's UI shows
        return task.run(plan, batches)

    with closing(ProgressBar(plan.ticket.settings["workers"], shown=verbose)) as bar:
        watcher = _Watcher(job, bar, functools.partial(context.cancelJobsWithTag, tag))
        watcher.start()
        context.addJobTag(tag)
        try:
            results = rows.mapInArrow(sparsewire_train, task.RESULT_SCHEMA).collect()
        except Exception as error:
            raise watcher.finish() or WorkerError(f"{_root_cause(str(error))}\n\nSpark reported:\n{error}") from None
        except BaseException:
            context.cancelJobsWithTag(tag)
            watcher.finish()
            raise
        finally:
            context.removeJobTag(tag)
        if failure := watcher.finish():
            raise failure
    return [json.loads(row.result) for row in results]


class _Watcher(threading.Thread):
    """Shows the job's progress, and cancels the tasks once it has failed."""

    def __init__(self, job: Job, bar: ProgressBar, cancel: Any) -> None:
        super().__init__(name="sparsewire-watcher", daemon=True)
        self._job, self._bar, self._cancel = job, bar, cancel
        self._done = threading.Event()
        self._failure: SparsewireError | None = None

    def run(self) -> None:
        while not self._done.wait(_POLL_SECONDS) and self._look():
            pass
        if not self._done.wait(_GRACE_SECONDS):
            self._cancel()

    def finish(self) -> SparsewireError | None:
        """Stops watching, and returns why the job failed, if it did."""
        self._done.set()
        self.join(self._job._agent.deadline)
        if self._failure is None:
            self._look()
        return self._failure

    def _look(self) -> bool:
        try:
            status = self._job._status()
        except SparsewireError as error:
            self._failure = error
            return False
        self._bar.show(status)
        if reason := status.get("failure"):
            fault = reason.removeprefix(f"{DataError.__name__}: ")
            self._failure = WorkerError(reason) if fault == reason else DataError(fault)
        return self._failure is None


def _root_cause(report: str) -> str:
    """Finds the line that matters among the frames of Spark's report."""
    if python := re.findall(
        r"^\s*(?:[a-z_][\w.]*\.)?([A-Z]\w*(?:Error|Exception): .+)$", report.split("\tat ")[0], re.M
    ):
        cause: str = python[-1]
        return cause.rpartition("most recent failure: ")[2]
    return report.strip().partition("\n")[0]
