"""Applies a Keras model in a task."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .. import ids
from ..base import Columns, Evidence, Facts, Framework, Input
from ..decoding import DecodeFn
from ..learner import Learner
from ..meaning import Form
from ..settings import Settings
from ..signature import Signature
from . import building, compiling, devices, forms, init_from, losses, serving, statistics, vocabularies, weights
from .collate import Collator, embeddings, pair_inputs
from .learner import KerasLearner


class Keras(Framework):
    PACKAGES = ("keras", "tensorflow")
    READS = (".keras", ".h5", ".safetensors")
    EXPORTS = (".keras", ".onnx")

    build = staticmethod(building.build)
    start_from = staticmethod(init_from.start_from)
    write_weights = staticmethod(weights.write_for_executors)
    statistics, set_statistics = staticmethod(statistics.read), staticmethod(statistics.write)
    outline, digests = staticmethod(weights.outline), staticmethod(weights.digests)
    export = staticmethod(serving.export)
    log_to_mlflow = staticmethod(serving.log_to_mlflow)

    def __init__(self, settings: Settings, signature: Signature, threads: int | None, device: str) -> None:
        self._device = devices.claim(threads, device) if threads else "/CPU:0"
        with tf.device(self._device), building.fresh_names():
            self.model = self.build(settings.model_fn, signature.seed, to_train=not settings.unfitted)
        self._settings = settings
        self._predict = devices.compile_on(self._device, self._trace)
        self._train_forward = devices.compile_on(self._device, functools.partial(self._trace, training=True))
        # These are noted when the model is traced.
        self._returned: Any = None
        self._names: list[str] = []
        self._forms: dict[bool, Form | None] = {}
        self._masked = False  # the first output has a mask, which Keras applies to its loss
        self.follow(signature)

    def follow(self, signature: Signature) -> None:
        settings, self.signature = self._settings, signature
        in_order = bool(settings.inputs_in_order)
        self._collate = Collator(self.model, signature.sources, settings.decode_fn, in_order=in_order)

    def is_like(self, model: Any) -> bool:
        return weights.builds_alike(model)

    @staticmethod
    def check(settings: Settings, model: Any) -> None:
        for name, method in ("step_fn", "train_step"), ("eval_fn", "test_step"):
            if getattr(settings, name) is not None:
                raise ValueError(f"{name} is for PyTorch: override the Keras model's {method} instead")
        if settings.loss_fn is None and settings.task is None and not model.compiled:
            raise ValueError("loss_fn must be set, or model_fn must compile the model, or task must be set")
        inputs, columns = getattr(model, "inputs", None) or [], settings.features_col
        if isinstance(columns, list) and len(columns) == len(inputs) > 1 and settings.decode_fn is None:
            pair_inputs(model.input, columns, in_order=False)
        if settings.init_from is None:
            vocabularies.check(model)
        for loss in keras.tree.flatten(settings.loss_fn):
            try:
                keras.losses.get(loss if isinstance(loss, str) else None)
            except ValueError:
                raise ValueError(f"loss_fn must be a function or a Keras loss, got {loss!r}") from None
        for name in "learning_rate", "lr_schedule", "warmup":
            if getattr(settings, name) and compiling.has_schedule(settings, model):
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
    def own_metric(metric: Any, threshold: float | None, *, weighted: bool) -> Callable[..., Any] | None:
        if not isinstance(metric, keras.metrics.Metric):
            return None
        config = metric.get_config()
        unset = [name for name in ("threshold", "thresholds") if config.get(name, 0) in (None, 0.5)]
        if threshold is not None and unset and "num_thresholds" not in config:
            metric = type(metric).from_config(config | {unset[0]: float(threshold)})

        def value(label: NDArray[Any], score: NDArray[Any], weight: NDArray[Any] | None) -> Any:
            metric.reset_state()
            label, score = (values.reshape(len(values), -1).astype(np.float32) for values in (label, score))
            return metric(label, score, sample_weight=weight)

        return value

    def read_weights(self, path: Path) -> None:
        weights.read_on_executor(self.model, path)
        self._predict = devices.compile_on(self._device, self._trace)  # a graph holds the constants that it met

    def predict(self, columns: Columns) -> dict[str, NDArray[Any]]:
        found = self._predict(self._collate.inputs(columns))
        wanted = self._names if isinstance(self._settings.output_col, list) else self._names[:1]
        return {name: np.asarray(output).astype(np.float32) for name, output in zip(wanted, found, strict=False)}

    def run_predict_fn(self, columns: Columns) -> Any:
        assert self._settings.predict_fn is not None
        with tf.device(self._device):
            returned = self._settings.predict_fn(self.model, self._collate.inputs(columns))
        return tf.nest.map_structure(_as_array, returned)

    def _trace(self, x: Any, *, training: bool = False) -> list[Any]:
        returned = self.model(x, training=training)
        if isinstance(returned, Mapping):
            # Keras sorts a dict's keys. A list of columns follows the order in which they were written.
            lists = any(isinstance(names, list) for names in (self._settings.output_col, self._settings.label_col))
            found = {str(key): returned[key] for key in (returned if lists else sorted(returned))}
        else:
            flat = keras.tree.flatten(returned)
            names = getattr(self.model, "output_names", None) or map(str, range(len(flat)))
            found = dict(zip(names, flat, strict=True))
        outputs = [keras.tree.flatten(output)[0] for output in found.values()]
        self._forms[training] = forms.form(outputs[0])
        if not training:
            self._returned, self._names = type(returned), list(found)
            self._masked = getattr(outputs[0], "_keras_mask", None) is not None
        return outputs

    def batch_statistics(self, columns: Columns, names: Collection[str]) -> dict[str, NDArray[Any]]:
        statistics.keep_only_latest(self.model)
        self._train_forward(self._collate.inputs(columns))
        return {name: values for name, values in statistics.read(self.model).items() if name in names}

    def decoder(self) -> DecodeFn | None:
        decode_fn: DecodeFn | None = self._settings.decode_fn
        return decode_fn

    def learner(self, sample: Columns) -> Learner:
        if self.signature.meaning.width:  # labels are packed as the outputs are
            self.predict(sample)
        with tf.device(self._device):  # an optimizer and its metrics have variables too
            self._compile()
        return KerasLearner(self.model, self._collate, self._settings, self._device)

    def trace(self, features: Columns) -> ids.Trace | None:
        if not embeddings(self.model):
            return None
        self.follow(ids.with_tables(self.signature, features, self._collate.spy))
        return ids.Trace(self._collate.spy)

    def predict_by(self, model: Any, columns: Columns) -> NDArray[Any]:
        x = keras.tree.map_structure(keras.ops.convert_to_tensor, self._collate.inputs(columns))
        return np.asarray(keras.tree.flatten(model(x, training=False))[0]).astype(np.float32)

    def inputs(self, columns: Columns) -> list[Input]:
        return self._collate.describe(columns)

    def form(self, columns: Columns, *, training: bool) -> Form | None:
        (self._train_forward if training else self._predict)(self._collate.inputs(columns))
        return self._forms[training]

    def jolt(self, rng: np.random.Generator) -> None:
        for weight in [w for w in self.model.trainable_weights if len(w.shape) == 1] or self.model.trainable_weights:
            weight.assign_add(rng.normal(0, 2, weight.shape).astype(weight.dtype))

    def try_loss(self, batches: Sequence[Columns], facts: Facts | None) -> Evidence:
        signature, given = self.signature, self._settings.loss_fn or getattr(self.model, "loss", None)
        labels = [c for c, source in zip(batches[0], signature.sources, strict=True) if source.role == "label"]
        found, loss = Evidence(), losses.of_output(given, signature.output)
        if loss is not None and facts and signature.meaning.width:
            names, output = [s.name for s in signature.of("label")], self.predict(batches[0])[signature.output]
            label = labels[names.index(signature.output) if signature.output in names else 0]
            side_by_side = len(labels) > 1 and len(self._names) == 1
            found = losses.evidence(loss, signature, output, output if side_by_side else label, facts)
        padded = any(source.padding for source in signature.of("label") or signature.sources[:1])
        # Under a mask, any label will do for padding.
        return (
            dataclasses.replace(found, ignored_label=0)
            if self._masked and padded and found.ignored_label is None
            else found
        )

    def _compile(self) -> None:
        settings, model = self._settings, self.model
        loss = settings.loss_fn
        if loss is None and settings.task is not None and getattr(model, "loss", None) is None:
            loss = losses.task_loss(self.signature)
        if len(self._names) > 1 and (loss is not settings.loss_fn or isinstance(settings.label_col, list)):
            loss = self._collate.pair_labels(self._returned, self._names, loss, getattr(model, "loss", None))
        compiling.compile_for_fit(model, settings, loss, self._names)


def _as_array(value: Any) -> Any:
    if not tf.is_tensor(value):
        return value
    if value.dtype == tf.string:
        return np.vectorize(bytes.decode, [object])(value.numpy())
    return (tf.cast(value, tf.float32) if value.dtype in (tf.bfloat16, tf.float16) else value).numpy()
