"""The numbers and arrays that layers keep as plain attributes, which Keras does not count among a model's weights."""

from __future__ import annotations

import base64
import collections
import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .internals import is_stock, layers_of

#: Values as plain data, by names such as "Shuffle#0.order": a class, which of its layers, and an attribute.
Constants = dict[str, Any]

#: Those of Keras's own layers that are fitted to data.
STOCK = {
    keras.layers.Discretization: ("bin_boundaries",),
    keras.layers.Normalization: ("input_mean", "input_variance", "mean", "variance"),
    keras.layers.Rescaling: ("scale", "offset"),
}


def read(model: Any) -> Constants:
    return {f"{place}.{name}": value for place, layer in _places(model).items() for name, value in _of(layer).items()}


def write(model: Any, constants: Constants) -> None:
    """Leaves out those of layers that the model lacks."""
    places, own = _places(model), read(model)
    for key, value in constants.items():
        place, _, name = key.partition(".")
        if place in places and value != own.get(key):
            setattr(places[place], name, _decode(value))


def cast(layer: Any, dtypes: Sequence[str], dtype: str) -> None:
    for name in _of(layer):
        if isinstance(value := getattr(layer, name), (tf.Tensor, np.ndarray)) and value.dtype.name in dtypes:
            setattr(layer, name, value.astype(dtype) if isinstance(value, np.ndarray) else tf.cast(value, dtype))


@contextlib.contextmanager
def tensors_as_variables(model: Any) -> Iterator[None]:
    """The exporter to ONNX writes a variable's values, but makes an input of a tensor that the model holds."""

    def as_variable(value: Any) -> Any:
        return tf.Variable(value, trainable=False) if isinstance(value, tf.Tensor) else value

    with contextlib.ExitStack() as stack:
        for layer in layers_of(model):
            for name in _of(layer):
                value = getattr(layer, name)
                if any(isinstance(leaf, tf.Tensor) for leaf in tf.nest.flatten(value)):
                    stack.callback(vars(layer).__setitem__, name, value)
                    vars(layer)[name] = tf.nest.map_structure(as_variable, _decode(_encode(value)))
        yield


def beyond_arguments(model: Any) -> bool:
    """Whether any is more than a number that its layer was constructed with."""
    for layer in layers_of(model):
        given = getattr(getattr(layer, "_auto_config", None), "config", {}).values()
        numbers = [value for value in given if isinstance(value, (int, float))]
        if any(value not in numbers for value in _of(layer).values() if not is_stock(type(layer)) or is_array(value)):
            return True
    return False


def is_array(value: Any) -> bool:
    return isinstance(value, dict) and bool(value.get("shape"))


def of_stock_layers(model: Any) -> Constants:
    places = _places(model)
    return {key: value for key, value in read(model).items() if is_stock(type(places[key.partition(".")[0]]))}


def _places(model: Any) -> dict[str, Any]:
    counts: collections.Counter[str] = collections.Counter()
    places = {}
    for layer in layers_of(model):
        kind = type(layer).__name__
        places[f"{kind}#{counts[kind]}"] = layer
        counts[kind] += 1
    return places


def _of(layer: Any) -> Constants:
    found = {}
    for name in _names(layer):
        try:
            found[name] = _encode(getattr(layer, name, None))
        except TypeError:
            continue
    return found


def _names(layer: Any) -> Iterator[str]:
    if is_stock(type(layer)):
        return iter(STOCK.get(type(layer), ()))
    return (name for name in list(vars(layer)) if name not in _bookkeeping())


@functools.cache
def _bookkeeping() -> set[str]:
    """The attributes that Keras gives every layer or model."""
    given = keras.Input((1,), name="given")
    model = keras.Model(given, keras.layers.Identity(name="layer")(given), name="model")
    model.compile(None)
    return {*vars(model), *vars(model.layers[1]), "_build_input_shape", "_initial_epoch", "_initial_step"}


def _encode(value: Any) -> Any:
    """Raises TypeError for all but numbers and arrays, alone or in lists, tuples and dicts."""
    if type(value) in (int, float):
        return value if value == value else _encode(np.float64(value))  # NaN must compare as equal
    if isinstance(value, (list, tuple)) and value and not hasattr(value, "_fields"):
        return {"kind": "list" if isinstance(value, list) else "tuple", "items": list(map(_encode, value))}
    if isinstance(value, dict) and value and all(type(key) in (str, int) for key in value):
        return {"kind": "dict", "items": [[key, _encode(item)] for key, item in value.items()]}
    kinds = {"array": np.ndarray, "scalar": np.generic, "tensor": tf.__internal__.EagerTensor, "variable": tf.Variable}
    kind = next((name for name, cls in kinds.items() if isinstance(value, cls)), None)
    if kind is None or (array := np.asarray(value)).dtype.kind in "OSU" or array.dtype.names:
        raise TypeError(type(value))
    data = base64.b64encode(array.tobytes()).decode()
    return {"kind": kind, "dtype": array.dtype.name, "shape": list(array.shape), "data": data}


def _decode(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if (kind := value["kind"]) == "dict":
        return {key: _decode(item) for key, item in value["items"]}
    if kind in ("list", "tuple"):
        return (list if kind == "list" else tuple)(map(_decode, value["items"]))
    array = np.frombuffer(base64.b64decode(value["data"]), value["dtype"]).reshape(value["shape"]).copy()
    if kind == "variable":
        return tf.Variable(array, trainable=False)
    return tf.constant(array) if kind == "tensor" else array if kind == "array" else array[()]
