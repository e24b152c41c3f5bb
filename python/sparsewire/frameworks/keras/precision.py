"""Decides where a Keras model may use floats of 16 bits. They round small steps away, and ids above 256 or 2,048."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

from . import constants
from .internals import intercepted, is_stock, layers_of

NARROW = ("float16", "bfloat16")
_TAKE_IDS = (
    keras.layers.Embedding,
    keras.layers.IntegerLookup,
    keras.layers.CategoryEncoding,
    keras.layers.Hashing,
    keras.layers.HashedCrossing,
)


def widen(model: Any) -> None:
    """Gives float32 to the layers that ids pass and, if narrow weights would train, to all but the frozen parts."""
    layers = layers_of(model)
    if not any(layer.compute_dtype in NARROW or layer.dtype in NARROW for layer in layers):
        return
    trains_narrow = any(layer.variable_dtype in NARROW and layer._trainable_variables for layer in layers)
    kept = {id(layer) for layer in (_frozen_parts(model) if trains_narrow else layers)}
    for layer in [*_passed_by_ids(model), *(layer for layer in layers if id(layer) not in kept)]:
        _to_float32(layer)
    if trains_narrow:
        for name, held in list(vars(model).items()):
            if isinstance(held, keras.optimizers.Optimizer) and held.built:  # for variables that are no more
                setattr(model, name, type(held).from_config(held.get_config()))


def _frozen_parts(model: Any) -> Iterator[Any]:
    """Yields the layers of those in a graph, where Keras casts what passes between layers. Other code may not."""
    if not hasattr(getattr(model, "_functional", model), "_nodes_by_depth"):
        return
    for layer in model.layers:
        if layer.weights and not layer.trainable_weights:
            yield from layers_of(layer)
        else:
            yield from _frozen_parts(layer)


def _to_float32(layer: Any) -> None:
    if layer.variable_dtype in NARROW:
        for variable in layer._trainable_variables + layer._non_trainable_variables:
            if variable.dtype in NARROW:
                values, variable._dtype = variable.numpy().astype("float32"), "float32"
                variable._initialize(values)
    if layer.compute_dtype in NARROW and not layer.quantization_mode:
        layer.dtype_policy = "float32"
        constants.cast(layer, NARROW, "float32")
    if isinstance(layer, keras.layers.InputLayer) and layer.dtype in NARROW:
        layer._dtype = "float32"
    if not isinstance(layer, keras.Model):
        for node in layer._inbound_nodes:
            for tensor in node.output_tensors:
                tensor._dtype = "float32" if tensor.dtype in NARROW else tensor.dtype


def _takes_ids(layer: Any) -> bool:
    """A custom layer with a matrix of its own may be a table too."""
    return any(
        isinstance(inner, _TAKE_IDS)
        or (not is_stock(type(inner)) and any(len(v.shape) == 2 for v in inner._trainable_variables))
        for inner in layers_of(layer)
    )


def _passed_by_ids(layer: Any) -> Iterator[Any]:
    """Yields the layers that could round an id on its way from this one's input to a table."""
    if not _takes_ids(layer) or isinstance(layer, _TAKE_IDS):
        return
    graph = getattr(layer, "_functional", layer)
    if not hasattr(graph, "_nodes_by_depth"):  # its code may hand ids to any of its parts
        yield from layers_of(layer)
        return
    yield from (layer, graph)
    nodes = [node for depth in sorted(graph._nodes_by_depth, reverse=True) for node in graph._nodes_by_depth[depth]]
    sources: dict[int, list[Any]] = {}  # by each tensor that may hold ids, the layers that it has passed
    for node in nodes:
        operation, given = node.operation, [tensor for tensor in node.input_tensors if id(tensor) in sources]
        passed = {id(inner): inner for tensor in given for inner in sources[id(tensor)]}
        if isinstance(operation, keras.Layer) and given and _takes_ids(operation):
            yield from passed.values()
            if any("float" in tensor.dtype for tensor in given):
                yield from _passed_by_ids(operation)
        if (given or not node.input_tensors) and not getattr(operation, "trainable_weights", None):
            own = layers_of(operation) if isinstance(operation, keras.Layer) else []
            sources |= {id(tensor): [*passed.values(), *own] for tensor in node.output_tensors}


@contextlib.contextmanager
def in_bfloat16(model: Any) -> Iterator[None]:
    """Has Keras's own layers with weights compute in bfloat16. They return float32, which all other code expects."""
    with contextlib.ExitStack() as stack:
        for outer in {id(layer): layer for layer in _arithmetic(model)}.values():
            stack.enter_context(intercepted(outer, "call", _call_for_float32))
            for layer in layers_of(outer):
                stack.callback(setattr, layer, "dtype_policy", layer.dtype_policy)
                layer.dtype_policy = "mixed_bfloat16"
        yield


def _arithmetic(layer: Any) -> Iterator[Any]:
    plain = all(is_stock(type(inner)) and inner.dtype_policy.name == "float32" for inner in layers_of(layer))
    if plain and layer.trainable_weights and not isinstance(layer, keras.Model) and not _takes_ids(layer):
        yield layer
    else:
        for inner in layer._flatten_layers(include_self=False, recursive=False):
            yield from _arithmetic(inner)


def _call_for_float32(call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    def widened(output: Any) -> Any:
        if getattr(output, "dtype", None) != tf.bfloat16:
            return output
        wide = tf.cast(output, tf.float32)
        if hasattr(output, "_keras_logits"):  # which losses prefer to a sigmoid that has rounded to 1
            wide._keras_logits = tf.cast(output._keras_logits, tf.float32)
        if getattr(output, "_keras_mask", None) is not None:
            wide._keras_mask = output._keras_mask
        return wide

    return keras.tree.map_structure(widened, call(*arguments, **options))
