"""The loss for a task, and what a Keras loss shows of the model's first output."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.losses.losses import LossFunctionWrapper

from .. import loss_probe
from ..base import Evidence, Facts
from ..meaning import Form, Task
from ..signature import Signature
from . import forms

#: By the name of the function that computes each.
_STOCK: dict[str, Task] = {
    **dict.fromkeys(["binary_crossentropy", "binary_focal_crossentropy"], "binary"),
    **dict.fromkeys(["categorical_crossentropy", "sparse_categorical_crossentropy"], "multiclass"),
    **dict.fromkeys(["categorical_focal_crossentropy", "categorical_hinge"], "multiclass"),
    **dict.fromkeys(["mean_squared_error", "mean_absolute_error", "huber", "log_cosh", "poisson"], "regression"),
    **dict.fromkeys(["mean_absolute_percentage_error", "mean_squared_logarithmic_error"], "regression"),
}


def task_loss(signature: Signature) -> Any:
    """It does not repeat a sigmoid or a softmax that the model ends in."""
    meaning = signature.meaning
    if meaning.task == "regression" and not meaning.exponent:
        return keras.losses.MeanSquaredError()
    if meaning.task == "regression":
        return lambda label, output: keras.losses.mean_squared_error(label, keras.ops.exp(output))

    def crossentropy(label: Any, output: Any) -> Any:
        # Keras does not tell a loss the mode, but the graph that is being traced shows it.
        differs = signature.training_form != meaning.form and tf.is_symbolic_tensor(output)
        form = signature.training_form if differs and forms.form(output) == signature.training_form else meaning.form
        if meaning.task == "multilabel" or meaning.width == 1:
            output = keras.ops.exp(output) if form == "logarithms" else output
            return keras.losses.binary_crossentropy(label, output, from_logits=form == "logits")
        one_hot = len(label.shape) > 1 and label.shape[-1] == meaning.width
        loss = keras.losses.categorical_crossentropy if one_hot else keras.losses.sparse_categorical_crossentropy
        return loss(label, output, from_logits=form != "probabilities")

    return crossentropy


def of_output(loss: Any, output: str) -> Any:
    """`loss` is as `compile` takes it, and `output` is the name of the first output."""
    if isinstance(loss, Mapping):
        loss = loss.get(output)
    elif isinstance(loss, (list, tuple)):
        loss = loss[0]
    return keras.losses.get(loss) if isinstance(loss, str) else loss


def evidence(loss: Any, signature: Signature, output: Any, label: Any, facts: Facts) -> Evidence:
    """One of Keras's own losses says what it takes. Any other is asked, with a batch's `output` and `label`."""
    function, options = getattr(loss, "fn", getattr(loss, "func", loss)), getattr(loss, "keywords", {})
    task = (
        _STOCK.get(getattr(function, "__name__", ""))
        if getattr(function, "__module__", "").startswith("keras.")
        else None
    )
    if task in ("binary", "multiclass") and "hinge" not in function.__name__:
        task = "multilabel" if task == "binary" and signature.meaning.width > 1 else task
        form: Form = "logits" if getattr(loss, "from_logits", options.get("from_logits")) else "probabilities"
        return Evidence(task, form, ignored_label=getattr(loss, "ignore_class", options.get("ignore_class")))
    if task is not None:
        return Evidence(task)
    wrapped = loss if isinstance(loss, keras.losses.Loss) else LossFunctionWrapper(loss)

    def ask(made_up: Any, truth: Any) -> float:
        return float(np.mean(wrapped(truth.astype(np.float32), made_up.astype(np.float32))))

    return loss_probe.ask(ask, output.shape, label.shape, facts, signature.training_form)
