"""All that makes a Keras model the function it is, in files: for executors, and for a saved stage."""

from __future__ import annotations

import copy
import functools
import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from . import constants, vocabularies
from .internals import is_stock, layers_of, refresh

#: Our members of a .keras file. Keras's own copy of a vocabulary can be read only along with all custom classes.
VOCABULARIES, CONSTANTS = "sparsewire_vocabularies.json", "sparsewire_constants.json"


def builds_alike(model: Any) -> bool:
    """A vocabulary that is made from a set has another order in each process, and a constant may come from anywhere."""
    binned = any(isinstance(layer, keras.layers.Discretization) for layer in layers_of(model))
    return not (vocabularies.lookups(model) or binned or constants.beyond_arguments(model))


def _beside_weights(model: Any) -> dict[str, Any]:
    return {VOCABULARIES: vocabularies.read(model), CONSTANTS: constants.read(model)}


def _restore(model: Any, members: dict[str, Any]) -> None:
    if VOCABULARIES in members:
        vocabularies.write(model, members[VOCABULARIES])
    constants.write(model, members.get(CONSTANTS, {}))
    refresh(model)


def write_for_executors(model: Any, path: Path) -> None:
    with path.open("wb") as file:
        np.save(file, np.frombuffer(json.dumps(_beside_weights(model)).encode(), np.uint8))
        for values in model.get_weights():
            np.save(file, values.astype(np.float32) if values.dtype.name == "bfloat16" else values)


def read_on_executor(model: Any, path: Path) -> None:
    with path.open("rb") as file:
        members = json.loads(np.load(file).tobytes())
        model.set_weights([np.load(file) for _ in model.weights])
    _restore(model, members)


def save(model: Any, path: Path) -> None:
    model.save(path)
    with zipfile.ZipFile(path, "a") as archive:
        for name, member in _beside_weights(model).items():
            archive.writestr(name, json.dumps(member))


def load(model: Any, path: Path) -> None:
    """Reads into what model_fn built, so custom layers need not be registered."""
    model.load_weights(path)
    _restore(model, members_of(path))


def members_of(path: Path) -> dict[str, Any]:
    """Returns those of ours that a .keras file has."""
    with zipfile.ZipFile(path) as archive:
        return {
            name: json.loads(archive.read(name)) for name in (VOCABULARIES, CONSTANTS) if name in archive.namelist()
        }


def as_keras_loads(path: Path, like: Any, *, safe_mode: bool = True) -> Any:
    """Returns what Keras alone makes of a file, given the custom layers of a model."""
    classes = {type(layer).__name__: type(layer) for layer in layers_of(like) if not is_stock(type(layer))}
    return keras.saving.load_model(path, custom_objects=classes, compile=False, safe_mode=safe_mode)


def builder_of(path: Path) -> Callable[[], Any]:
    """Returns a `model_fn` for the model in a .keras file, compiled as that is. It holds no weights."""
    return functools.partial(_build, keras.saving.serialize_keras_object(keras.saving.load_model(path)))


def _build(config: dict[str, Any]) -> Any:
    return keras.saving.deserialize_keras_object(copy.deepcopy(config))  # which takes its argument apart
