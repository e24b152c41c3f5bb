"""The moving statistics of a Keras model's BatchNormalization layers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from .internals import layers_of


def _layers(model: Any) -> dict[str, Any]:
    found = [layer for layer in layers_of(model) if isinstance(layer, keras.layers.BatchNormalization) and layer.built]
    return {str(place): layer for place, layer in enumerate(found)}


def read(model: Any) -> dict[str, NDArray[Any]]:
    return {name: np.stack([n.moving_mean.numpy(), n.moving_variance.numpy()]) for name, n in _layers(model).items()}


def write(model: Any, values: Mapping[str, NDArray[Any]]) -> None:
    for name, layer in _layers(model).items():
        for variable, new in zip((layer.moving_mean, layer.moving_variance), values.get(name, ()), strict=False):
            variable.assign(new.astype(variable.dtype))


def keep_only_latest(model: Any) -> None:
    for layer in _layers(model).values():
        layer.momentum = 0.0
