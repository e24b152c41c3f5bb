"""One worker's part in a job: it joins, and feeds its learner with batches until its quota is spent."""

from __future__ import annotations

import contextlib
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.errors import DataError
from ...core.extra_state import undisturbed
from ...core.job import Ticket
from ...core.worker import Worker
from ...frameworks import ids
from ...frameworks.base import Columns
from ...frameworks.figures import Figures
from ...frameworks.learner import Step
from ...frameworks.signature import SIZELESS
from . import metrics
from .model_spec import ModelSpec
from .task_model import TaskModel

#: After so many steps, or at its end, a fit that trains no tensor is given up.
_STEPS_WITHOUT_GRADIENT = 100
_NAMED = 8  # of the tensors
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
    spec: ModelSpec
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


def train(plan: Plan, rank: int, model: TaskModel, attempt: int) -> None:
    rows = model.training.rows
    wait_for = plan.wait_for if rows else 1  # without rows it joins only so that nobody waits for it
    if rows:
        with undisturbed(model.framework.model):  # joining puts the other buffers back
            model.prepare()
        model.learner.begin(model.settings.epochs * _batches(rows, plan.ticket.settings["batch_size"]))
    with Worker(plan.ticket, model.framework.model, rank, attempt=attempt, wait_for=wait_for) as worker:
        if rows:
            model.learner.train(feed := WorkerFeed(plan, rank, model, worker))
            feed.check_gradients()


