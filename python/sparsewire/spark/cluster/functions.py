"""The user's functions: packed for executors and saved stages."""

from __future__ import annotations

import contextvars
import io
import pickle
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from pyspark import cloudpickle

from ...frameworks.base import Framework

#: A `model_fn` has no need of data. Other functions may carry a tokenizer, so that executors need no hub.
_LARGE_MODEL_FN_BYTES, _LARGE_BYTES = 1 << 20, 32 << 20
_building = contextvars.ContextVar("building", default=False)


def pack(functions: Mapping[str, Any]) -> dict[str, bytes]:
    """Pickles each value alone, so that a failure names it."""
    packed = {}
    for name, function in functions.items():
        try:
            packed[name] = cloudpickle.dumps(function)
        except Exception as error:
            raise ValueError(
                f"{name} cannot be pickled for the executors ({error}): create what it needs inside it"
            ) from None
        if len(packed[name]) > (_LARGE_MODEL_FN_BYTES if name == "model_fn" else _LARGE_BYTES):
            warnings.warn(
                f"{name} carries {len(packed[name]) / 1e6:.0f} MB of data, which Spark will send to every executor: "
                "create or load it inside the function",
                stacklevel=2,
            )
    return packed


def pack_outline(framework: type[Framework], model: Any) -> bytes:
    """Pickles a `model_fn` that needs no hub and no file. What it builds must then be given its weights."""
    build, stand_ins = framework.outline(model)

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            return (stand_ins[id(value)], ()) if id(value) in stand_ins else super().reducer_override(value)

    Pickler(packed := io.BytesIO()).dump(build)
    return packed.getvalue()


def unpack(packed: Mapping[str, bytes]) -> dict[str, Any]:
    return {name: pickle.loads(data) for name, data in packed.items()}


def build(framework: type[Framework], model_fn: Callable[[], Any], seed: int, *, to_train: bool = True) -> Any:
    """Runs `model_fn` on the driver."""
    token = _building.set(True)
    try:
        return framework.build(model_fn, seed, to_train=to_train)
    finally:
        _building.reset(token)


def refuse_inside_model_fn(path: str) -> None:
    if _building.get():
        raise ValueError(
            f"model_fn loads the saved stage {path}, but it also runs on executors, where Spark cannot be used: "
            "have it only build the model, and set init_from to that path"
        )
