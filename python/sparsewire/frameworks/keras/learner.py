"""Trains and validates a Keras model as `model.fit` does."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..base import Columns
from ..figures import Figures
from ..learner import Feed, Learner
from ..settings import Settings
from . import optimizers
from .collate import Collator
from .steps import TrainingStep
from .terms import Terms
from .validation import Validation


class KerasLearner(Learner):
    """Runs the model's own `train_step` and `test_step`, so a subclass may override them."""

    OUT_OF_MEMORY = (tf.errors.ResourceExhaustedError, MemoryError)

    def __init__(self, model: Any, collate: Collator, settings: Settings, device: str) -> None:
        self._model, self._collate, self._settings = model, collate, settings
        terms = Terms(model)
        self._step = TrainingStep(model, terms, device, bfloat16=settings.precision == "bf16")
        self._validation = Validation(model, terms, device)
        self._sample: Any = None  # the latest batch

    def begin(self, steps: int) -> None:
        settings, self._optimizers = self._settings, optimizers.held_by(self._model)
        self._rates = [float(optimizer.learning_rate) for optimizer in self._optimizers]
        if (rate := settings.learning_rate) is not None:
            highest = max(self._rates)
            self._rates = [rate * (own / highest if highest else 1) for own in self._rates]
            self._scale_rates(1)
        if settings.clip_grad_norm is not None:
            for inner in map(optimizers.inner, self._optimizers):
                inner.clipnorm, inner.clipvalue, inner.global_clipnorm = None, None, settings.clip_grad_norm

    def _scale_rates(self, factor: float) -> None:
        for optimizer, rate in zip(self._optimizers, self._rates, strict=True):
            optimizer.learning_rate = rate * factor

    def train(self, feed: Feed) -> None:
        self._feed, self._inherited = feed, feed.counts()[1]
        for optimizer in self._optimizers:
            optimizers.advance_schedule(optimizer, self._inherited)
        super().train(feed)
        self._take_averages()

    def end_epoch(self, validation: Mapping[str, float]) -> None:
        """A last push has only a share in the centre, so the push before it leads towards the averages too."""
        if self._feed.counts()[0] + 1 >= self._feed.epochs:
            self._take_averages()

    def _take_averages(self) -> None:
        if self._feed.counts()[1] > self._inherited and optimizers.averaging(self._model):
            with self._feed.validation(Figures()):  # ends the exchange, whose correction is not meant for them
                pass
            optimizers.take_averages(self._model)

    def begin_epoch(self, epoch: int, seed: int) -> None:
        rng = np.random.default_rng(seed)
        for variable in self._model.variables:
            if variable.name == "seed_generator_state":
                variable.assign([int(rng.integers(1 << 31)), 0])

    def step(self, parts: Sequence[Columns], progress: float, factor: float | None) -> Any:
        if factor is not None:
            self._scale_rates(factor)
        batches = list(map(self._collate, parts))
        self._sample = batches[0]
        return self._step(batches, [len(part[0]) for part in parts])

    def validate(self, batches: Iterable[Columns], figures: Figures) -> None:
        self._validation.run(((self._collate(columns), len(columns[0])) for columns in batches), figures)

    def conclude(self, figures: Figures) -> dict[str, float]:
        return self._validation.conclude(figures, self._sample)
