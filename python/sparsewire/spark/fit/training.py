"""One worker's training loop."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.extras import undisturbed
from ...core.job import Ticket
from ...core.worker import Worker
from ...frameworks.base import Columns
from ...frameworks.figures import Figures
from . import metrics
from .recipe import Recipe
from .trainee import Trainee

#: Each maps the share of training that is done to a factor on the learning rate.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
}


@dataclass(frozen=True)
class Plan:
    """All that a task is told. It holds no weights."""

    ticket: Ticket
    recipe: Recipe
    wait_for: int
    #: The samples for each worker, in whole batches, where steps set the fit's length and epochs only divide it.
    samples: int | None = None


def rate_factor(schedule: Any, warmup: float, done: float) -> float | None:
    """The rate rises from 0 over the warm-up, and the schedule runs over what is left. None leaves the rate alone."""
    if done < warmup:
        return done / warmup
    if schedule is None:
        return 1.0 if warmup else None
    return float((SCHEDULES[schedule] if isinstance(schedule, str) else schedule)((done - warmup) / (1 - warmup)))


def split(columns: Columns, parts: int, least: int) -> list[Columns]:
    """Cuts a batch into at most so many even parts, of at least so many rows."""
    rows = len(columns[0])
    parts = max(1, min(parts, rows // least))
    return [[column[rows * i // parts : rows * (i + 1) // parts] for column in columns] for i in range(parts)]


class Trainer:
    def __init__(self, plan: Plan, rank: int, trainee: Trainee) -> None:
        self._plan, self._rank, self._trainee, self._settings = plan, rank, trainee, trainee.settings
        self._epochs: int = self._settings["epochs"]
        self._batch_size: int = plan.ticket.settings["batch_size"]

    def run(self, attempt: int) -> bool:
        """Returns whether it took a step."""
        trainee, rows = self._trainee, self._trainee.training.rows
        wait_for = self._plan.wait_for if rows else 1  # without rows it joins only so that nobody waits for it
        if rows:
            with undisturbed(trainee.framework.model):  # joining puts the other buffers back
                trainee.prepare()
            trainee.learner.begin(self._epochs * -(-rows // self._batch_size))
        with Worker(
            self._plan.ticket, trainee.framework.model, self._rank, attempt=attempt, wait_for=wait_for
        ) as worker:
            inherited = worker.steps
            if rows:
                self._announce(worker, rows)
                self._train(worker)
            return worker.steps > inherited

    def _announce(self, worker: Worker, rows: int) -> None:
        """A retried task goes on where the last attempt's pushes ended."""
        if (samples := self._plan.samples) is None:
            left = (self._epochs - worker.epochs) * rows - min(worker.epoch_samples, rows)
            worker.plan(worker.samples + max(0, left), rows)
        else:
            worker.plan(max(samples, worker.samples), min(rows, samples))
            self._epochs = max(self._epochs, worker.epochs + 1) if worker.samples_left else worker.epochs

    def _train(self, worker: Worker) -> None:
        trainee, seed = self._trainee, (self._settings["seed"], self._rank)
        rows = trainee.stream(trainee.training, seed, worker.samples)
        while worker.epochs < self._epochs and not worker.should_stop:
            self._begin_epoch(worker.epochs)
            while size := self._next_size(worker):
                if not self._step(worker, trainee.batch(rows.take(size, whole=self._plan.samples is not None))):
                    rows = trainee.stream(trainee.training, seed, worker.samples)
                if worker.should_stop:
                    return
            self._end_epoch(worker)

    def _next_size(self, worker: Worker) -> int:
        """Returns 0 at the end of an epoch: an equal part of what is left of the worker's quota."""
        length = (worker.epoch_samples + worker.samples_left) // (self._epochs - worker.epochs)
        left, size = length - worker.epoch_samples, worker.batch_size or self._batch_size
        return 0 if left <= 0 else size if self._plan.samples is not None else min(size, max(2, left))

    def _step(self, worker: Worker, columns: Columns) -> bool:
        """Returns False if the batch was too large, and its rows are to be taken again."""
        settings, learner = self._settings, self._trainee.learner
        factor = rate_factor(settings["lr_schedule"], settings["warmup"], worker.progress)
        parts = split(columns, settings["accumulate"], min(2, settings["batch_size"]))  # BatchNorm needs two rows
        try:
            loss = learner.step(parts, worker.progress, factor)
        except learner.OUT_OF_MEMORY:
            if not worker.shrink_batch():
                raise
            return False
        worker.step(loss, len(columns[0]))
        return True

    def _begin_epoch(self, epoch: int) -> None:
        """Gives each worker and epoch its own dropout and augmentation."""
        seed = int(np.random.default_rng([self._settings["seed"], self._rank, epoch, 1]).integers(1 << 31))
        np.random.seed(seed)
        random.seed(seed)
        self._trainee.learner.begin_epoch(epoch, seed)

    def _end_epoch(self, worker: Worker) -> None:
        """Scores the published centre on this worker's validation rows."""
        trainee, figures = self._trainee, Figures()
        if trainee.validation.rows:
            with worker.center():
                trainee.learner.validate(self._validation_batches(worker, figures), figures)
        own = figures.numbers()
        trainee.learner.end_epoch(own)
        loss, count = own.get("loss"), figures.count("loss")
        if loss is not None and count is None:  # a sum, and the job takes the workers' mean
            loss, count = loss * self._plan.ticket.settings["workers"], 1.0
        worker._end_epoch(loss, count or 0.0, self._share(worker, figures, own))

    def _validation_batches(self, worker: Worker, figures: Figures) -> Iterator[Columns]:
        for columns in self._trainee.validation_batches(figures):
            yield columns
            worker._pulse.note_progress()

    def _share(self, worker: Worker, figures: Figures, means: dict[str, float]) -> dict[str, Any]:
        """Returns what the job is to hear of this epoch's metrics. The last worker to get here computes them."""
        settings = self._settings
        if not (settings["metrics"] or settings["monitor"] or settings["eval_fn"] or settings.get("own_figures")):
            return {}
        report: dict[str, Any] = {}
        if monitor := metrics.monitored(settings["monitor"], settings["metrics"]):
            report = {"monitor": monitor[0], "maximize": monitor[1]}
            if means and monitor[0] not in (
                known := [*metrics.wanted(settings["metrics"], settings["monitor"]), *means]
            ):
                raise ValueError(f'monitor is "{monitor[0]}", but validation gives only {known}')
        if notes := worker._share_scores(figures.to_bytes()):
            report |= {"metrics": self._trainee.metrics(Figures.merged(notes)), "ranks": len(notes)}
        return report
