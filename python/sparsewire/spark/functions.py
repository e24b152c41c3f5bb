"""The user's functions: packed for executors and saved stages, and used to build the module."""

from __future__ import annotations

import pickle
import threading
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from pyspark import cloudpickle

_LARGE_BYTES = 1 << 20
_seeding = threading.Lock()  # CrossValidator fits in threads, and PyTorch has one generator


def pack(functions: Mapping[str, Any]) -> dict[str, bytes]:
    """Pickles each function alone, so that a failure names it."""
    packed = {}
    for name, function in functions.items():
        try:
            packed[name] = cloudpickle.dumps(function)
        except Exception as error:
            raise ValueError(
                f"{name} cannot be pickled for the executors ({error}): create what it needs inside it"
            ) from None
        if len(packed[name]) > _LARGE_BYTES:
            warnings.warn(
                f"{name} carries {len(packed[name]) / 1e6:.0f} MB of data, which Spark will send to every executor: "
                "create or load it inside the function",
                stacklevel=2,
            )
    return packed


def unpack(packed: Mapping[str, bytes]) -> dict[str, Any]:
    return {name: pickle.loads(data) for name, data in packed.items()}


def build_module(model_fn: Callable[[], Any], seed: int) -> torch.nn.Module:
    """One seed gives the driver and the workers the same initial weights, so that none need travel."""
    with _seeding, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        module = model_fn()
    if not isinstance(module, torch.nn.Module):
        raise ValueError(f"model_fn must return a torch.nn.Module, got {type(module).__name__}")
    return module
