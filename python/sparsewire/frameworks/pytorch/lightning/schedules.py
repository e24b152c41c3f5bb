"""Keeps a module's schedulers at the job's progress, when a worker is a retry or takes other steps than planned."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from torch.optim.lr_scheduler import ReduceLROnPlateau

from ...learner import Feed
from .patches import Patches


class Schedules:
    """Under automatic optimization, has the Trainer update its schedulers once for each planned step."""

    def __init__(self, trainer: Any, feed: Feed, accumulate: int, patches: Patches) -> None:
        self._trainer, self._feed, self._accumulate = trainer, feed, accumulate
        self._loop = trainer.fit_loop.epoch_loop
        self._update = self._loop.update_lr_schedulers
        self._done = 0  # the planned steps that the schedulers have been told of
        patches.set(self._loop, "update_lr_schedulers", self._when_due)

    def _when_due(self, interval: str, update_plateau_schedulers: bool) -> None:
        """The Trainer calls this. A plateau depends on figures and not on progress, so it keeps the Trainer's time."""
        if update_plateau_schedulers:
            self._update(interval, update_plateau_schedulers=True)
        elif interval == "step" and (self._accumulate == 1 or not self._loop._should_accumulate()):
            feed = self._feed
            ends = self._loop.batch_progress.is_last_batch and feed.counts()[0] + 1 == feed.epochs
            self._advance(min(feed.position() + 1, feed.epochs * feed.steps_per_epoch - (not ends)))

    def catch_up(self) -> None:
        if self._done < (position := self._feed.position()):
            with _before_any_step():
                self._advance(position)

    def _advance(self, position: int) -> None:
        """Shows the Trainer the counts of each planned step, from which it decides which schedulers are due."""
        if not self._trainer.lr_scheduler_configs:
            self._done = position
            return
        batches, epochs = self._loop.batch_progress, self._trainer.fit_loop.epoch_progress.current
        actual = epochs.completed, batches.current.ready, batches.is_last_batch
        while self._done < position:
            epochs.completed, step = divmod(self._done, self._feed.steps_per_epoch)
            batches.current.ready = min((step + 1) * self._accumulate, self._feed.batches_per_epoch)
            batches.is_last_batch = step + 1 == self._feed.steps_per_epoch
            for interval in ("step", "epoch") if batches.is_last_batch else ("step",):
                self._update(interval, update_plateau_schedulers=False)
            self._done += 1
        epochs.completed, batches.current.ready, batches.is_last_batch = actual


class ManualSchedules:
    """Under manual optimization the module steps its schedulers, and its first call shows how often it does."""

    def __init__(self, trainer: Any, feed: Feed, patches: Patches) -> None:
        self._trainer, self._feed = trainer, feed
        self._epochs, self._steps, _ = feed.counts()  # of earlier attempts
        self._caught_up: set[int] = set()
        for config in trainer.lr_scheduler_configs:
            if not isinstance(config.scheduler, ReduceLROnPlateau):
                patches.wrap(config.scheduler, "step", functools.partial(self._step, config.scheduler))

    def _step(self, scheduler: Any, step: Callable[..., None], *args: Any, **options: Any) -> None:
        calls = 1
        if id(scheduler) not in self._caught_up and not (args or options):
            self._caught_up.add(id(scheduler))
            by_epoch = self._trainer.is_last_batch or not self._trainer.fit_loop.epoch_loop.batch_progress.current.ready
            calls += self._epochs if by_epoch else self._steps // (self._feed.counts()[1] - self._steps + 1)
        for _ in range(calls):
            total = getattr(scheduler, "total_steps", None)  # OneCycleLR refuses a step beyond its last
            if total is None or scheduler.last_epoch + 1 < total:
                step(*args, **options)


@contextlib.contextmanager
def _before_any_step() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
        yield
