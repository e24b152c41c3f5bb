"""One fit from start to end, on the driver."""

from __future__ import annotations

import contextlib
import functools
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pyspark.sql import DataFrame

from ...core import messages
from ...core.agent import Agent
from ...core.errors import HostLostError
from ...core.job import Job
from ...core.request import request
from ...core.settings import JobSettings
from ...core.summary import Summary
from ...core.tensors import adapt
from ...frameworks.base import Framework, Moved
from ...frameworks.settings import Settings
from ...frameworks.signature import Signature
from ..cluster import functions, profiles, shipping
from ..cluster.hosting import HostedJob
from ..cluster.session import session_of
from ..cluster.tasks import Tasks
from ..data import partitions, raw_ids, selection
from . import batch_norm, driver, final_model, metrics, partitioning, reindexing, resuming, scoring, trial_runner
from .callbacks import Callbacks
from .delivery import Delivery
from .model_spec import ModelSpec
from .retries import MOST_LOSSES
from .row_counts import conclude
from .task_model import Counts
from .training import Plan


@dataclass(frozen=True)
class Start:
    """What `init_from` holds."""

    #: The framework's own model, or the Path of a local file.
    weights: Any
    #: The texts of the classes that it has learnt, which stay first.
    classes: Sequence[str] = ()
    numbering: reindexing.Numbering = field(default_factory=dict)


