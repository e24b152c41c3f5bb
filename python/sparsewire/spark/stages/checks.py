"""Checks the stages' settings, each alone and then together. The exchange's own are checked by the agent."""

from __future__ import annotations

import functools
import math
import numbers
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from pyspark.ml import Model

from ...frameworks.meaning import CLASSIFYING, FORMS, TASKS
from ...frameworks.settings import Settings
from ..data.columns import listed
from ..data.selection import is_frame
from ..fit import metrics
from ..fit.callbacks import Callback
from ..fit.training import SCHEDULES

Check = tuple[Callable[[Any], bool], str]


def whole(least: int, most: int = 1 << 62) -> Check:
    def check(value: Any) -> bool:
        return isinstance(value, numbers.Integral) and not isinstance(value, bool) and least <= int(value) <= most

    return check, f"a whole number from {least}" + (f" to {most}" if most < 1 << 62 else " up")


def _number(holds: Callable[[float], bool], wanted: str) -> Check:
    return lambda v: isinstance(v, (int, float)) and not isinstance(v, bool) and holds(v), wanted


def one_of(*choices: str) -> Check:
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


def _is_builder(value: Any) -> bool:
    return callable(value) and (isinstance(value, type) or not _is_model(value))


def _is_loss(value: Any) -> bool:
    """Keras takes a list or a dict of losses, for several outputs."""
    losses = list(value.values()) if isinstance(value, Mapping) else value if isinstance(value, list) else [value]
    return callable(value) or (any(losses) and all(one is None or callable(one) or _is_name(one) for one in losses))


def _is_metrics(value: Any) -> bool:
    named = metrics.by_name(value)
    known = all(
        m in metrics.BUILT_IN if isinstance(m, str) else callable(m) and not isinstance(m, type) for _, m in named
    )
    return known and all(_is_name(name) and len(name.encode()) <= metrics.LONGEST_NAME for name, _ in named)


# The definition of each setting names its check.
COLUMN = _is_name, "a column's name"
COLUMNS = _is_names, "a column's name or a list of names"
COLUMNS_WITH_GAPS = functools.partial(_is_names, gaps=True), COLUMNS[1]
FUNCTION = callable, "a function"
BUILDER = _is_builder, "a function that builds the module"
LOSSES = _is_loss, "a function"
TASK, FORM = one_of(*TASKS), one_of(*FORMS)
POSITIVE = _number(lambda v: 0 < v < math.inf, "a number above 0")
PROBABILITY = _number(lambda v: 0 <= v <= 1, "a probability from 0 to 1")
SHARE = _number(lambda v: 0 <= v < 1, "a share of training, from 0 to below 1")
FLAG: Check = lambda v: isinstance(v, bool), "True or False"
FLAG_OR_AUTO: Check = lambda v: isinstance(v, bool) or v == "auto", '"auto", True or False'
DEVICE = _is_device, 'a device such as "cpu" or "cuda"'
SOLVER = _is_name, "the path of a solver's .prototxt file"
METRIC = _is_name, "a metric's name"
METRICS = (
    _is_metrics,
    f"a list of functions and of {', '.join(map(repr, metrics.BUILT_IN))}, or a dict of them by their short names",
)
START: Check = (
    lambda v: _is_name(v) or isinstance(v, Model) or (_is_model(v) and not isinstance(v, type)),
    "a fitted model, the path of a saved one, or a file of weights",
)
CALLBACKS: Check = (
    lambda v: isinstance(v, list) and all(isinstance(callback, Callback) for callback in v),
    "a list of sparsewire.Callback objects",
)
VALIDATION: Check = (
    lambda v: _is_name(v) or (isinstance(v, float) and 0 < v < 1) or is_frame(v),
    "a share of the rows between 0 and 1, a boolean column's name or a DataFrame",
)
SCHEDULE: Check = (
    lambda v: callable(v) or (isinstance(v, str) and v in SCHEDULES),
    f"a function or one of {', '.join(map(repr, SCHEDULES))}",
)


def checked(name: str, value: Any, check: Check | None) -> Any:
    """Returns a value in a form that JSON can save, where it has one."""
    if isinstance(value, np.generic):
        value = value.item()
    elif isinstance(value, range) and value:
        value = [value[0], value[-1]]
    elif isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif isinstance(value, tuple):
        value = list(value)
    if value is not None and check and not check[0](value):
        shown = f"a {type(value).__name__}" if _is_model(value) else repr(value)
        raise ValueError(f"{name} must be {check[1]}, got {shown}")
    return value


def added_columns(settings: Settings) -> list[tuple[str, str]]:
    """Returns each setting that names a column for `transform` to add, and that name."""
    task = settings.task
    if settings.threshold is not None and task in ("multiclass", "regression"):
        raise ValueError(f'threshold is for binary and multilabel tasks, but task is "{task}"')
    vectors = {"probability_col": settings.probability_col, "raw_prediction_col": settings.raw_prediction_col}
    for setting, usual in ("probability_col", "probability"), ("raw_prediction_col", "rawPrediction"):
        if task in CLASSIFYING:
            vectors[setting] = vectors[setting] or usual
        elif task == "regression" and vectors[setting]:
            raise ValueError(f'{setting} is for classes, but task is "regression"')
    named = [("output_col", name) for name in listed(settings.output_col)]
    named += [("prediction_col", settings.prediction_col), *vectors.items()]
    added = [(setting, name) for setting, name in named if name]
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
        if getattr(settings, name) not in (None, []) and settings.validation is None:
            raise ValueError(f"{name} needs validation: a share of the rows, a boolean column or a DataFrame")
    if settings.shards_on == "executors" and settings.servers:
        raise ValueError('shards_on="executors" starts private servers, so servers must not be set')
    if settings.label_col is None and settings.task in CLASSIFYING:
        raise ValueError(f'task="{settings.task}" needs a label_col')
    names = [name for name, _ in metrics.by_name(settings.metrics)]
    if clashes := [name for i, name in enumerate(names) if name in (*metrics.RESERVED, *names[:i])]:
        raise ValueError(f'metrics has the name "{clashes[0]}", which is taken: give a dict, with other names')
    wanted = metrics.wanted(settings.metrics, settings.monitor)
    if len(wanted) > metrics.MOST:
        raise ValueError(f"metrics may list at most {metrics.MOST}, got {len(wanted)}")
    if wanted and settings.label_col is None:
        raise ValueError("metrics need a label_col")
    if settings.task:
        metrics.check_task(wanted, settings.task)


def check_monitor(settings: Settings, *, own_figures: bool) -> None:
    """`own_figures` says that the user's evaluation step may return figures that only a task will see."""
    if not (monitor := metrics.monitored(settings.monitor, settings.metrics)):
        return
    name, maximize = monitor
    if name not in (known := metrics.wanted(settings.metrics, settings.monitor)) and not own_figures:
        choices = ", ".join(map(repr, dict.fromkeys(["validation_loss", *known, *metrics.BUILT_IN])))
        raise ValueError(f"monitor must be one of {choices}, got {settings.monitor!r}")
    if maximize is None:
        raise ValueError(f'monitor must say which way is better: "max:{name}" or "min:{name}"')
