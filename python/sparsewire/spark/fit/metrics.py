"""Metrics over the validation rows of all workers.

Each worker gathers `Figures`. Those add up exactly: most metrics need only sums, and the rest get every row.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...frameworks.base import Framework, parameters
from ...frameworks.figures import Figures
from ...frameworks.meaning import CLASSIFYING, Meaning, Task
from ...frameworks.settings import Settings

Array = NDArray[Any]

#: The tasks that each applies to, and whether more is better.
BUILT_IN: dict[str, tuple[tuple[Task, ...], bool]] = {
    "accuracy": (CLASSIFYING, True),
    "auc": (CLASSIFYING, True),
    "f1": (CLASSIFYING, True),
    "mae": (("regression",), False),
    "rmse": (("regression",), False),
}
#: The keys of a line of the history.
RESERVED = ("epoch", "samples", "loss", "validation_loss", "seconds")
MOST, LONGEST_NAME = 32, 64
#: Starts the names of the state that is kept here, and not by a learner.
OURS = "sparsewire:"


def by_name(metrics: Any) -> list[tuple[str, Any]]:
    """Reads the setting: one metric, a list of them, or a dict that names them. Built-in ones become lower case."""
    if isinstance(metrics, Mapping):
        return [(name, m.lower() if isinstance(m, str) else m) for name, m in metrics.items()]
    listed = [] if metrics is None else metrics if isinstance(metrics, list) else [metrics]
    return [(m.lower(), m.lower()) if isinstance(m, str) else (_name_of(m), m) for m in listed]


def _name_of(function: Any) -> str:
    function = getattr(function, "func", function)
    return str(getattr(function, "__name__", None) or getattr(function, "name", type(function).__name__))


def monitored(monitor: str | None, metrics: Any) -> tuple[str, bool | None] | None:
    """Returns the metric's name and whether more is better, if that is known. None stands for the validation loss."""
    direction, _, name = (monitor or "").partition(":")
    maximize, name = (direction == "max", name) if direction in ("min", "max") and name else (None, monitor or "")
    if name in ("", "loss", "validation_loss") and not maximize:
        return None
    known = dict(by_name(metrics))
    name = name.lower() if name not in known and name.lower() in BUILT_IN else name
    metric = known.get(name, name)
    return name, BUILT_IN[metric][1] if maximize is None and isinstance(
        metric, str
    ) and metric in BUILT_IN else maximize


def wanted(metrics: Any, monitor: str | None) -> dict[str, Any]:
    """A built-in metric that is monitored need not be listed too."""
    name = (monitored(monitor, metrics) or [""])[0]
    return ({name: name} if name in BUILT_IN else {}) | dict(by_name(metrics))


def prepared(settings: Settings, framework: type[Framework]) -> dict[str, Any]:
    """Is `wanted`, with each that is not built in made a function of label, score and weight. It may refuse one."""
    threshold, weighted = settings.threshold, settings.weight_col is not None

    def function(name: str, metric: Callable[..., Any]) -> Callable[..., Any]:
        if own := framework.own_metric(metric, threshold, weighted=weighted):
            return own
        taken = parameters(metric)
        if weighted and "sample_weight" not in taken:
            raise ValueError(f'the metric "{name}" cannot honour weight_col: give it an argument sample_weight')
        told = {"threshold": threshold} if threshold is not None and "threshold" in taken else {}
        return lambda label, score, weight: metric(
            label, score, **told, **({"sample_weight": weight} if weighted else {})
        )

    listed = wanted(settings.metrics, settings.monitor)
    return {name: metric if isinstance(metric, str) else function(name, metric) for name, metric in listed.items()}


def check_task(metrics: Mapping[str, Any], task: Task | None) -> None:
    for metric in metrics.values():
        if isinstance(metric, str) and task not in BUILT_IN[metric][0]:
            found = f'the task is "{task}"' if task else "the loss does not show the task, so set task"
            raise ValueError(f'metrics has "{metric}", which is for {" or ".join(BUILT_IN[metric][0])}, but {found}')


