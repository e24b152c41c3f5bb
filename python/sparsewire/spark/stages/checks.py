"""Checks the stages' settings, each alone and then together. The exchange's own are checked by the agent."""

from __future__ import annotations

import math
import numbers
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from pyspark.ml import Model

from ...frameworks.base import Settings
from ...frameworks.meaning import CLASSIFYING, FORMS, TASKS
from ..data.columns import listed
from ..data.selection import is_frame
from ..fit import metrics
from ..fit.callbacks import Callback
from ..fit.training import SCHEDULES

Check = tuple[Callable[[Any], bool], str]


def _whole(least: int, most: int = 1 << 62) -> Check:
    def check(value: Any) -> bool:
        return isinstance(value, numbers.Integral) and not isinstance(value, bool) and least <= int(value) <= most

    return check, f"a whole number from {least}" + (f" to {most}" if most < 1 << 62 else " up")


def _number(holds: Callable[[float], bool], wanted: str) -> Check:
    return lambda v: isinstance(v, (int, float)) and not isinstance(v, bool) and holds(v), wanted


def _one_of(*choices: str) -> Check:
    quoted = [f'"{choice}"' for choice in choices]
    return lambda v: isinstance(v, str) and v in choices, f"{', '.join(quoted[:-1])} or {quoted[-1]}"


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and bool(value)


def _is_names(value: Any, *, gaps: bool = False) -> bool:
    if not isinstance(value, list):
        return _is_name(value)
    return any(map(_is_name, value)) and all(_is_name(name) or (gaps and name is None) for name in value)


def _is_device(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"(cpu|cuda|mps|xpu)(:\d+)?", value))


def _is_model(value: Any) -> bool:
    """A model is callable too, so it could pass for the function that builds one."""
    return hasattr(value, "state_dict") or hasattr(value, "trainable_weights")


def _is_loss(value: Any) -> bool:
    """Keras takes a list or a dict of losses, for several outputs."""
    losses = list(value.values()) if isinstance(value, Mapping) else value if isinstance(value, list) else [value]
    return any(losses) and all(loss is None or callable(loss) or _is_name(loss) for loss in losses)


def _is_metrics(value: Any) -> bool:
    named = metrics.by_name(value)
    known = all(
        m in metrics.BUILT_IN if isinstance(m, str) else callable(m) and not isinstance(m, type) for _, m in named
    )
    return known and all(_is_name(name) and len(name.encode()) <= metrics.LONGEST_NAME for name, _ in named)


_NAME = _is_name, "a column's name"
_POSITIVE = _number(lambda v: 0 < v < math.inf, "a number above 0")
_CHECKS: dict[str, Check] = {
    "model_fn": (
        lambda v: callable(v) and (isinstance(v, type) or not _is_model(v)),
        "a function that builds the module",
    ),
    **dict.fromkeys(["features_col", "label_col"], (_is_names, "a column's name or a list of names")),
    "output_col": (lambda v: _is_names(v, gaps=True), "a column's name or a list of names"),
    **dict.fromkeys(["decode_fn", "optimizer_fn", "step_fn", "eval_fn"], (callable, "a function")),
    "loss_fn": (lambda v: callable(v) or _is_loss(v), "a function"),
    **dict.fromkeys(["weight_col", "prediction_col", "probability_col", "raw_prediction_col"], _NAME),
    "task": _one_of(*TASKS),
    "output_form": _one_of(*FORMS),
    "threshold": _number(lambda v: 0 <= v <= 1, "a probability from 0 to 1"),
    "learning_rate": _POSITIVE,
    "clip_grad_norm": _POSITIVE,
    "warmup": _number(lambda v: 0 <= v < 1, "a share of training, from 0 to below 1"),
    "accumulate": _whole(1, 1 << 16),
    "precision": _one_of("fp32", "bf16"),
    "metrics": (
        _is_metrics,
        f"a list of functions and of {', '.join(map(repr, metrics.BUILT_IN))}, or a dict of them by their short names",
    ),
    "monitor": (_is_name, "a metric's name"),
    "init_from": (
        lambda v: _is_name(v) or isinstance(v, Model) or (_is_model(v) and not isinstance(v, type)),
        "a fitted model, the path of a saved one, or a file of weights",
    ),
    "solver": (_is_name, "the path of a solver's .prototxt file"),
    "batch_size": _whole(1),
    "epochs": _whole(1, 100_000),
    "num_workers": _whole(1, 10_000),
    "seed": _whole(0),
    "on_bad_rows": _one_of("error", "skip"),
    "device": (_is_device, 'a device such as "cpu" or "cuda"'),
    "verbose": (lambda v: isinstance(v, bool), "True or False"),
    "shuffle": (lambda v: isinstance(v, bool) or v == "auto", '"auto", True or False'),
    "shards_on": _one_of("driver", "executors"),
    "callbacks": (
        lambda v: isinstance(v, list) and all(isinstance(callback, Callback) for callback in v),
        "a list of sparsewire.Callback objects",
    ),
    "validation": (
        lambda v: _is_name(v) or (isinstance(v, float) and 0 < v < 1) or is_frame(v),
        "a share of the rows between 0 and 1, a boolean column's name or a DataFrame",
    ),
    "lr_schedule": (
        lambda v: callable(v) or (isinstance(v, str) and v in SCHEDULES),
        f"a function or one of {', '.join(map(repr, SCHEDULES))}",
    ),
}
REQUIRED = (
    *("model_fn", "features_col", "batch_size", "epochs", "seed", "on_bad_rows", "verbose", "shuffle"),
    *("warmup", "accumulate", "precision"),
)


