"""The training step and the evaluation step of a Keras model."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..base import DEFAULT_RATE, Columns, Evidence, Settings, accepts
from ..figures import Figures
from ..learner import Learner
from . import devices, losses
from .adapter import layers_of
from .collate import Collator


def make_optimizer(settings: Settings, model: Any) -> Any:
    """The user's, or else the compiled model's, or else AdamW."""
    if (make := settings["optimizer_fn"]) is None:
        return getattr(model, "optimizer", None) or keras.optimizers.AdamW(DEFAULT_RATE)
    optimizer = make(model.trainable_weights) if accepts(make, 1) and not isinstance(make, type) else make()
    if not isinstance(optimizer, keras.optimizers.Optimizer):
        raise ValueError(f"optimizer_fn must return a Keras optimizer, got {type(optimizer).__name__}")
    return optimizer


def compute_in_bfloat16(model: Any) -> None:
    """Sets the layers that have weights to train. The others stay exact, and so do the ids that pass through them."""
    for layer in layers_of(model):
        if layer.trainable_weights and not isinstance(layer, keras.Model) and layer.dtype_policy.name == "float32":
            layer.dtype_policy = "mixed_bfloat16"


class KerasLearner(Learner):
    """Runs the model's own `train_step` and `test_step`, so a subclass may override them."""

    OUT_OF_MEMORY = (tf.errors.ResourceExhaustedError, MemoryError)

    def __init__(self, model: Any, collate: Collator, settings: Settings, first_output: str, device: str) -> None:
        self._model, self._collate, self._settings, self._first_output = model, collate, settings, first_output
        self._train, self._test = (self._compile(step, device) for step in (model.train_step, model.test_step))
        self._own_test = type(model).test_step is not keras.Model.test_step

    def _compile(self, step: Callable[[Any], Any], device: str) -> Any:
        def figures_of_one_batch(data: Any) -> Any:
            self._model.reset_metrics()
            return step(data)

        return devices.compile_on(device, figures_of_one_batch)

    def begin(self, steps: int) -> None:
        settings = self._settings
        # A model with a step of its own, such as a GAN, may hold several.
        held = [value for value in vars(self._model).values() if isinstance(value, keras.optimizers.Optimizer)]
        self._optimizers = list({id(o): o for o in held}.values())
        self._rates = [float(optimizer.learning_rate) for optimizer in self._optimizers]
        if (rate := settings["learning_rate"]) is not None:
            highest = max(self._rates)
            self._rates = [rate * (own / highest if highest else 1) for own in self._rates]
            self._scale_rates(1)
        for optimizer in self._optimizers:
            inner = getattr(optimizer, "inner_optimizer", optimizer)
            if settings["clip_grad_norm"] is not None:
                inner.clipnorm, inner.clipvalue, inner.global_clipnorm = None, None, settings["clip_grad_norm"]
            if settings["accumulate"] > 1:
                inner.gradient_accumulation_steps = settings["accumulate"]

    def _scale_rates(self, factor: float) -> None:
        for optimizer, rate in zip(self._optimizers, self._rates, strict=True):
            optimizer.learning_rate = rate * factor

    def begin_epoch(self, epoch: int, seed: int) -> None:
        rng = np.random.default_rng(seed)
        for variable in self._model.variables:
            if variable.name == "seed_generator_state":
                variable.assign([int(rng.integers(1 << 31)), 0])

    def step(self, parts: Sequence[Columns], progress: float, factor: float | None) -> Any:
        if factor is not None:
            self._scale_rates(factor)
        # The optimizer counts on as many parts in every step, which the last rows of a pass may be too few for.
        every = itertools.islice(itertools.cycle(parts), self._settings["accumulate"])
        found = [self._train(self._collate(part)).get("loss") for part in every]
        return found[0] if len(found) == 1 or found[0] is None else sum(found) / len(found)

    def validate(self, batches: Iterable[Columns], figures: Figures) -> None:
        for columns in batches:
            for name, mean in self._score(columns).items():
                figures.add_mean(name, mean, len(columns[0]))

    def _score(self, columns: Columns) -> dict[str, float]:
        """Compiled metrics are left out, because a mean over batches is wrong for many of them."""
        figures = self._test(self._collate(columns))
        compiled = self._model._compile_metrics
        skipped = set(compiled.result() if compiled is not None and compiled.built else ())
        names = [name for name in figures if name not in skipped] if self._own_test else ["loss"]
        if "loss" not in figures:
            raise ValueError(f'test_step must return a dict with "loss" in it, got {sorted(figures)}')
        return {name: float(figures[name]) for name in names}

    def evidence(self) -> Evidence:
        return losses.evidence(self._model.loss, self._first_output)
