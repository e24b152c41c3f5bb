"""Compiles a Keras model for a fit. A setting replaces its own part of what `model_fn` compiled, and no other."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import keras

from ..base import DEFAULT_RATE, accepts, parameters
from ..settings import Settings
from . import optimizers
from .internals import layers_of


def make_optimizer(settings: Settings, model: Any) -> Any:
    """The user's, or else the compiled model's, or else AdamW."""
    if (make := settings.optimizer_fn) is None:
        return getattr(model, "optimizer", None) or keras.optimizers.AdamW(DEFAULT_RATE)
    optimizer = make(model.trainable_weights) if accepts(make, 1) and not isinstance(make, type) else make()
    if not isinstance(optimizer, keras.optimizers.Optimizer):
        raise ValueError(f"optimizer_fn must return a Keras optimizer, got {type(optimizer).__name__}")
    return optimizer


def has_schedule(settings: Settings, model: Any) -> bool:
    return not isinstance(optimizers.inner(make_optimizer(settings, model))._learning_rate, keras.Variable)


def compile_for_fit(model: Any, settings: Settings, loss: Any, outputs: Sequence[str]) -> None:
    """A `loss` of None keeps the model's own. `outputs` are the names of the model's."""
    if loss is None and settings.optimizer_fn is None:
        return
    optimizer = make_optimizer(settings, model)
    if _scales_loss(model) and not isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    if loss is not None:
        kept = _kept_arguments(model)
        if isinstance(weights := kept.get("loss_weights"), Mapping) and isinstance(loss, (list, tuple)):
            # Keras would pair them with the losses in the alphabet's order.
            kept["loss_weights"] = type(loss)(weights.get(name, 1.0) for name in outputs)
        model.compile(optimizer, loss, **kept)
    model.optimizer = optimizer


def _scales_loss(model: Any) -> bool:
    """Gradients underflow in float16, unless the loss is scaled up. A compiled model has made that choice."""
    if model.compiled:
        return isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer)
    half = any(layer.compute_dtype == "float16" for layer in layers_of(model))
    return model.dtype_policy.name == "mixed_float16" or (half and type(model).train_step is keras.Model.train_step)


def _kept_arguments(model: Any) -> dict[str, Any]:
    """Returns what else `compile` was given, as far as a subclass's own `compile` takes it."""
    given, taken = model._compile_config.config if model.compiled else {}, parameters(model.compile)
    takes_any = any(parameter.kind is inspect.Parameter.VAR_KEYWORD for parameter in taken.values())
    return {k: v for k, v in given.items() if k not in ("optimizer", "loss") and (takes_any or k in taken)}


def has_own_figures(model: Any) -> bool:
    compiled = getattr(model, "_compile_metrics", None) is not None
    tracked = any(layer._metrics for layer in layers_of(model))
    several = len(getattr(model, "outputs", None) or ()) > 1  # each has a loss
    return compiled or tracked or several or type(model).test_step is not keras.Model.test_step
