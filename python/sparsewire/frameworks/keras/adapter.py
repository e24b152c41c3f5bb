"""The adapter for a Keras 3 model."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from ...core.keyed.matrix import Matrix, is_long
from ...core.pieces import Piece
from ...core.tensors import LARGEST, Adapter, Flat, Kind, Start, Tensor, starts_of, whole
from . import constraints, optimizers
from .internals import layers_of, named_weights, refresh
from .sized_tables import VariableRows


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
        self._changed: set[int] = set()
        self._damping: float | None = None
        self._carries: dict[int, Flat] = {}
        self._lookups = {id(layer.embeddings): layer for layer in layers_of(model) if _is_table(layer)}
        tables = self._lookups.keys() & trainable
        self.tables = ",".join(str(place) for place, variable in enumerate(model.weights) if id(variable) in tables)

    def store_pieces(self, pieces: Sequence[Piece]) -> None:
        for piece in pieces:
            piece.view[...] = self._read(piece)

    def _matrix(self, place: int) -> Matrix:
        layer = self._lookups.get(id(variable := self._variables[place]))
        moves_any_row = variable.constraint is not None or optimizers.averaging(self._model)
        if layer is None or keras.backend.backend() != "tensorflow" or moves_any_row:
            return VariableRows(variable)
        from .looked_up_rows import LookedUpRows  # it imports TensorFlow

        return LookedUpRows(layer) if LookedUpRows.can_follow(layer) else VariableRows(variable)

    def _load(self, piece: Piece) -> None:
        own, view = self._part(piece), piece.view
        values = view if "float" in self._variables[piece.place].dtype else whole(view, own.dtype)
        same = own.astype(np.float32) == view
        self._write(piece, np.where(same, own, values), changed=not same.all())  # initial weights stay as they are

    def loaded(self, *, buffers: bool) -> None:
        if buffers:
            refresh(self._model)

    def _add(self, piece: Piece, share: float) -> None:
        own = self._read(piece)
        self._write(piece, own + (share * (piece.view - own) if share else piece.view), changed=True)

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

    def _part(self, piece: Piece) -> NDArray[Any]:
        variable = self._variables[piece.place]
        return np.asarray(variable.numpy() if piece.where is ... else keras.ops.convert_to_numpy(variable[piece.where]))

    def _read(self, piece: Piece) -> Any:
        values, carry = self._part(piece), self._carries.get(piece.place)
        return values if carry is None else values.astype(np.float32) + carry[piece.where]

    def _write(self, piece: Piece, values: Any, *, changed: bool) -> None:
        """A tensor that has changed gets its constraint once its last piece has been written."""
        variable = self._variables[piece.place]
        rounded = np.asarray(values).astype(variable.dtype)
        if piece.where is ...:
            variable.assign(rounded)
        elif keras.backend.backend() == "tensorflow":
            variable.value[piece.where].assign(rounded)
        else:
            (patched := np.array(variable.numpy()))[piece.where] = rounded
            variable.assign(patched)
        if self._is_weight(piece) and rounded.itemsize < 4:
            if piece.place not in self._carries:
                self._carries[piece.place] = np.zeros(variable.shape, np.float32)
            self._carries[piece.place][piece.where] = values - rounded.astype(np.float32)
        self._changed |= {piece.place} if changed else set()
        if piece.last and piece.place in self._changed:
            self._changed.remove(piece.place)
            constraints.enforce(variable)


def _is_table(layer: Any) -> bool:
    """A subclass may use all rows at once, as a tied output layer does."""
    if type(layer) is not keras.layers.Embedding or not layer.built or layer.lora_enabled or layer.quantization_mode:
        return False
    return bool(layer.embeddings.dtype == "float32" and is_long(layer.embeddings.shape))


def _digest(variable: Any) -> str:
    return hashlib.sha256(variable.numpy().tobytes()).hexdigest()
