"""The course of one fit, on the driver."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
import tempfile
import warnings
from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame

from ...core import messages
from ...core.agent import Agent
from ...core.errors import HostLostError
from ...core.job import Job
from ...core.settings import JOB_SETTINGS, request
from ...core.summary import Summary
from ...core.tensors import adapt
from ...frameworks.base import Framework, Settings
from ..cluster import functions, shipping
from ..cluster.hosting import HostedJob
from ..cluster.session import session_of
from ..data import classes, padding, partitions, selection
from . import arranging, driver, ending, metrics, resuming, scoring
from .callbacks import Callbacks
from .losses import MOST_LOSSES
from .outcome import Outcome, conclude
from .recipe import Recipe, send_weights
from .trainee import Findings
from .training import Plan


class Fit:
    """Constructing it checks all that can be checked without a task."""

    def __init__(self, framework: type[Framework], df: DataFrame, settings: Settings) -> None:
        self._framework, self._settings, self._session = framework, settings, session_of(df.sparkSession)
        self._job_settings = {name: settings[name] for name in JOB_SETTINGS}
        self._job_settings["batch_size"] *= settings["accumulate"]  # the rows of one step
        #: The task slots that shards take.
        self._hosted = (settings["shards"] or 1) if settings["shards_on"] == "executors" else 0
        self._seconds = self._check([], "")["timeout"]
        self._session.check_reach(settings)
        self._recipe = Recipe.of(framework, settings, [])
        #: Built from the pickle, as the workers do, so that a model which model_fn has captured is not changed.
        self.model = functions.build(framework, functions.unpack(self._recipe.settings)["model_fn"], settings["seed"])
        sources, self._rows = selection.select(df, settings, text=framework.takes_text(self.model))
        self._recipe = dataclasses.replace(self._recipe, sources=sources)
        self._classes: Sequence[str] = ()  # that the initial weights have learnt
        self._shipped = self._lost_hosts = 0
        self._starts: list[int] = []  # the steps that each of its jobs went on from

    def _check(self, layout: list[dict[str, Any]], tables: str) -> messages.Checked:
        with Agent() as agent:
            return agent.call(messages.Check(request(self._job_settings) | {"tables": tables}, layout))

    def start_from(self, source: Any, learnt: Sequence[str]) -> None:
        """Replaces the initial weights by those of a model, or of the file at a Path. Its classes stay first."""
        self._classes = learnt
        adapt(self.model)  # notes which buffers start infinite, before they are overwritten
        self._framework.start_from(self.model, source)
        self._recipe = self._with_weights()

    def _with_weights(self) -> Recipe:
        file = send_weights(self._framework, self.model, self._session)
        self._shipped += file.stat().st_size
        return dataclasses.replace(self._recipe, weights=file.name)

    def run(self, callbacks: Callbacks) -> Outcome:
        """Trains, and loads the result into `model`."""
        settings, session = self._settings, self._session
        package = shipping.prepare(session, self._framework.PACKAGES, settings["timeout"])
        if not (self._recipe.weights or self._framework.builds_alike(self.model)):
            self._recipe = self._with_weights()
        slots = session.most_slots()
        if slots is not None and (slots := slots - self._hosted) < 1:
            raise ValueError(f"{self._hosted} shards on executors would take all {slots + self._hosted} task slots")
        with contextlib.ExitStack() as stack:
            adapter = adapt(self.model)
            usual = self._check(adapter.layout, adapter.tables)
            arrangement = stack.enter_context(
                arranging.arranged(session, self._rows, self._recipe.sources, settings, usual, slots, self._say)
            )
            layout = arrangement.layout
            self._job_settings |= arrangement.job_settings
            self._survey(arrangement.rows)
            if settings["checkpoint_dir"]:
                self._job_settings |= resuming.identity(settings, self._recipe.sources, arrangement.rows, self.model)
            elif self._hosted:  # a shard's state is lost with its executor
                self._job_settings["checkpoint_dir"] = stack.enter_context(tempfile.TemporaryDirectory())
            wait_for = slots or max(1, session.slots() - self._hosted)
            outcome = conclude(*self._train(package, layout, wait_for, callbacks), self._recipe.sources, settings)
            summary = self._validated(outcome, package, layout) if outcome.validation_rows else outcome.summary
        summary = dataclasses.replace(summary, shipped_bytes=self._shipped, package_bytes=package.archive_bytes)
        return dataclasses.replace(outcome, summary=summary)

    def _survey(self, rows: DataFrame) -> None:
        """Settles what all workers must agree on: the classes, the form of a multilabel row, and the padding."""
        task = self._settings["task"]
        sources = classes.survey(self._recipe.sources, rows, task, self._classes)
        if task == "multilabel":
            sources = classes.with_listed_labels(sources, rows)
        if self._framework.takes_sequences(self.model):
            sources = padding.survey(sources, rows, skip=self._settings["on_bad_rows"] == "skip")
        self._recipe = dataclasses.replace(self._recipe, sources=sources)

    def _train(
        self, package: shipping.ExecutorPackage, layout: partitions.Layout, wait_for: int, callbacks: Callbacks
    ) -> tuple[Summary, list[Findings]]:
        while True:
            try:
                return self._run_job(package, layout, wait_for, callbacks)
            except HostLostError as error:
                self._lost_hosts += 1
                if self._lost_hosts - len(set(self._starts)) >= MOST_LOSSES:  # those after which it had gained nothing
                    raise
                warnings.warn(f"{error}; the fit goes on from its last checkpoint", RuntimeWarning, stacklevel=1)

    def _run_job(
        self, package: shipping.ExecutorPackage, layout: partitions.Layout, wait_for: int, callbacks: Callbacks
    ) -> tuple[Summary, list[Findings]]:
        settings, session, folder = self._settings, self._session, self._job_settings["checkpoint_dir"]
        with (
            HostedJob(session, package, self.model, layout.workers, **self._job_settings)
            if self._hosted
            else Job(self.model, layout.workers, **self._job_settings)
        ) as job:
            self._starts.append(job.resumed_steps)
            resuming.announce(job, settings, folder, self._say)
            plan = Plan(job.ticket, self._recipe, wait_for, self._samples_each(job, layout.workers))
            with ending.keeping_progress(job, settings["checkpoint_dir"], folder):
                verbose = settings["verbose"]
                found, shuffled = driver.run_workers(
                    session, package, layout.rows, job, plan, callbacks, verbose=verbose
                )
            summary = job.summary
            summary = dataclasses.replace(summary, shuffle_bytes=shuffled, restarts=summary.restarts + self._lost_hosts)
            resuming.warn_if_finished(job, summary, settings)
            ending.pull(job, self.model, summary, patience=settings["patience"] is not None)
        return summary, found

    def _samples_each(self, job: Job, workers: int) -> int | None:
        """None if epochs set the length. 0 if a checkpoint has had all samples, however balancing shared them out."""
        if not (steps := self._settings["steps"]):
            return None
        batch_size = self._job_settings["batch_size"]
        finished = job.resumed_steps and job.summary.samples > (steps - 1) * batch_size * workers
        return 0 if finished else int(steps * batch_size)

    def _validated(self, outcome: Outcome, package: shipping.ExecutorPackage, layout: partitions.Layout) -> Summary:
        """Adds the returned model's own figures to the summary. A failure here must not cost that model."""
        settings, summary = self._settings, outcome.summary
        rows, seconds = selection.for_validation(layout.rows), self._seconds + summary.seconds
        try:
            recipe = self._with_weights()
            figures, own = scoring.score(
                self._session, package, rows, recipe, outcome.meaning, outcome.whole_labels, seconds
            )
            wanted = metrics.wanted(settings["metrics"], settings["monitor"])
            found = metrics.reported(own | metrics.compute(figures, wanted, outcome.meaning, self._framework))
        except Exception as error:
            cause = str(error).partition("\n")[0]
            warnings.warn(f"the fitted model could not be validated: {cause}", RuntimeWarning, stacklevel=1)
            return summary
        return dataclasses.replace(summary, validation_loss=own.get("loss"), metrics=found)

    def _say(self, news: str) -> None:
        if self._settings["verbose"]:
            print(f"sparsewire: {news}", file=sys.stderr)
