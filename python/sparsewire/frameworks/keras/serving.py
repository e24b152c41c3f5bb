"""Writes a Keras model for serving."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ..base import Input
from . import constants, weights
from .internals import is_stock, layers_of


def _packed(inputs: Sequence[Input], values: Sequence[Any]) -> Any:
    if inputs[0].keyword:
        return {given.name: value for given, value in zip(inputs, values, strict=True)}
    return values[0] if len(values) == 1 else list(values)


def export(model: Any, path: Path, inputs: Sequence[Input], columns: Sequence[str | None]) -> None:
    if path.suffix == ".keras":
        weights.save(model, path)
        _check_constants(model, path)
        return
    # Keras exports only a model that has been called, and would fix the batch at that call's size.
    model(_packed(inputs, [np.zeros((2, *given.shape), given.dtype) for given in inputs]), training=False)
    shapes = [(None, *given.shape) for given in inputs]
    if declared := getattr(model, "inputs", None):  # which shows the lengths that may vary
        by_name = inputs[0].keyword and isinstance(model.input, dict)
        shapes = [tensor.shape for tensor in ([model.input[i.name] for i in inputs] if by_name else declared)]
    specs = [keras.InputSpec(i.dtype, shape, name=i.name) for i, shape in zip(inputs, shapes, strict=True)]
    with constants.tensors_as_variables(model):
        model.export(path, format="onnx", input_signature=[_packed(inputs, specs)], verbose=False)


def _check_constants(model: Any, path: Path) -> None:
    """Keras builds the layers of a .keras file anew, and reads only their settings and their weights."""
    if all(is_stock(type(layer)) for layer in layers_of(model)) or not constants.beyond_arguments(model):
        return
    try:
        first, second = (constants.read(weights.as_keras_loads(path, model, safe_mode=False)) for _ in range(2))
    except Exception:  # it needs more custom objects than the layers
        return
    for key, value in constants.read(model).items():
        counter = isinstance(value, int) and first.get(key) == second.get(key)
        if first.get(key, value) != value and not counter:
            raise ValueError(
                f'Keras would load another "{key}" from a .keras file than the model has: keep it with '
                "add_weight(trainable=False) or return it from get_config, or else export to .onnx"
            )


def log_to_mlflow(model: Any, inputs: Sequence[Input], columns: Sequence[str | None]) -> None:
    import mlflow.keras
    from mlflow.types import Schema, TensorSpec

    specs = [
        TensorSpec(np.dtype(i.dtype), [-1, *(-1 if i.varies else n for n in i.shape)], i.name if i.keyword else None)
        for i in inputs
    ]
    signature = mlflow.models.ModelSignature(Schema(specs)) if len(specs) == 1 or inputs[0].keyword else None
    mlflow.keras.log_model(
        model, name="model", signature=signature, pip_requirements=mlflow.keras.get_default_pip_requirements()
    )
