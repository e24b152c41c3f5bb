"""Applies a Keras model in a task."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from ..base import Columns, Framework, Input, Settings, Source
from ..learner import Learner
from ..meaning import Form, Meaning
from . import building, compiling, devices, losses, serving, starting, vocabularies, weights
from .collate import IN_ORDER, Collator, embeddings, pair_inputs
from .learner import KerasLearner

#: TensorFlow's operations that leave the values of their first input as they are, or nearly.
_NEUTRAL = ("Identity", "Reshape", "Squeeze", "ExpandDims", "StridedSlice", "Cast", "Transpose", "Mean")


class Keras(Framework):
    PACKAGES = ("keras", "tensorflow")
    READS = (".keras", ".h5", ".safetensors")
    EXPORTS = (".keras", ".onnx")

    build = staticmethod(building.build)
    builds_alike = staticmethod(weights.builds_alike)
    start_from = staticmethod(starting.start_from)
    write_weights = staticmethod(weights.write_for_executors)
    export = staticmethod(serving.export)
    log_to_mlflow = staticmethod(serving.log_to_mlflow)

    def __init__(self, settings: Settings, sources: Sequence[Source], threads: int, device: str) -> None:
        self._device = devices.claim(threads, device)
        with tf.device(self._device), building.fresh_names():
            self._settings, self.model = settings, self.build(settings["model_fn"], settings["seed"])
        self._collate = Collator(self.model, sources, settings["decode_fn"], in_order=settings.get(IN_ORDER, False))
        self._predict = devices.compile_on(self._device, self._trace)
        # These are noted when the model is first traced.
        self._returned: Any = None
        self._names: list[str] = []
        self._form: Form = "logits"

    @staticmethod
    def check(settings: Settings, model: Any) -> None:
        for name, method in ("step_fn", "train_step"), ("eval_fn", "test_step"):
            if settings[name] is not None:
                raise ValueError(f"{name} is for PyTorch: override the Keras model's {method} instead")
        if settings["loss_fn"] is None and settings["task"] is None and not model.compiled:
            raise ValueError("loss_fn must be set, or model_fn must compile the model, or task must be set")
        inputs, columns = getattr(model, "inputs", None) or [], settings["features_col"]
        if isinstance(columns, list) and len(columns) == len(inputs) > 1 and settings["decode_fn"] is None:
            pair_inputs(model.input, columns, in_order=False)
        if settings["init_from"] is None:
            vocabularies.check(model)
        for loss in keras.tree.flatten(settings["loss_fn"]):
            try:
                keras.losses.get(loss if isinstance(loss, str) else None)
            except ValueError:
                raise ValueError(f"loss_fn must be a function or a Keras loss, got {loss!r}") from None
        for name in "learning_rate", "lr_schedule", "warmup":
            if settings[name] and compiling.has_schedule(settings, model):
                raise ValueError(f"{name} needs an optimizer whose own rate is a number, not a schedule")

    @staticmethod
    def takes_text(model: Any) -> bool:
        inputs = getattr(model, "inputs", None)
        return not inputs or any(given.dtype == "string" for given in inputs)

    @staticmethod
    def takes_sequences(model: Any) -> bool:
        inputs = getattr(model, "inputs", None) or []
        return bool(embeddings(model)) or any(None in given.shape[1:] for given in inputs)

    @staticmethod
    def has_own_figures(settings: Settings, model: Any) -> bool:
        return compiling.has_own_figures(model)

    @staticmethod
    def apply_metric(metric: Any, label: NDArray[Any], score: NDArray[Any], weight: NDArray[Any] | None) -> Any:
        if not isinstance(metric, keras.metrics.Metric):
            return None
        metric.reset_state()
        label, score = (values.reshape(len(values), -1).astype(np.float32) for values in (label, score))
        return metric(label, score, sample_weight=weight)

    def read_weights(self, path: Path) -> None:
        weights.read_on_executor(self.model, path)

    def inputs(self, columns: Columns) -> list[Input]:
        return self._collate.describe(columns)

    def blurred(self) -> set[str]:
        return self._collate.tables.blurred if self._collate.tables else set()

    def predict(self, columns: Columns) -> dict[str, NDArray[Any]]:
        found = self._predict(self._collate.inputs(columns))
        wanted = self._names if isinstance(self._settings["output_col"], list) else self._names[:1]
        return {name: np.asarray(output).astype(np.float32) for name, output in zip(wanted, found, strict=False)}

    def _trace(self, x: Any) -> list[Any]:
        returned = self.model(x, training=False)
        if isinstance(returned, Mapping):
            # Keras sorts a dict's keys. A list of columns follows the order in which they were written.
            lists = any(isinstance(self._settings.get(name), list) for name in ("output_col", "label_col"))
            found = {str(key): returned[key] for key in (returned if lists else sorted(returned))}
        else:
            flat = keras.tree.flatten(returned)
            names = getattr(self.model, "output_names", None) or map(str, range(len(flat)))
            found = dict(zip(names, flat, strict=True))
        outputs = [keras.tree.flatten(output)[0] for output in found.values()]
        self._returned, self._names, self._form = type(returned), list(found), _form(outputs[0])
        return outputs

    def _last_layer(self, columns: Columns) -> Form:
        self.predict(columns)
        return self._form

    def learner(self, meaning: Meaning, whole_labels: Sequence[bool]) -> Learner:
        with tf.device(self._device):  # an optimizer and its metrics have variables too
            self._compile(meaning)
        return KerasLearner(self.model, self._collate, self._settings, next(iter(self._names), ""), self._device)

    def _compile(self, meaning: Meaning) -> None:
        settings, model = self._settings, self.model
        loss = settings["loss_fn"]
        if loss is None and meaning.task is not None and getattr(model, "loss", None) is None:
            loss = losses.task_loss(meaning)
        if len(self._names) > 1 and (loss is not settings["loss_fn"] or isinstance(settings["label_col"], list)):
            loss = self._collate.pair_labels(self._returned, self._names, loss, getattr(model, "loss", None))
        compiling.compile_for_fit(model, settings, loss, self._names)


def _form(output: Any) -> Form:
    operation = output.op
    if operation.type in ("Sigmoid", "Softmax"):
        return "probabilities"
    if operation.type == "LogSoftmax" or "LogSigmoid" in operation.name:
        return "logarithms"
    if operation.type == "ConcatV2":
        forms = {_form(part) for part in operation.inputs[:-1]}
        return forms.pop() if len(forms) == 1 else "logits"
    if operation.type == "Log":
        return "logarithms" if _form(operation.inputs[0]) == "probabilities" else "logits"
    return _form(operation.inputs[0]) if operation.type in _NEUTRAL else "logits"
