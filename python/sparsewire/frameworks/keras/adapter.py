"""The adapter for a Keras 3 model."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from ...core.tables import TouchedRows, is_long
from ...core.tensors import LARGEST, Adapter, Flat, Kind, Start, Tensor, starts_of, whole
from . import constraints, optimizers
from .internals import layers_of, named_weights, refresh


class KerasAdapter(Adapter):
    """Tensors are named by their place in `model.weights`, because Keras numbers its own names across a process."""

    def __init__(self, model: Any) -> None:
        if not model.built or not model.weights:
            raise ValueError("the Keras model has no weights yet: start it with keras.Input, or run a batch through it")
        trainable = {id(variable) for variable in model.trainable_weights}
        # What a trainable layer declares as not trainable is state, such as BatchNorm's. The rest was frozen.
        state = {id(v) for layer in layers_of(model) if layer.trainable for v in layer._non_trainable_variables}
        self._named = named_weights(model)
        tensors, self._variables, starts = [], [], starts_of(model)
        for name, variable in self._named.items():
            kind: Kind = "weight" if id(variable) in trainable else "buffer" if id(variable) in state else "frozen"
            if kind == "buffer" and name not in starts and not (abs(self.read_buffer(name)) <= LARGEST).all():
                starts[name] = Start(self.read_buffer(name), _digest(variable))
            kind = "frozen" if name in starts else kind
            digest = starts[name].digest if name in starts else _digest(variable) if kind == "frozen" else ""
            tensors.append(Tensor(name, tuple(map(int, variable.shape)), kind, digest))
            if kind != "frozen":
                self._variables.append(variable)
        super().__init__(tensors, starts)
        self._model = model
        self.integers = [t.name for t in self._exchanged if self._named[t.name].dtype.endswith(("int32", "int64"))]
        norms = [layer for layer in layers_of(model) if isinstance(layer, keras.layers.BatchNormalization)]
        read = state - {id(variable) for layer in norms for variable in layer.weights}
        floats = {name for name, variable in self._named.items() if id(variable) in read and "float" in variable.dtype}
        self._shared = floats - starts.keys()
        self._weights = [tensor.kind == "weight" for tensor in self._exchanged]
        self._damping: float | None = None
        self._carries: dict[int, Flat] = {}
        self._lookups = {id(layer.embeddings): layer for layer in layers_of(model) if _is_table(layer)}
        tables = self._lookups.keys() & trainable
        self.tables = ",".join(str(place) for place, variable in enumerate(model.weights) if id(variable) in tables)

    def bind(self, flat: Flat) -> None:
        self._views = self._split(flat)

    def _store(self, places: Sequence[int]) -> None:
        for i in places:
            self._views[i][...] = self._read(i)

    def _follow(self, i: int, start: int) -> TouchedRows | None:
        layer = self._lookups.get(id(self._variables[i]))
        if layer is None or keras.backend.backend() != "tensorflow":
            return None
        if layer.embeddings.constraint is not None or optimizers.averaging(self._model):  # these move any row
            return None
        from .touched_rows import LookedUpRows  # it imports TensorFlow

        return LookedUpRows(layer, self._views[i], start) if LookedUpRows.can_follow(layer) else None

    def _load(self, places: Sequence[int]) -> None:
        for i in places:
            own, view = self._variables[i].numpy(), self._views[i]
            values = view if "float" in self._variables[i].dtype else whole(view, own.dtype)
            self._write(i, np.where(same := own.astype(np.float32) == view, own, values))
            if not same.all():  # initial weights are left as `model.fit` starts from them
                constraints.enforce(self._variables[i])

    def load(self, *, buffers: bool = True) -> None:
        super().load(buffers=buffers)
        if buffers:
            refresh(self._model)

    def _add(self, i: int, share: float) -> None:
        own, view = self._read(i), self._views[i]
        self._write(i, own + (share * (view - own) if share else view))
        constraints.enforce(self._variables[i])

    def damp(self, factor: float) -> None:
        if factor != self._damping:
            self._damping = factor
            for optimizer in optimizers.held_by(self._model):
                optimizers.damp(optimizer, factor)

    def undamp(self) -> None:
        if self._damping is not None:
            self.damp(1.0)

    def on_accelerator(self) -> bool:
        return any("GPU" in str(getattr(variable.value, "device", "")).upper() for variable in self._variables)

    def check_frozen(self, *, thorough: bool) -> None:
        self._trainable = {id(variable) for variable in self._model.trainable_weights} if self._frozen else set()
        super().check_frozen(thorough=thorough)

    def _thawed(self, tensor: Tensor, *, thorough: bool) -> bool:
        variable = self._named[tensor.name]
        return id(variable) in self._trainable or (thorough and _digest(variable) != tensor.digest)

    def read_buffer(self, name: str) -> NDArray[Any]:
        variable = self._named[name]
        return np.array(variable.numpy(), np.float64 if "float" in variable.dtype else None)

    def write_buffer(self, name: str, values: NDArray[Any]) -> None:
        self._named[name].assign(values.astype(self._named[name].dtype))

    def _read(self, i: int) -> Any:
        values = self._variables[i].numpy()
        return values.astype(np.float32) + self._carries[i] if i in self._carries else values

    def _write(self, i: int, values: Any) -> None:
        variable = self._variables[i]
        variable.assign(rounded := np.asarray(values).astype(variable.dtype))
        if self._weights[i] and rounded.itemsize < 4:
            self._carries[i] = values - rounded.astype(np.float32)


def _is_table(layer: Any) -> bool:
    """A subclass may use all rows at once, as a tied output layer does."""
    if type(layer) is not keras.layers.Embedding or not layer.built or layer.lora_enabled or layer.quantization_mode:
        return False
    return bool(layer.embeddings.dtype == "float32" and is_long(layer.embeddings.shape))


def _digest(variable: Any) -> str:
    return hashlib.sha256(variable.numpy().tobytes()).hexdigest()