def add_outputs(
    figures: Figures, metrics: Mapping[str, Any], meaning: Meaning, threshold: float | None, rows: Mapping[str, Array]
) -> None:
    """`rows` has "output" and "label", both of shape (rows, values), and perhaps "weight"."""
    output, label = rows["output"], rows["label"].astype(np.float64)
    weight = rows.get("weight", np.ones(len(output)))[:, None]
    kinds = {metric if isinstance(metric, str) else "function" for metric in metrics.values()}
    if kinds & {"mae", "rmse"}:
        errors = meaning.numbers(output) - _alike(label, output)
        figures.add_state(f"{OURS}errors", [(weight * e).sum() for e in (abs(errors), errors**2, np.ones_like(errors))])
    if kinds & {"accuracy", "f1"}:
        truth, found = _marks(label, meaning), meaning.decide(output, threshold)
        found = _marks(found.reshape(len(found), -1), meaning)
        right = truth == found if meaning.task == "multilabel" else (truth == found).all(1, keepdims=True)
        figures.add_state(f"{OURS}right", [(weight * right).mean(1).sum(), weight.sum()])
        figures.add_state(f"{OURS}counts", [(weight * marks).sum(0) for marks in (truth & found, truth, found)])
    if kinds & {"auc", "function"}:
        for name, values in rows.items():
            figures.add_state(OURS + name, values, "rows")


def compute(figures: Figures, metrics: Mapping[str, Any], meaning: Meaning) -> dict[str, float]:
    state = {name.removeprefix(OURS): values for name, values in figures.state().items() if name.startswith(OURS)}
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            name: _built_in(metric, meaning, state) if isinstance(metric, str) else _call(metric, meaning, state)
            for name, metric in (metrics.items() if state else ())
        }


def reported(values: Mapping[str, float]) -> dict[str, float]:
    """Leaves out the loss, and any metric that has no value, as AUC has none for rows of one class."""
    return {name: value for name, value in values.items() if name not in RESERVED and math.isfinite(value)}


def _built_in(metric: str, meaning: Meaning, state: Mapping[str, Array]) -> float:
    if metric in ("mae", "rmse"):
        absolute, squared, weight = state["errors"]
        return float(absolute / weight if metric == "mae" else math.sqrt(squared / weight))
    if metric == "accuracy":
        return float(state["right"][0] / state["right"][1])
    if metric == "f1":
        hits, true, found = state["counts"]
        each = np.nan_to_num(2 * hits / (true + found))
        return float(each[1] if meaning.task == "binary" else (each * true).sum() / true.sum())
    truth, output = _marks(state["label"], meaning), state["output"]
    # Where it can, this ranks by the raw scores, which do not round to 1 as large probabilities do.
    scores = meaning.raw(output) if meaning.task == "multilabel" or meaning.width <= 2 else meaning.probability(output)
    weight = state.get("weight", np.ones(len(output)))
    areas = [area for t, s in zip(truth.T, scores.T, strict=True) if math.isfinite(area := _auc(t, s, weight))]
    return float(np.mean(areas)) if areas else math.nan


def _alike(label: Array, output: Array) -> Array:
    if label.shape != output.shape:
        raise ValueError(f"metrics compare {output.shape[1]} outputs a row with {label.shape[1]} labels: use eval_fn")
    return label


def _marks(label: Array, meaning: Meaning) -> Array:
    """Returns, for each row and class, whether the row is of it."""
    if meaning.task != "multilabel" and label.shape[1] == 1:
        return np.rint(label) == np.arange(max(2, meaning.width))  # type: ignore[no-any-return]
    label = _alike(label, np.empty((len(label), meaning.width), bool))
    return label > 0.5 if meaning.task == "multilabel" else label.argmax(1)[:, None] == np.arange(meaning.width)


def _auc(truth: Array, score: Array, weight: Array) -> float:
    """The chance that a row of the class scores above one that is not. A tie counts half."""
    level = np.unique(score, return_inverse=True)[1]
    positive, negative = np.bincount(level, weight * truth), np.bincount(level, weight * ~truth)
    return float((positive * (negative.cumsum() - negative / 2)).sum() / (positive.sum() * negative.sum()))


def _call(metric: Callable[..., Any], meaning: Meaning, rows: Mapping[str, Array]) -> float:
    label, score = rows["label"], meaning.numbers(rows["output"])
    if meaning.task in CLASSIFYING:
        score = meaning.probability(score)[:, 1:] if meaning.task == "binary" else meaning.probability(score)
        label = label if (label % 1).any() else label.astype(np.int64)
    label, score = (values[:, 0] if values.shape[1] == 1 else values for values in (label, score))
    return float(metric(label, score, rows.get("weight")))