def checked(name: str, value: Any) -> Any:
    """Returns a value in a form that JSON can save, where it has one."""
    if isinstance(value, np.generic):
        value = value.item()
    elif isinstance(value, range) and value:
        value = [value[0], value[-1]]
    elif isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif isinstance(value, tuple):
        value = list(value)
    if value is not None and name in _CHECKS:
        check, wanted = _CHECKS[name]
        if not check(value):
            shown = f"a {type(value).__name__}" if _is_model(value) else repr(value)
            raise ValueError(f"{name} must be {wanted}, got {shown}")
    return value


def added_columns(settings: Settings) -> list[tuple[str, str]]:
    """Returns each setting that names a column for `transform` to add, and that name."""
    task = settings["task"]
    if settings["threshold"] is not None and task in ("multiclass", "regression"):
        raise ValueError(f'threshold is for binary and multilabel tasks, but task is "{task}"')
    names = {setting: settings[setting] for setting in ("raw_prediction_col", "probability_col", "prediction_col")}
    if task in CLASSIFYING:
        names["raw_prediction_col"] = names["raw_prediction_col"] or "rawPrediction"
        names["probability_col"] = names["probability_col"] or "probability"
    order = "prediction_col", "probability_col", "raw_prediction_col"
    for setting in order[1:]:
        if task == "regression" and names[setting]:
            raise ValueError(f'{setting} is for classes, but task is "regression"')
    added = [("output_col", name) for name in listed(settings["output_col"]) if name]
    added += [(setting, names[setting]) for setting in order if names[setting]]
    seen: dict[str, str] = {}
    for setting, name in added:
        if name.lower() in seen:
            raise ValueError(f'{setting} names the column "{name}", which {seen[name.lower()]} has taken')
        seen[name.lower()] = setting
    return added


def check_together(settings: Settings) -> None:
    """Refuses an estimator's settings that contradict each other."""
    added_columns(settings)
    for name in "patience", "metrics", "monitor", "eval_fn":
        if settings[name] not in (None, []) and settings["validation"] is None:
            raise ValueError(f"{name} needs validation: a share of the rows, a boolean column or a DataFrame")
    if settings["shards_on"] == "executors" and settings["servers"]:
        raise ValueError('shards_on="executors" starts private servers, so servers must not be set')
    if settings["label_col"] is None and settings["task"] in CLASSIFYING:
        raise ValueError(f'task="{settings["task"]}" needs a label_col')
    names = [name for name, _ in metrics.by_name(settings["metrics"])]
    if clashes := [name for i, name in enumerate(names) if name in (*metrics.RESERVED, *names[:i])]:
        raise ValueError(f'metrics has the name "{clashes[0]}", which is taken: give a dict, with other names')
    wanted = metrics.wanted(settings["metrics"], settings["monitor"])
    if len(wanted) > metrics.MOST:
        raise ValueError(f"metrics may list at most {metrics.MOST}, got {len(wanted)}")
    if wanted and settings["label_col"] is None:
        raise ValueError("metrics need a label_col")
    if settings["task"]:
        metrics.check_task(wanted, settings["task"])


def check_monitor(settings: Settings, *, own_figures: bool) -> None:
    """`own_figures` says that the user's evaluation step may return figures that only a task will see."""
    if not (monitor := metrics.monitored(settings["monitor"], settings["metrics"])):
        return
    name, maximize = monitor
    if name not in (known := metrics.wanted(settings["metrics"], settings["monitor"])) and not own_figures:
        choices = ", ".join(map(repr, dict.fromkeys(["validation_loss", *known, *metrics.BUILT_IN])))
        raise ValueError(f"monitor must be one of {choices}, got {settings['monitor']!r}")
    if maximize is None:
        raise ValueError(f'monitor must say which way is better: "max:{name}" or "min:{name}"')
