"""Runs `model_fn`, so that one seed gives the same model in every process."""

from __future__ import annotations

import collections
import contextlib
import random
import threading
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras.src.backend.common import global_state

from ..seeding import seeded
from . import precision


def build(model_fn: Callable[[], Any], seed: int, *, to_train: bool = True) -> Any:
    if keras.backend.backend() != "tensorflow":
        raise ValueError(f"Keras must use its TensorFlow back end, not {keras.backend.backend()}: see KERAS_BACKEND")
    with seeded(seed), _seeded(seed % (1 << 31)), _default_types():
        model = model_fn()
    if not isinstance(model, keras.Model):
        raise ValueError(f"model_fn must return a keras.Model, got {type(model).__name__}")
    if to_train:
        precision.widen(model)
    vars(model)["_sparsewire_variant"] = lambda offset: build(model_fn, seed + offset)
    return model


def variants(model: Any, count: int) -> Iterator[Any]:
    """Yields what the function that built `model` gives with other seeds."""
    return map(model._sparsewire_variant, range(1, count + 1))


@contextlib.contextmanager
def fresh_names() -> Iterator[None]:
    """Keras numbers its names across a process, and workers must agree on those of outputs and metrics."""
    with _thread_state("object_name_uids", collections.defaultdict(int)):
        yield


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """A NumPy generator that is given no seed takes one from `randbits`."""
    source: Any = np.random.bit_generator
    entropy = source.randbits
    builder, seeds = threading.current_thread(), random.Random(seed)
    source.randbits = lambda bits: seeds.getrandbits(bits) if threading.current_thread() is builder else entropy(bits)
    try:
        keras.utils.set_random_seed(seed)
        yield
    finally:
        source.randbits = entropy


@contextlib.contextmanager
def _default_types() -> Iterator[None]:
    """A global policy holds in one process alone, and would pass from one `model_fn` to the next."""
    floatx = keras.config.floatx()
    try:
        with _thread_state("dtype_policy", None):
            yield
    finally:
        keras.config.set_floatx(floatx)


@contextlib.contextmanager
def _thread_state(name: str, value: Any) -> Iterator[None]:
    earlier = global_state.get_global_attribute(name)
    global_state.set_global_attribute(name, value)
    try:
        yield
    finally:
        global_state.set_global_attribute(name, earlier)
