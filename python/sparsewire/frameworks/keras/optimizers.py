"""The optimizers of a Keras model."""

from __future__ import annotations

from typing import Any

import keras

_DAMPING = "_sparsewire_damping"


def held_by(model: Any) -> list[Any]:
    """A model with a step of its own, such as a GAN, may hold several."""
    held = [value for value in vars(model).values() if isinstance(value, keras.optimizers.Optimizer)]
    return list({id(optimizer): optimizer for optimizer in held}.values())


def inner(optimizer: Any) -> Any:
    """Looks through a LossScaleOptimizer."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def averaging(model: Any) -> list[Any]:
    """Returns those that keep a moving average of the weights."""
    return [optimizer for optimizer in map(inner, held_by(model)) if optimizer.use_ema]


def take_averages(model: Any) -> None:
    """Ends as `model.fit` does. Call only after a step, which gives the averages their first values."""
    if (optimizer := inner(getattr(model, "optimizer", None))) in averaging(model) and optimizer.built:
        optimizer.finalize_variable_values(optimizer._trainable_variables)


def advance_schedule(optimizer: Any, steps: int) -> None:
    """Adds steps to those that its schedule sees. Its own count stays, as Adam's moments and averages start anew."""
    optimizer = inner(optimizer)
    if steps > 0 and isinstance(schedule := optimizer._learning_rate, keras.optimizers.schedules.LearningRateSchedule):
        vars(optimizer)["_get_current_learning_rate"] = lambda: schedule(optimizer._iterations + steps)


def damp(optimizer: Any, factor: float) -> None:
    """Multiplies the rate of its updates. The first call must come before a training step is traced."""
    own = vars(optimizer := inner(optimizer))  # past Keras's tracking, so that nothing of this is saved
    if _DAMPING not in own:
        own[_DAMPING] = damping = keras.Variable(1.0, trainable=False, autocast=False, name="damping")
        update = optimizer.update_step
        own["update_step"] = lambda gradient, weight, rate: update(
            gradient, weight, rate * keras.ops.cast(damping, "float32")
        )
    own[_DAMPING].assign(factor)
