"""Turns rows into what a Keras model's `train_step` takes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ...core.errors import DataError
from .. import decoding, ids
from ..base import Columns, Input, Source, match
from ..sparse import SparseRows, side_by_side
from .internals import layers_of


class Collator:
    """A model that starts with `keras.Input` gets each column in that input's shape and type."""

    def __init__(
        self, model: Any, sources: Sequence[Source], decode_fn: Callable[..., Any] | None, *, in_order: bool = False
    ) -> None:
        self._roles, self._decode_fn = [source.role for source in sources], decode_fn
        self._makes_labels = any(source.made for source in sources)
        self._inputs = getattr(model, "inputs", None)
        self._structure = model.input if self._inputs and len(self._inputs) > 1 else None
        self._names = [source.name for source in sources if source.role == "feature"]
        #: For each of several inputs, in the order of `model.inputs`, the place of its column.
        self._places = (
            [] if self._structure is None or decode_fn else pair_inputs(self._structure, self._names, in_order)
        )
        self._model, self._embeddings = model, embeddings(model)
        self._padded = any(source.padding for source in sources)
        self._check_ids = ids.Checker([source for source in sources if source.role == "feature"], self.spy)
        self._labels = [source.name for source in sources if source.role == "label"]
        self._pack_labels: Callable[[list[Any]], Any] = _joined

    def __call__(self, columns: Columns) -> tuple[Any, ...]:
        """Returns the input, the label and perhaps the weights. Without a label column the input is the label."""
        labels, weights = self._of("label", columns), self._of("weight", columns)
        if self._makes_labels and self._decode_fn:
            decoded, made = decoding.decode_labelled(self._decode_fn, self._of("feature", columns), labels[0])
            x, labels = self._decode(decoded), [np.asarray(made)]
        else:
            x = self.inputs(columns)
        labels, weights = ([ids.filled(c).astype(np.float32) for c in given] for given in (labels, weights))
        return x, self._pack_labels(labels or keras.tree.flatten(x)[:1]), *weights

    def inputs(self, columns: Columns) -> Any:
        features = self._of("feature", columns)
        if self._decode_fn:
            return self._decode(decoding.decode(self._decode_fn, features))
        self._check_ids(features := list(map(ids.filled, features)))
        return self._input(features)

    def spy(self, features: Sequence[Any]) -> tuple[list[ids.Lookup], bool]:
        lookups = []

        def look_up_row_0(layer: Any, inputs: Any) -> Any:
            name = table_name(self._model, layer._embeddings)
            lookups.append(ids.Lookup(np.asarray(inputs), name, layer.input_dim, 0 if layer.mask_zero else None))
            return type(layer).call(layer, keras.ops.zeros_like(inputs))

        for layer in self._embeddings:
            vars(layer)["call"] = functools.partial(look_up_row_0, layer)
        try:
            self._model(keras.tree.map_structure(keras.ops.convert_to_tensor, self._input(features)), training=False)
        except Exception:
            return lookups, False
        finally:
            for layer in self._embeddings:
                del vars(layer)["call"]
        return lookups, True

    def describe(self, columns: Columns) -> list[Input]:
        x = self.inputs(columns)
        if not (keyword := isinstance(x, Mapping)):
            flat = keras.tree.flatten(x)
            names = [self._names[place] for place in self._places] or self._names
            names = names if len(flat) == len(names) else ["features"]
            x = dict(
                zip(names if len(names) == len(flat) else map("input_{}".format, range(len(flat))), flat, strict=True)
            )
        varies = self._decode_fn is not None or self._padded
        return [Input(name, list(values.shape[1:]), values.dtype.name, keyword, varies) for name, values in x.items()]

    def pair_labels(self, returned: Any, outputs: Sequence[str], loss: Any, compiled: Any) -> Any:
        """Gives each of several outputs its label from now on. Returns `loss` for the outputs that have one."""
        matched = match(self._labels or [None], outputs, "label_col")
        if len(matched) > 1 and (loss is None or isinstance(loss, Mapping)):
            _check_labelled(compiled if loss is None else loss, outputs, matched)
        places = [matched.index(name) if name in matched else 0 for name in outputs]

        def pack(values: list[Any]) -> Any:
            return dict(zip(outputs, values, strict=True)) if issubclass(returned, Mapping) else returned(values)

        self._pack_labels = lambda labels: pack([labels[place] for place in places])
        if loss is None or isinstance(loss, Mapping):
            return loss
        each = loss if isinstance(loss, list) else [loss] * len(matched)
        if len(each) != len(matched):
            raise ValueError(f"loss_fn lists {len(each)} losses, but label_col names {len(matched)} columns")
        return pack([each[matched.index(name)] if name in matched else None for name in outputs])

    def _of(self, wanted: str, columns: Columns) -> list[Any]:
        return [column for column, role in zip(columns, self._roles, strict=False) if role == wanted]

    def _input(self, features: Sequence[Any]) -> Any:
        features = list(map(ids.filled, features))
        if not self._inputs:
            arrays = [self._plain(feature) for feature in features]
            return arrays[0] if len(arrays) == 1 else tuple(arrays)
        if len(self._inputs) == 1:
            return _fit(_joined(features), self._inputs[0])
        fitted = [_fit(features[place], given) for place, given in zip(self._places, self._inputs, strict=True)]
        return keras.tree.pack_sequence_as(self._structure, fitted)

    def _plain(self, values: Any) -> Any:
        if isinstance(values, SparseRows):
            return values.dense(np.float32)
        if values.dtype == object:
            return tf.constant(values, tf.string)
        if self._embeddings and values.dtype.kind in "iu":
            return values
        return (values[:, None] if values.ndim == 1 else values).astype(np.float32)

    def _decode(self, decoded: Any) -> Any:
        if isinstance(decoded, Mapping):
            return {name: self._decode(value) for name, value in decoded.items()}
        if isinstance(decoded, tuple):
            return tuple(map(self._decode, decoded))
        values = np.asarray(decoded)
        return values.astype(np.float32) if values.dtype.kind == "f" else values


