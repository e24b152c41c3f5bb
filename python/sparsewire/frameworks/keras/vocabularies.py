"""The vocabularies of a Keras model's lookup layers, which Keras does not count among its weights."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np

from .internals import layers_of

Vocabularies = list[dict[str, Any]]


def lookups(model: Any) -> list[Any]:
    """A TextVectorization holds one of these."""
    kinds = keras.layers.StringLookup, keras.layers.IntegerLookup
    return [layer for layer in layers_of(model) if isinstance(layer, kinds)]


def check(model: Any) -> None:
    if any(not layer.get_vocabulary(include_special_tokens=False) for layer in lookups(model)):
        raise ValueError("a lookup layer has no vocabulary: pass it one in model_fn, or call its adapt there")


def read(model: Any) -> Vocabularies:
    return list(map(_describe, lookups(model)))


def _describe(layer: Any) -> dict[str, Any]:
    tokens = [token.item() if isinstance(token, np.generic) else token for token in layer.get_vocabulary()]
    idf = np.asarray(layer.idf_weights)[: len(tokens)].tolist() if layer.output_mode == "tf_idf" else None
    return {"vocabulary": tokens, "idf_weights": idf}


def write(model: Any, vocabularies: Vocabularies) -> None:
    for layer, given in zip(lookups(model), vocabularies, strict=True):
        if given != _describe(layer):
            layer.set_vocabulary(**given)
            if layer.input_vocabulary is not None:  # Keras saves what the layer was built with
                layer.input_vocabulary, layer.input_idf_weights = given["vocabulary"], given["idf_weights"]


def extended(model: Any, earlier: Vocabularies) -> Vocabularies:
    """Keeps the earlier tokens' ids. The model's new tokens follow, as far as it was built with room for more."""
    found = []
    for own, old in zip(read(model), earlier, strict=True):
        known, room = set(old["vocabulary"]), max(0, len(own["vocabulary"]) - len(old["vocabulary"]))
        new = [place for place, token in enumerate(own["vocabulary"]) if token not in known][:room]
        found.append({key: old[key] and old[key] + [own[key][place] for place in new] for key in old})
    return found
