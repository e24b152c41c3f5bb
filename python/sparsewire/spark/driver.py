"""Runs the workers' Spark job, watches it, and words its failure."""

from __future__ import annotations

import json
import re
import threading
import time
import warnings
from contextlib import closing
from typing import Any

from pyspark import SparkContext
from pyspark.sql import DataFrame

from .._errors import DataError, SparsewireError, TransientError, WorkerError
from .._job import Job
from . import task
from .progress import ProgressBar
from .training import Plan

_POLL_SECONDS = 0.25
#: Workers leave an aborted job at their next exchange. Cancelling them sooner would only fill the log.
_GRACE_SECONDS = 3
_MOST_KILLS = 2  # for each worker of the job


def run_workers(rows: DataFrame, job: Job, plan: Plan, *, verbose: bool) -> list[dict[str, Any]]:
    """Returns each worker's result."""
    context, tag = rows.sparkSession.sparkContext, plan.ticket.job

    def sparsewire_train(batches: Any) -> Any:  # the name that Spark's UI shows
        return task.run(plan, batches)

    with closing(ProgressBar(plan.ticket.settings["workers"], shown=verbose)) as bar:
        watcher = _Watcher(job, bar, context)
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
    """Shows the job's progress, has stuck tasks retried, and cancels the tasks once it has failed."""

    def __init__(self, job: Job, bar: ProgressBar, context: SparkContext) -> None:
        super().__init__(name="sparsewire-watcher", daemon=True)
        self._job, self._bar, self._context = job, bar, context
        self._timeout: float = job.ticket.settings["timeout"]
        self._heard = time.monotonic()
        self._killed: set[int] = set()  # task attempts
        self._done = threading.Event()
        self._failure: SparsewireError | None = None

    def run(self) -> None:
        while not self._done.wait(_POLL_SECONDS) and self._look():
            pass
        if not self._done.wait(_GRACE_SECONDS):
            self._context.cancelJobsWithTag(self._job.ticket.job)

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
            if not isinstance(error, TransientError) or time.monotonic() - self._heard > self._timeout:
                self._failure = error
            return self._failure is None
        self._heard = time.monotonic()
        for worker in status["workers"] or []:
            if (
                worker["state"] == "expired"
                and worker["silent"] > self._timeout
                and worker["attempt"] not in self._killed
            ):
                self._retry(worker)
        self._bar.show(status)
        if reason := status.get("failure"):
            fault = reason.removeprefix(f"{DataError.__name__}: ")
            self._failure = WorkerError(reason) if fault == reason else DataError(fault)
        return self._failure is None

    def _retry(self, worker: dict[str, Any]) -> None:
        """Spark would wait for ever for a task that is frozen. It runs one that was killed again."""
        cause = f"worker {worker['rank']} on host {worker['host']} has been silent for {worker['silent']:.0f} s"
        self._killed.add(worker["attempt"])
        if len(self._killed) > _MOST_KILLS * self._job.ticket.settings["workers"]:
            self._failure = WorkerError(f"{cause}, and retries have not helped; if it is only slow, raise timeout")
            return
        warnings.warn(f"{cause}, so its task is restarted", RuntimeWarning, stacklevel=1)
        self._context._jsc.sc().killTaskAttempt(worker["attempt"], True, cause)


def _root_cause(report: str) -> str:
    """Finds the line that matters among the frames of Spark's report."""
    if python := re.findall(
        r"^\s*(?:[a-z_][\w.]*\.)?([A-Z]\w*(?:Error|Exception): .+)$", report.split("\tat ")[0], re.M
    ):
        cause: str = python[-1]
        return cause.rpartition("most recent failure: ")[2]
    return report.strip().partition("\n")[0]