def embeddings(model: Any) -> list[Any]:
    return [layer for layer in layers_of(model) if isinstance(layer, keras.layers.Embedding)]


def table_name(model: Any, table: Any) -> str:
    return next((f"{place}.{table.name}" for place, weight in enumerate(model.weights) if weight is table), "")


def pair_inputs(structure: Any, columns: Sequence[str], in_order: bool) -> list[int]:
    """Pairs inputs with columns by name if all have one, and else in the order in which they were written."""
    inputs = keras.tree.flatten(structure)
    if len(columns) != len(inputs):
        raise ValueError(f"the model has {len(inputs)} inputs, but features_col names {len(columns)}")
    keyed = isinstance(structure, Mapping) and len(structure) == len(inputs)
    written = list(structure.values()) if keyed else inputs
    names = list(structure) if keyed else []
    if not in_order and not set(names) & set(columns):
        names = [given.name for given in written]
    places = list(range(len(columns)))
    if sorted(names) == sorted(columns):
        places = [columns.index(name) for name in names]
    elif not in_order and (crossed := [c for c, name in zip(columns, names, strict=True) if c in names and c != name]):
        raise ValueError(
            f'features_col has "{crossed[0]}" in another place than the model\'s inputs {names} have: '
            "list the columns in that order, or give them all the inputs' names"
        )
    place_of = dict(zip(map(id, written), places, strict=True))
    return [place_of[id(given)] for given in inputs]


def _check_labelled(loss: Any, outputs: Sequence[str], labelled: Sequence[str]) -> None:
    if not isinstance(loss, Mapping):
        loss = dict(zip(outputs, loss if isinstance(loss, (list, tuple)) else [loss] * len(outputs), strict=False))
    if lacking := [name for name in outputs if loss.get(name) is not None and name not in labelled]:
        raise ValueError(f'the output "{lacking[0]}" has a loss, but label_col has no column for it')


def _joined(arrays: list[Any]) -> Any:
    return arrays[0] if len(arrays) == 1 else side_by_side(arrays)


def _fit(values: Any, wanted: Any) -> Any:
    if wanted.sparse:
        batch = SparseRows.of(values)
        places = np.stack([batch.rows, batch.columns], axis=1)
        return tf.SparseTensor(places, batch.values.astype(wanted.dtype), batch.shape)
    if isinstance(values, SparseRows):
        values = values.dense(wanted.dtype)
    shape = wanted.shape[1:]
    if None not in shape and math.prod(shape) == math.prod(values.shape[1:]):
        values = values.reshape(len(values), *shape)
    if (values.dtype == object) != (wanted.dtype == "string"):
        held = "text" if values.dtype == object else "numbers"
        raise DataError(
            f'the input "{wanted.name}" takes {wanted.dtype}, but its column holds {held}: see features_col'
        )
    return tf.constant(values, tf.string) if values.dtype == object else values.astype(wanted.dtype, copy=False)