class Fit:
    """Constructing it checks all that can be checked without reading a row."""

    def __init__(self, framework: type[Framework], df: DataFrame, settings: Settings) -> None:
        self._framework, self._session = framework, session_of(df.sparkSession)
        given = JobSettings(**{name: getattr(settings, name) for name in vars(JobSettings())})
        self._job_settings = replace(given, batch_size=settings.batch_size * settings.accumulate)  # one step's rows
        self._identity: messages.Identity | None = None
        #: The task slots that shards take.
        self._hosted = (settings.shards or 1) if settings.shards_on == "executors" else 0
        self._seconds = self._check([], "")["timeout"]
        self._session.check_reach(settings)
        spec = ModelSpec.of(framework, settings, Signature([]))
        #: Built from the pickle, as the workers do, so that a model which model_fn has captured is not changed.
        self.model = functions.build(framework, spec.unpacked().model_fn, settings.seed)
        framework.check(settings, self.model)
        self.own_figures = settings.validation is not None and framework.has_own_figures(settings, self.model)
        self._settings, packed = settings, spec.settings | functions.pack({"own_figures": self.own_figures})
        self._metrics = metrics.prepared(settings, framework)
        sources, self._rows = selection.select(df, settings, text=framework.takes_text(self.model))
        mark = sources.pop() if sources[-1].role == "validation" else None
        signature = Signature(sources, settings.seed, df.sparkSession.conf.get("spark.sql.session.timeZone"))
        self._spec = ModelSpec(framework, packed, signature, mark)
        self.numbering = reindexing.of(df, sources)
        self._lost_hosts = 0
        self._starts: list[int] = []  # the steps that each of its jobs went on from

    @property
    def signature(self) -> Signature:
        return self._spec.signature

    def _check(self, layout: list[dict[str, Any]], tables: str) -> messages.Checked:
        with Agent() as agent:
            return agent.call(messages.Check(request(self._job_settings) | {"tables": tables}, layout))

    def _send_weights(self) -> None:
        self._spec = self.delivery.with_weights(self._spec, self.model)

    def run(self, start: Start | None, check: Callable[[Signature], None], callbacks: Callbacks) -> Summary:
        """Trains, and loads the result into `model`. Before that, `check` may refuse the signature."""
        settings, session = self._settings, self._session
        package = shipping.prepare(session, self._framework.PACKAGES, settings.timeout)
        room = profiles.room_for(session, settings)
        self._tasks, slots = Tasks(session, package, room.profile), room.most
        if slots is not None and (slots := slots - self._hosted) < 1:
            raise ValueError(f"{self._hosted} shards on executors would take all {slots + self._hosted} task slots")
        with contextlib.ExitStack() as stack:
            adapter = adapt(self.model)  # also notes which buffers start infinite, before `start` overwrites them
            usual = self._check(adapter.layout, adapter.tables)
            arrangement = stack.enter_context(
                partitioning.arranged(session, self._rows, self._spec.sources, settings, usual, slots, self._say)
            )
            layout = arrangement.layout
            self._job_settings = replace(self._job_settings, period=arrangement.period, density=arrangement.density)
            self._settle(arrangement.rows, start, check)
            raw_ids.check_kinds(self._spec.signature.sources, adapter.keyed)
            if settings.checkpoint_dir:
                self._identity = resuming.identity(settings, self._spec.sources, arrangement.rows, self.model)
            elif self._hosted:  # a shard's state is lost with its executor
                folder = stack.enter_context(tempfile.TemporaryDirectory())
                self._job_settings = replace(self._job_settings, checkpoint_dir=folder)
            wait_for = slots or max(1, room.now - self._hosted)
            summary, counts = self._train(layout, wait_for, callbacks)
            summary = conclude(summary, counts, self._spec.sources, settings)
            if any(count.validation for count in counts):
                summary = self._validated(summary, layout)
        return replace(summary, shipped_bytes=self.delivery.shipped, package_bytes=package.archive_bytes)

    def _settle(self, rows: DataFrame, start: Start | None, check: Callable[[Signature], None]) -> None:
        """Settles the signature and the initial weights."""
        #: What executors have of the model, which `transform` need not send again.
        self.delivery = Delivery(self._tasks, self._spec, self.model, self._settings.timeout or shipping.MOST_SECONDS)
        self._spec = self.delivery.as_built(self._spec)
        in_task = trial_runner.in_task_of(self._tasks, self._seconds)
        # Rows of tables can be moved only once the signature says which ids reach them.
        late = start is not None and reindexing.differs(start.numbering, self.numbering)
        if start and not late:
            self._start_from(start, {})
        learnt = start.classes if start else ()
        signature, alike = trial_runner.settle(self._spec, self.model, rows, self._settings, learnt, in_task)
        self._spec = replace(self._spec, signature=signature)
        metrics.check_task(self._metrics, signature.meaning.task)
        check(signature)
        if start and late:
            self._start_from(start, reindexing.moved(signature, start.numbering, self.numbering))
        elif not (start or (alike and self.delivery.complete)):
            self._send_weights()

    def _start_from(self, start: Start, moved: Moved) -> None:
        self._framework.start_from(self.model, start.weights, moved)
        self._send_weights()

    def _train(self, layout: partitions.Layout, wait_for: int, callbacks: Callbacks) -> tuple[Summary, list[Counts]]:
        while True:
            try:
                return self._run_job(layout, wait_for, callbacks)
            except HostLostError as error:
                self._lost_hosts += 1
                if self._lost_hosts - len(set(self._starts)) >= MOST_LOSSES:  # those after which it had gained nothing
                    raise
                warnings.warn(f"{error}; the fit goes on from its last checkpoint", RuntimeWarning, stacklevel=1)

    def _run_job(self, layout: partitions.Layout, wait_for: int, callbacks: Callbacks) -> tuple[Summary, list[Counts]]:
        settings, session = self._settings, self._session
        folder = str(self._job_settings.checkpoint_dir or "")
        create = functools.partial(HostedJob, session, self._tasks.package) if self._hosted else Job
        with create(self.model, layout.workers, **vars(self._job_settings), _run=self._identity) as job:
            self._starts.append(job.resumed_steps)
            resuming.announce(job, settings, folder, self._say)
            plan = Plan(job.ticket, self._spec, wait_for, self._samples_each(job, layout.workers))
            with final_model.keeping_progress(job, settings.checkpoint_dir, folder):
                verbose = settings.verbose
                found, shuffled = driver.run_workers(self._tasks, layout.rows, job, plan, callbacks, verbose=verbose)
            summary = job.summary
            summary = replace(summary, shuffle_bytes=shuffled, restarts=summary.restarts + self._lost_hosts)
            resuming.warn_if_finished(job, summary, settings)
            before = self._framework.statistics(self.model)
            final_model.pull(job, self.model, summary, patience=(patience := settings.patience is not None))
            names = batch_norm.changed(before, self._framework.statistics(self.model))
            if names and layout.workers > 1 and self.signature.meaning.width:
                self._normalize(names, layout, sum(counts.training for counts in found), summary.seconds)
            if settings.checkpoint_dir and summary.steps > job.resumed_steps:
                final_model.keep_result(job, self.model, summary, patience=patience)
        return summary, found

    def _normalize(self, names: list[str], layout: partitions.Layout, rows: int, seconds: float) -> None:
        run = functools.partial(self._tasks.run, "sparsewire_statistics", self._seconds + seconds)
        spec = self.delivery.with_tables(self._spec, self.model)
        training, size = selection.for_training(layout.rows), self._settings.batch_size
        self._framework.set_statistics(self.model, batch_norm.measure(run, training, rows, size, spec, names))

    def _samples_each(self, job: Job, workers: int) -> int | None:
        """None if epochs set the length. 0 if a checkpoint has had all samples, however balancing shared them out."""
        if not (steps := self._settings.steps):
            return None
        batch_size = job.ticket.settings["batch_size"]
        finished = job.resumed_steps and job.summary.samples > (steps - 1) * batch_size * workers
        return 0 if finished else int(steps * batch_size)

    def _validated(self, summary: Summary, layout: partitions.Layout) -> Summary:
        """Adds the returned model's own figures to the summary. A failure here must not cost that model."""
        run = functools.partial(self._tasks.run, "sparsewire_score", self._seconds + summary.seconds)
        try:
            spec = self.delivery.with_tables(self._spec, self.model)
            figures, own = scoring.score(run, selection.for_validation(layout.rows), spec)
            found = metrics.reported(own | metrics.compute(figures, self._metrics, self.signature.meaning))
        except Exception as error:
            cause = str(error).partition("\n")[0]
            warnings.warn(f"the fitted model could not be validated: {cause}", RuntimeWarning, stacklevel=1)
            return summary
        return replace(summary, validation_loss=own.get("loss"), metrics=found)

    def _say(self, news: str) -> None:
        if self._settings.verbose:
            print(f"sparsewire: {news}", file=sys.stderr)
