"""Keeps TensorFlow to a task's threads and device, in a process that may have run other tasks."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ...core.errors import TransientError


def claim(threads: int, name: str) -> str:
    """Returns TensorFlow's name for the device.

    Its settings are fixed once it has run anything. So a task on a GPU hides no other, since the next task of this
    process may be given that one, and takes memory only as it needs it.
    """
    kind, _, index = name.partition(":")
    gpus, place = tf.config.list_physical_devices("GPU"), int(index or 0)
    if kind != "cpu" and (kind != "cuda" or place >= len(gpus)):
        raise RuntimeError(f'the task is to run on {name}, but TensorFlow finds no such GPU; device="cpu" avoids it')
    with contextlib.suppress(RuntimeError):
        tf.config.threading.set_intra_op_parallelism_threads(threads)
        tf.config.threading.set_inter_op_parallelism_threads(threads)
    with contextlib.suppress(RuntimeError):
        if kind == "cpu":
            tf.config.set_visible_devices([], "GPU")
        for gpu in tf.config.get_visible_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)
    if kind == "cpu":
        return "/CPU:0"
    if gpus[place] not in (visible := tf.config.get_visible_devices("GPU")):
        raise TransientError(f"an earlier task has hidden {name} from this Python worker, so a new one must run this")
    return f"/GPU:{visible.index(gpus[place])}"


def compile_on(device: str, function: Callable[..., Any], *, eagerly: bool = False) -> Callable[..., Any]:
    graph = function if eagerly else tf.function(function, reduce_retracing=True)

    def run(*arguments: Any) -> Any:
        with tf.device(device):
            return graph(*arguments)

    return run
