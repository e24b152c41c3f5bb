"""Runs `Trainer.fit` on a worker's feed.

A Trainer expects epochs of one length that start at 0. A worker's may start anywhere, and balancing changes their
length as they run. So the feed, and not a count of batches, says where a step and an epoch end.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable
from typing import Any

import torch

from ...base import Columns
from ...figures import Figures
from ...learner import Feed
from ...settings import Settings
from .gradients import Gradients
from .optimizing import Rates
from .patches import Patches
from .schedules import ManualSchedules, Schedules
from .steps import Steps
from .validation import Validation

OUT_OF_MEMORY = (torch.cuda.OutOfMemoryError, MemoryError)


class Fitting:
    """Is the Trainer's `train_dataloader`, and ties its loops to the feed."""

    def __init__(
        self, trainer: Any, validation: Validation, steps: Steps, feed: Feed, settings: Settings, patches: Patches
    ) -> None:
        self._trainer, self._validation, self._steps, self._feed = trainer, validation, steps, feed
        self._module, self._patches, self._accumulate = validation.module, patches, settings.accumulate
        self._loop, self._batches = trainer.fit_loop, trainer.fit_loop.epoch_loop.batch_progress
        self._rates = Rates(self._module, settings, patches)
        self._gradients = Gradients(trainer, self._module, steps, self._accumulate, patches)
        self._schedules: Schedules | None = None
        self._parts: deque[Columns] = deque()  # what is left of the step that is under way
        self._last = False  # that step ends its epoch
        self._index = 0  # of the next batch in its epoch
        self._figures: Figures | None = None  # of this epoch, once it has been validated

        epoch_loop = self._loop.epoch_loop
        patches.wrap(self._loop, "on_run_start", self._start)
        patches.wrap(self._loop, "on_advance_start", self._begin_epoch)
        patches.wrap(self._loop, "on_advance_end", self._end_epoch)
        patches.wrap(epoch_loop, "advance", self._run_batch)
        patches.wrap(epoch_loop.val_loop, "run", self._validate)
        patches.set(epoch_loop, "_num_ready_batches_reached", lambda: self._batches.is_last_batch)
        if self._accumulate > 1:
            patches.set(epoch_loop, "_accumulated_batches_reached", lambda: not self._parts)

    def __len__(self) -> int:
        return self._feed.batches_per_epoch

    def __iter__(self) -> Fitting:
        return self

    def __next__(self) -> Any:
        if not self._parts:
            if not self._feed.has_step():
                raise StopIteration
            step = self._feed.take()
            self._parts, self._last = deque(step.parts), step.last
            self._rates.factor = 1.0 if step.factor is None else step.factor
        columns = self._parts.popleft()
        self._gradients.rows, self._gradients.last = len(columns[0]), not self._parts
        self._loop._data_fetcher.length = 0 if self._last and not self._parts else sys.maxsize
        return self._steps.data(self._steps.batch(columns))

    def _start(self, start: Callable[[], None]) -> None:
        """Sets the Trainer's counts as a checkpoint would, just before `on_train_start`."""
        trainer, loop, (epochs, steps, _) = self._trainer, self._loop.epoch_loop, self._feed.counts()
        trainer.val_check_batch = float("inf")  # after an epoch's last batch, whichever that is
        _set(self._loop.epoch_progress.total, epochs)
        _set(self._loop.epoch_progress.current, epochs)
        _set(self._batches.total, steps * self._accumulate)
        self._rates.attach(trainer.optimizers)
        if self._module.automatic_optimization:
            _set(loop.automatic_optimization.optim_progress.optimizer.step.total, steps)
            self._schedules = Schedules(trainer, self._feed, self._accumulate, self._patches)
            self._schedules.catch_up()
        else:
            _set(loop.manual_optimization.optim_step_progress.total, steps * len(trainer.optimizers))
            ManualSchedules(trainer, self._feed, self._patches)
        start()

    def _begin_epoch(self, begin: Callable[[], None]) -> None:
        torch.manual_seed(self._feed.begin_epoch())
        self._index, self._figures = self._feed.counts()[2] * self._accumulate, None
        self._drop_step()
        begin()

    def _drop_step(self) -> None:
        self._parts.clear()
        self._gradients.forget()

    def _run_batch(self, run: Callable[[Any], None], fetcher: Any) -> None:
        """The job hears of a step after all of its hooks, which may still change the weights."""
        feed, fetcher.done = self._feed, False
        _set(self._batches.current, self._index)
        try:
            run(fetcher)
        except OUT_OF_MEMORY:
            if not feed.shrink():
                raise
            self._drop_step()
            self._batches.is_last_batch = False
            return
        self._index += 1
        if self._parts:
            return
        feed.stepped(self._gradients.loss)
        self._batches.is_last_batch = not feed.has_step()
        self._trainer.should_stop |= feed.stopped()
        if self._schedules:
            self._schedules.catch_up()

    def _validate(self, run: Callable[[], Any]) -> None:
        self._figures = Figures()
        with self._feed.validation(self._figures) as batches:
            self._validation.run(self._trainer, self._loop.epoch_loop.val_loop, run, batches, self._figures)

    def _end_epoch(self, end: Callable[[], None]) -> None:
        trainer, feed = self._trainer, self._feed
        if self._figures is None and feed.validates:  # the epoch had no last batch
            trainer.validating = True
            self._loop.epoch_loop.val_loop.run()
            trainer.training = True
        end()
        if not feed.stopped():
            feed.end_epoch(self._figures or Figures())
        trainer.should_stop |= feed.finished()


def _set(tracker: Any, count: int) -> None:
    """Lightning counts what is ready, started, processed and completed."""
    vars(tracker).update(dict.fromkeys(vars(tracker), count))
