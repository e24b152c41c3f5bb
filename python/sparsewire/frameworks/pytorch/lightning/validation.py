"""Runs a Trainer's validation loop on some batches, and turns what the module logs into figures."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from ...base import Columns, accepts
from ...figures import Figures
from ..learner import evaluate
from ..terms import Terms, record
from .metric_objects import MetricObjects
from .patches import Patches
from .steps import Steps, loss_in
from .trainer import defines

_LOSS_NAMES = ("val_loss", "validation_loss", "valid_loss", "val/loss")
_JOINS: dict[str, Any] = {"sum": "sum", "max": "max", "min": "min"}


class Validation:
    """Is the Trainer's `val_dataloader`."""

    def __init__(self, module: Any, steps: Steps, eval_fn: Any = None) -> None:
        self.module, self._steps, self._eval_fn = module, steps, eval_fn
        self._objects = MetricObjects(module)
        self._batches: Iterable[Columns] = ()
        self._figures = Figures()
        self._waiting: deque[int] = deque()  # the rows of each batch that the Trainer has fetched ahead
        self._rows = self._all_rows = 0  # of the batch that is under way, and of all so far
        self._terms: Terms | None = None  # during a step
        self._returned: list[tuple[float, float, int]] = []  # the terms of the losses that the steps returned
        self._loss_name: str | None = None

    def attach(self, patches: Patches) -> None:
        """A Trainer validates only a module that has a `validation_step`."""
        if not defines(self.module, "validation_step"):
            patches.set(self.module, "validation_step", self.by_training_step)

    def by_training_step(self, batch: Any, batch_idx: int) -> Any:
        if not self.module.automatic_optimization:
            raise ValueError("validation needs a validation_step in the LightningModule, or eval_fn")
        with Patches() as patches:
            patches.set(self.module, "log", _ignore)  # its names are those of training's figures
            step = self.module.training_step
            return step(batch, batch_idx) if accepts(step, 2) else step(batch)

    def __iter__(self) -> Iterator[Any]:
        for columns in self._batches:
            self._waiting.append(len(columns[0]))
            yield self._steps.data(self._steps.batch(columns))

    def run(
        self, trainer: Any, loop: Any, run: Callable[[], Any], batches: Iterable[Columns], figures: Figures
    ) -> None:
        """`run` runs the Trainer's `loop`."""
        self._batches, self._figures, self._all_rows, self._returned = batches, figures, 0, []
        self._waiting.clear()
        if self._eval_fn is not None:
            self.by_eval_fn(batches, figures)
        else:
            with Patches() as patches:
                patches.wrap(loop, "_evaluation_step", self._run_batch)
                patches.wrap(trainer.strategy, "validation_step", self._step)
                patches.wrap(loop._results, "log", self._log)
                self._objects.observe(patches, lambda: self._rows > 0)
                run()
            self._objects.add_state(figures)
            self._add_returned_loss()
        # For a plateau or a callback to monitor.
        numbers = {name: torch.tensor(value) for name, value in figures.numbers().items()}
        trainer.callback_metrics.update({k: v for k, v in numbers.items() if self._eval_fn or k == "loss"})

    def conclude(self, figures: Figures) -> dict[str, float]:
        values = figures.numbers() | self._objects.values(figures)
        return values | ({"loss": values[self._loss_name]} if self._loss_name in self._objects.logged else {})

    @torch.no_grad()
    def by_eval_fn(self, batches: Iterable[Columns], figures: Figures) -> None:
        """`eval_fn` replaces the module's validation with all its hooks, which expect its own step to have run."""
        with Patches() as patches:
            for part in self.module.modules():
                patches.callback(setattr, part, "training", part.training)
            patches.set(self.module, "log", _ignore)
            self.module.eval()
            for columns in batches:
                batch = self._steps.batch(columns)
                for name, terms in evaluate(self._eval_fn, self.module, batch, self._steps.watch).items():
                    record(figures, name, terms, batch.size)

    def _run_batch(self, run: Callable[..., None], *args: Any) -> None:
        self._rows = self._waiting.popleft()
        self._all_rows += self._rows
        try:
            run(*args)
        finally:
            self._rows = 0

    def _step(self, step: Callable[..., Any], *args: Any) -> Any:
        self._terms = terms = Terms()
        try:
            with self._steps.watching("validation", terms):
                result = step(*args)
        finally:
            self._terms = None
        loss = loss_in(result)
        if isinstance(loss, float) or (isinstance(loss, torch.Tensor) and loss.numel() == 1):
            self._returned += _means(terms, loss, self._rows)
        return result

    def _log(self, log: Callable[..., None], hook: str, name: str, value: Any, **options: Any) -> None:
        """Gets each call of `self.log` in the form that Lightning has given it."""
        if name in _LOSS_NAMES:
            self._loss_name = self._loss_name or name
        names = [name, "loss"] if name == self._loss_name else [] if name == "loss" else [name]
        if not isinstance(value, torch.Tensor):
            self._objects.note(name, value, functools.partial(self._add_over_all_rows, names))
        elif join := _JOINS.get(getattr(options["reduce_fx"], "__name__", options["reduce_fx"]).lower()):
            for each in names:
                self._figures.add(each, float(value), join)
        else:
            means = self._logged_means(name, value, options["batch_size"])
            for each in names:
                for mean in means:
                    self._figures.add_mean(each, *mean)
            if not all(count for _, count, _ in means):  # its NaN would spoil the mean that a plateau monitors
                value = value.new_tensor(sum(mean for mean, count, _ in means if count))
                options["batch_size"] = options["batch_size"] if any(count for _, count, _ in means) else 0
        log(hook, name, value, **options)

    def _logged_means(self, name: str, value: torch.Tensor, batch_size: Any) -> list[tuple[float, float, int]]:
        if not self._rows:  # from a hook at the start or the end, so it is about all rows
            return [(float(value), self._all_rows or 1, 0)]
        if name == self._loss_name and self._terms is not None:
            means = _means(self._terms, value, self._rows)
            if batch_size in (None, self._rows):  # any other is a count that the module knows better
                return means
        return [(float(value), float(self._rows if batch_size is None else batch_size), 0)]

    def _add_over_all_rows(self, names: list[str], value: float) -> None:
        for name in names:
            self._figures.add_mean(name, value, self._all_rows)

    def _add_returned_loss(self) -> None:
        if self._loss_name is None and self._all_rows:
            if not self._returned:
                raise ValueError('validation_step must return the loss, or log it as "val_loss"')
            for mean in self._returned:
                self._figures.add_mean("loss", *mean)


def _means(terms: Terms, value: Any, rows: int) -> list[tuple[float, float, int]]:
    """Returns each term's mean, what it is a mean over, and its place."""
    return [
        (float(term.value), rows if term.summed else term.over(rows), place)
        for place, term in enumerate(terms.of(value))
    ]


def _ignore(*_: Any, **__: Any) -> None:
    """Stands in for `self.log`."""
