"""Starts a Keras model from another, or from a file: the setting `init_from`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ..base import Moved, old_rows
from . import building, constants, constraints, vocabularies, weights
from .collate import table_name
from .internals import intercepted, layers_of, named_weights, refresh

_TRIAL_BUILDS = 3


def start_from(model: Any, source: Any, moved: Moved) -> None:
    if not isinstance(source, (Path, keras.Model)):
        raise ValueError(f"init_from must hold a keras.Model, got a {type(source).__name__}")
    try:
        with contextlib.ExitStack() as stack:
            for table in {id(table): table for table in _tables(model)}.values():
                filling = _filling(table, moved.get(table_name(model, table)))
                stack.enter_context(intercepted(table, "assign", filling))
            members = _copy(model, source) if isinstance(source, keras.Model) else _read(model, source)
        if weights.VOCABULARIES in members:
            vocabularies.write(model, vocabularies.extended(model, members[weights.VOCABULARIES]))
        constants.write(model, _learnt_with(model, members.get(weights.CONSTANTS, {})))
        refresh(model)
    except Exception as error:
        raise ValueError(f"init_from cannot be loaded into the model: {error}") from None
    vocabularies.check(model)


def _tables(model: Any) -> list[Any]:
    return [
        layer._embeddings for layer in layers_of(model) if isinstance(layer, keras.layers.Embedding) and layer.built
    ]


def _filling(table: Any, moved: Any) -> Callable[..., Any]:
    """A table takes each old row where its id now is, and keeps the others as they were built."""

    def assign_old_rows(assign: Callable[[Any], Any], values: Any) -> Any:
        values = np.asarray(values)
        if values.shape[1:] == table.shape[1:] and (len(values) < table.shape[0] or moved is not None):
            rows = old_rows(table.shape[0], len(values), moved, None)
            values = np.where(rows[:, None] < 0, table.numpy(), values[rows].astype(table.dtype))
        return assign(values)

    return assign_old_rows


def _copy(model: Any, source: Any) -> dict[str, Any]:
    if len(source.weights) != len(model.weights):
        raise ValueError(f"it has {len(source.weights)} weights, and the model {len(model.weights)}")
    for variable, values in zip(model.weights, source.get_weights(), strict=True):
        variable.assign(values.astype(variable.dtype))
    return {weights.VOCABULARIES: vocabularies.read(source), weights.CONSTANTS: constants.read(source)}


def _read(model: Any, path: Path) -> dict[str, Any]:
    """Loads the weights, and returns what else the file holds."""
    if path.suffix == ".safetensors":
        _read_checkpoint(model, path)
        return {}
    model.load_weights(path)
    members = weights.members_of(path) if path.suffix == ".keras" else {}
    binned = any(isinstance(layer, keras.layers.Discretization) for layer in layers_of(model))
    if path.suffix != ".keras" or weights.CONSTANTS in members:
        return members
    if not (binned or (vocabularies.lookups(model) and weights.VOCABULARIES not in members)):
        return members
    # Keras alone wrote it, and keeps vocabularies and bins with the layers' settings.
    try:
        source = weights.as_keras_loads(path, model)
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(
            f"Keras cannot open the file for its vocabularies and bins ({cause}): load it yourself, and pass the model"
        ) from None
    return {weights.VOCABULARIES: vocabularies.read(source), weights.CONSTANTS: constants.of_stock_layers(source)}


def _read_checkpoint(model: Any, path: Path) -> None:
    """Reads one of Sparsewire's checkpoints or exports, which leave out what is frozen."""
    import safetensors.numpy  # which executors need not have

    tensors = safetensors.numpy.load_file(path)
    for name, variable in named_weights(model).items():
        if name in tensors:
            variable.assign(tensors[name].astype(variable.dtype))
            constraints.enforce(variable)
        elif variable.trainable:
            raise ValueError(f'it lacks tensor "{name}"')


def _learnt_with(model: Any, given: constants.Constants) -> constants.Constants:
    """Picks the constants that belong to the weights: arrays, what Keras's layers adapt to, and what is random.

    Any other number is a setting, such as a rate or a table's size, which `model_fn` may have changed on purpose.
    """
    own = constants.read(model)
    stock = {type(layer).__name__ for layer in layers_of(model) if type(layer) in constants.STOCK}
    taken = {key: value for key, value in given.items() if key.partition("#")[0] in stock}
    differing = {key: value for key, value in given.items() if key not in taken and own.get(key, value) != value}
    for key, value in list(differing.items()):
        if constants.is_array(value) and constants.is_array(own[key]):
            if value["shape"] == own[key]["shape"]:
                taken[key] = value
            del differing[key]
    variants = building.variants(model, _TRIAL_BUILDS)
    while differing and (variant := next(variants, None)) is not None:
        drawn = constants.read(variant)
        taken |= {key: differing.pop(key) for key in list(differing) if drawn.get(key) != own[key]}
    return taken
