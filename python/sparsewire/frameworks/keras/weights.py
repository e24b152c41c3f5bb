"""All that makes a Keras model the function it is, in files: for executors, and for a saved stage."""

from __future__ import annotations

import copy
import functools
import hashlib
import json
import zipfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ..base import Digest, Outline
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


def digests(model: Any) -> dict[str, Digest]:
    """Names the weights by their places."""
    arrays = (np.asarray(variable.numpy()) for variable in model.weights)
    return {
        str(i): Digest(f"{a.shape} {hashlib.sha256(a.tobytes()).hexdigest()}", a.nbytes) for i, a in enumerate(arrays)
    }


def write_for_executors(model: Any, path: Path, without: Collection[str] = ()) -> None:
    places = [place for place in range(len(model.weights)) if str(place) not in without]
    with path.open("wb") as file:
        header = _beside_weights(model), len(model.weights), places
        np.save(file, np.frombuffer(json.dumps(header).encode(), np.uint8))
        for values in (np.asarray(model.weights[place].numpy()) for place in places):
            np.save(file, values.astype(np.float32) if values.dtype.name == "bfloat16" else values)


def read_on_executor(model: Any, path: Path) -> None:
    variables = model.weights
    with path.open("rb") as file:
        members, count, places = json.loads(np.load(file).tobytes())
        if count != len(variables):
            raise ValueError(f"model_fn builds a model with {len(variables)} weights, and the driver's has {count}")
        for place in places:
            variables[place].assign(np.load(file))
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
    return keras.saving.load_model(path, custom_objects=_own_classes(like), compile=False, safe_mode=safe_mode)


def _own_classes(model: Any) -> dict[str, type]:
    return {type(layer).__name__: type(layer) for layer in layers_of(model) if not is_stock(type(layer))}


def outline(model: Any) -> Outline:
    """A configuration can hold code, but so can the pickle that it goes into."""
    config = keras.saving.serialize_keras_object(model)
    return Outline(functools.partial(_build, config, custom_objects=_own_classes(model), safe_mode=False), {})


def builder_of(path: Path) -> Callable[[], Any]:
    """Returns a `model_fn` for the model in a .keras file, compiled as that is. It holds no weights."""
    return functools.partial(_build, keras.saving.serialize_keras_object(keras.saving.load_model(path)))


def _build(config: dict[str, Any], **options: Any) -> Any:
    return keras.saving.deserialize_keras_object(copy.deepcopy(config), **options)  # which takes its argument apart
