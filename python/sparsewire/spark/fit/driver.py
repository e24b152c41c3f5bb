"""Runs the workers' Spark job, and watches it."""

from __future__ import annotations

import functools
import pickle
import time
import warnings
from contextlib import closing
from typing import Any

from pyspark.sql import DataFrame

from ...core.errors import DataError, SparsewireError, TransientError, WorkerError
from ...core.job import Job
from ..cluster.query import Query
from ..cluster.session import Session
from ..cluster.tasks import Tasks
from . import task
from .callbacks import Callbacks
from .progress import ProgressBar
from .retries import MOST_LOSSES, Retries
from .task_model import Counts
from .training import Plan

_POLL_SECONDS = 0.25
#: Workers leave an aborted job at their next exchange. Cancelling them sooner would only fill the log.
_GRACE_SECONDS = 3


def run_workers(
    tasks: Tasks,
    rows: DataFrame,
    job: Job,
    plan: Plan,
    callbacks: Callbacks,
    *,
    verbose: bool,
) -> tuple[list[Counts], int]:
    """Returns each worker's counts of rows, and the bytes that Spark shuffled to bring them their rows."""
    session, train, shuffled = tasks.session, functools.partial(task.run, plan), 0
    with closing(ProgressBar(plan.ticket.settings["workers"], shown=verbose)) as bar:
        watcher = _Watcher(session, job, bar, callbacks)
        watcher.look()
        retries = Retries(session, watcher.steps)
        while True:  # Spark gives up on all tasks when one has failed `spark.task.maxFailures` times
            with Query(session, tasks.over(rows, "sparsewire_train", train)) as query:
                watcher.follow(query)
            shuffled += session.shuffle_bytes(query.df, query.tag)
            try:
                return [pickle.loads(row.result) for row in query.rows(WorkerError)], shuffled
            except WorkerError as error:
                if not retries.allow(query, watcher.steps):
                    raise
                cause = str(error).partition("\n")[0]
                warnings.warn(f"Spark gave up on a task ({cause}), so all are run again", RuntimeWarning, stacklevel=1)


class _Watcher:
    """Shows the job's progress, has stuck tasks retried, and raises the job's failure."""

    def __init__(self, session: Session, job: Job, bar: ProgressBar, callbacks: Callbacks) -> None:
        self._session, self._job, self._bar, self._callbacks = session, job, bar, callbacks
        self._timeout: float = job.ticket.settings["timeout"]
        self._heard = time.monotonic()
        self._killed: dict[int, tuple[int, int]] = {}  # by task attempt: its rank, and the steps that it had
        #: Those of each rank, when the job last answered.
        self.steps: dict[int, int] = {}

    def follow(self, query: Query) -> None:
        try:
            while not query.wait(_POLL_SECONDS):
                self.look()
            self.look()
        except SparsewireError:
            query.wait(_GRACE_SECONDS)
            raise

    def look(self) -> None:
        try:
            status = self._job._status()
            self._callbacks.follow(self._job, status)
        except TransientError:
            if time.monotonic() - self._heard > self._timeout:
                raise
            return
        self._heard = time.monotonic()
        self._bar.show(status)
        if reason := status.get("failure"):
            fault = reason.removeprefix(f"{DataError.__name__}: ")
            raise WorkerError(reason) if fault == reason else DataError(fault)
        for worker in status["workers"] or []:
            self.steps[worker["rank"]] = worker["steps"]
            stuck = worker["state"] == "expired" and worker["silent"] > self._timeout
            if stuck and worker["attempt"] not in self._killed:
                self._retry(worker)

    def _retry(self, worker: dict[str, Any]) -> None:
        """Spark would wait for ever for a task that is frozen. It runs one that was killed again."""
        cause = f"worker {worker['rank']} on host {worker['host']} has been silent for {worker['silent']:.0f} s"
        self._killed[worker["attempt"]] = place = worker["rank"], worker["steps"]
        if list(self._killed.values()).count(place) >= MOST_LOSSES:
            raise WorkerError(f"{cause}, and retries have not helped; if it is only slow, raise timeout")
        if not self._session.kill_task(worker["attempt"], cause):
            raise WorkerError(f"{cause}, and Spark Connect cannot restart a task; if it is only slow, raise timeout")
        warnings.warn(f"{cause}, so its task is restarted", RuntimeWarning, stacklevel=1)