def _batches(rows: int, size: int) -> int:
    """Counts the batches of one pass, in which a last row joins the batch before it."""
    return max(1, -(-(rows - (size > 1)) // size))


class WorkerFeed:
    """The `Feed` of a worker that has joined its job."""

    def __init__(self, plan: Plan, rank: int, model: TaskModel, worker: Worker) -> None:
        self._plan, self._rank, self._model, self._worker = plan, rank, model, worker
        self._settings = settings = model.settings
        self._batch_size: int = plan.ticket.settings["batch_size"]  # the rows of one step
        self._taken = 0  # the rows of the step that is under way
        rows = model.training.rows
        self.epochs: int = settings.epochs
        self.steps_per_epoch = _batches(rows, self._batch_size)
        self.batches_per_epoch: int = min(self.steps_per_epoch * settings.accumulate, -(-rows // settings.batch_size))
        self.validates = model.validation.rows > 0
        self._untrained: Callable[[], list[str]] = model.framework.watch_gradients()
        self._losses = 0  # the steps that have had one
        self._announce(rows)
        self._rewind()
        self._rowwise = worker._table_names()
        worker.look_ahead(self._upcoming)

    def _upcoming(self, start: int, stop: int) -> dict[str, Any]:
        """Leaves out the ids that a model computes, which nobody can know ahead."""
        size, found = self._worker.batch_size or self._batch_size, dict[str, list[Any]]()
        for place, source in enumerate(self._plan.spec.signature.sources):
            tables = [table for table in source.tables if table.size == SIZELESS or table.name in self._rowwise]
            if tables and (column := self._stream.peek(place, start * size, stop * size)) is not None:
                rows = ids.filled(column).reshape(len(column), -1).astype(np.int64, copy=False)
                for table in tables:
                    found.setdefault(table.name, []).append(rows[:, table.places or slice(None)].ravel())
        return {name: np.concatenate(parts) for name, parts in found.items()}

    def _announce(self, rows: int) -> None:
        """A retried task goes on where the last attempt's pushes ended."""
        worker = self._worker
        if (samples := self._plan.samples) is None:
            left = (self.epochs - worker.epochs) * rows - min(worker.epoch_samples, rows)
            worker.plan(worker.samples + max(0, left), rows)
        else:
            worker.plan(max(samples, worker.samples), min(rows, samples))
            self.epochs = max(self.epochs, worker.epochs + 1) if worker.samples_left else worker.epochs

    def _rewind(self) -> None:
        seed = self._settings.seed, self._rank
        self._stream = self._model.stream(self._model.training, seed, self._worker.samples)

    def counts(self) -> tuple[int, int, int]:
        return self._worker.epochs, self._worker.steps, self._worker.epoch_steps

    def position(self) -> int:
        rows = self._model.training.rows
        passes, rest = divmod(round(self._worker.progress * self.epochs * rows), rows)
        return passes * self.steps_per_epoch + min(rest // self._batch_size, self.steps_per_epoch - 1)

    def stopped(self) -> bool:
        return self._worker.should_stop

    def finished(self) -> bool:
        return self._worker.epochs >= self.epochs or self.stopped()

    def begin_epoch(self) -> int:
        """Gives each worker and epoch its own dropout and augmentation."""
        rng = np.random.default_rng([self._settings.seed, self._rank, self._worker.epochs, 1])
        np.random.seed(seed := int(rng.integers(1 << 31)))
        random.seed(seed)
        return seed

    def _rows_left(self) -> int:
        """An epoch is an equal part of what is left of the worker's quota."""
        worker = self._worker
        return (worker.epoch_samples + worker.samples_left) // (self.epochs - worker.epochs) - worker.epoch_samples

    def has_step(self) -> bool:
        return self._rows_left() > 0

    def take(self) -> Step:
        settings, progress, whole = self._settings, self._worker.progress, self._plan.samples is not None
        left, size = self._rows_left(), self._worker.batch_size or self._batch_size
        columns = self._model.batch(self._stream.take(size if whole else min(size, max(2, left)), whole=whole))
        self._taken = len(columns[0])
        parts = split(columns, settings.accumulate, min(2, settings.batch_size))  # BatchNorm needs two rows
        factor = rate_factor(settings.lr_schedule, settings.warmup, progress)
        return Step(parts, progress, factor, self._taken >= left)

    def stepped(self, loss: Any) -> None:
        self._losses += loss is not None
        if self._losses == _STEPS_WITHOUT_GRADIENT:
            self.check_gradients()
        self._worker.step(loss, self._taken)

    def check_gradients(self) -> None:
        names, self._untrained = self._untrained(), list
        if names and self._losses:
            more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
            raise DataError(
                f"no trainable tensor has had a gradient in {self._losses} steps, so nothing is learnt: the loss does "
                f"not depend on {', '.join(names[:_NAMED])}{more}. Look for detach or no_grad, or for a checkpoint "
                "that is reentrant and whose inputs need no gradient"
            )

    def shrink(self) -> bool:
        self._rewind()
        return self._worker.shrink_batch()

    @contextlib.contextmanager
    def validation(self, figures: Figures) -> Iterator[Iterator[Columns]]:
        with self._worker.center():
            yield self._validation_batches(figures)

    def end_epoch(self, figures: Figures) -> None:
        own = figures.numbers()
        loss, count = own.get("loss"), figures.count("loss")
        if loss is not None and count is None:  # a sum, and the job takes the workers' mean
            loss, count = loss * self._plan.ticket.settings["workers"], 1.0
        self._worker._end_epoch(loss, count or 0.0, self._share(figures, own))

    def _validation_batches(self, figures: Figures) -> Iterator[Columns]:
        for columns in self._model.validation_batches(figures):
            yield columns
            self._worker._pulse.note_progress()

    def _share(self, figures: Figures, means: dict[str, float]) -> dict[str, Any]:
        """Returns what the job is to hear of this epoch's metrics. The last worker to get here computes them."""
        settings = self._settings
        if not (settings.metrics or settings.monitor or settings.eval_fn or settings.own_figures):
            return {}
        report: dict[str, Any] = {}
        if monitor := metrics.monitored(settings.monitor, settings.metrics):
            report = {"monitor": monitor[0], "maximize": monitor[1]}
            if means and monitor[0] not in (known := [*metrics.wanted(settings.metrics, settings.monitor), *means]):
                raise ValueError(f'monitor is "{monitor[0]}", but validation gives only {known}')
        if notes := self._worker._share_scores(figures.to_bytes()):
            report |= {"metrics": self._model.metrics(Figures.merged(notes)), "ranks": len(notes)}
        return report
