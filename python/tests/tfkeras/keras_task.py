"""A Keras model as a task holds it, without Spark."""

import numpy as np

from sparsewire.frameworks.base import Source
from sparsewire.frameworks.figures import Figures
from sparsewire.frameworks.keras.framework import Keras
from sparsewire.frameworks.settings import Settings
from sparsewire.frameworks.signature import Signature


def opened(model_fn, features=("features",), labels=("label",), *, weighted=False, **settings):
    sources = [Source(name, "feature") for name in features] + [Source(name, "label") for name in labels]
    given = {"model_fn": model_fn, "seed": 0, "label_col": list(labels) if len(labels) > 1 else "label"} | settings
    signature = Signature(sources + [Source("w", "weight")] * weighted, given["seed"])
    return Keras(Settings(**given), signature, 1, "cpu")


def learning(model_fn, columns, *names, **settings):
    """Returns the model, and a learner for it that has begun."""
    local = opened(model_fn, *names, **settings)
    local.predict(columns)
    learner = local.learner(columns)
    learner.begin(1)
    return local.model, learner


def cut(columns, *ends):
    return [[column[a:b] for column in columns] for a, b in zip((0, *ends), (*ends, None), strict=True)]


def validated(learner, *workers):
    """Takes each worker's batches."""
    notes = []
    for batches in workers:
        learner.validate(batches, figures := Figures())
        notes.append(figures.to_bytes())
    return learner.conclude(Figures.merged(notes))


def flat(model):
    return np.concatenate([np.ravel(values).astype(float) for values in model.get_weights()])
