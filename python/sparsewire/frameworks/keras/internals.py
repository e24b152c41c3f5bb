"""Reaches into Keras's objects, where it has no public way in."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

import keras


def layers_of(model: Any) -> list[Any]:
    """Returns a model and all layers within it. `model.layers` misses those inside a custom layer."""
    return list(model._flatten_layers())


def refresh(model: Any) -> None:
    """Call after setting weights. A Normalization computes with copies of its own."""
    for layer in layers_of(model):
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()


def is_stock(code: Any) -> bool:
    """Whether a class or a function is Keras's own."""
    return bool(code.__module__.startswith("keras."))


@contextlib.contextmanager
def intercepted(owner: Any, method: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Sends the calls of one object's method to `wrapper`, which gets that method as its first argument."""
    earlier = vars(owner).get(method)
    vars(owner)[method] = functools.partial(wrapper, getattr(owner, method))
    try:
        yield
    finally:
        del vars(owner)[method]
        if earlier is not None:
            vars(owner)[method] = earlier


def named_weights(model: Any) -> dict[str, Any]:
    """Keras numbers variables without a name across a process. Here they are numbered within the model."""
    unnamed = {v.name for v in model.weights if re.fullmatch(r"variable(_\d+)?", v.name)}
    in_order = sorted(unnamed, key=lambda name: (len(name), name))
    names = {name: f"variable_{i}" if i else "variable" for i, name in enumerate(in_order)}
    return {f"{place}.{names.get(v.name, v.name)}": v for place, v in enumerate(model.weights)}
