"""Asks a loss what a model's first output means. What the loss is least at is what the model will learn to give."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .base import Evidence, Facts
from .meaning import Form, Meaning

Array = NDArray[Any]
#: The loss for a made-up output and a made-up label.
Loss = Callable[[Array, Array], float]


def ask(function: Loss, output: Sequence[int], label: Sequence[int], facts: Facts, form: Form | None) -> Evidence:
    """`output` and `label` are the shapes of a batch's."""
    rows, width, size = output[0], math.prod(output[1:]), math.prod(label)

    def loss(made_up: Array, truth: Array) -> float:
        try:
            value = function(made_up.reshape(output), truth.reshape(label))
        except Exception:  # such as a value outside its domain
            return math.inf
        return value if math.isfinite(value) else math.inf

    if size == rows < rows * width:
        classes = facts.whole and facts.high < width and _prefers_its_class(loss, rows, width, facts, form)
        return Evidence("multiclass") if classes else Evidence()
    if size != rows * width:
        return Evidence()
    truth, step = np.linspace(facts.low, facts.high, size), (facts.high - facts.low or 1) / 50
    truth = truth.round() if facts.whole else truth
    marks = facts.whole and (facts.low, facts.high) == (0, 1)
    if _is_least(loss, truth, truth, step):
        return Evidence("regression")
    if marks and form is not None and _prefers_its_side(loss, truth, form):
        return _of_marks(loss, rows, width, form)
    positive = np.maximum(truth, 1 if facts.whole else step)
    return Evidence("regression", exponent=True) if _is_least(loss, np.log(positive), positive, 0.02) else Evidence()


def _is_least(loss: Loss, at: Array, truth: Array, step: float) -> bool:
    """Nothing near is better, for the low values or the high ones, and far off in both directions is worse."""
    least, high = loss(at, truth), at > at.mean()
    shifts = [step * rows for rows in (True, high, ~high)] + [(at - at.mean()) / 50]
    near = [loss(at + sign * shift, truth) for shift in shifts for sign in (-1, 1)]
    return least <= min(near) and least < min(loss(at - 50 * step, truth), loss(at + 50 * step, truth))


def _in_form(logits: Array, form: Form | None, *, each: bool) -> Array:
    if form in ("logits", None):
        return logits
    chances: Array = Meaning("multilabel" if each else "multiclass", "logits").probability(logits)
    return chances if form == "probabilities" else np.log(chances)


def _prefers_its_side(loss: Loss, truth: Array, form: Form) -> bool:
    """Each mark is asked by itself, so that one's gain cannot hide the other's loss."""

    def prefers(mark: float) -> bool:
        margins = (np.where(truth == mark, size, 0.5) * (2 * truth - 1) for size in (8, 0.5, -0.5, -8))
        sure, unsure, wrong, badly = (loss(_in_form(each[:, None], form, each=True), truth) for each in margins)
        return sure <= unsure < wrong <= badly

    return all(map(prefers, np.unique(truth)))


def _of_marks(loss: Loss, rows: int, width: int, form: Form) -> Evidence:
    """Raising all of a row's logits changes nothing under a softmax."""
    if width == 1:
        return Evidence("binary")
    truth = np.eye(1, width).repeat(rows, 0)
    together = math.isclose(loss(truth, truth), loss(truth + 1, truth), rel_tol=1e-4)
    return Evidence("multiclass" if together else "multilabel") if form == "logits" else Evidence()


def _prefers_its_class(loss: Loss, rows: int, width: int, facts: Facts, form: Form | None) -> bool:
    def scores(favourite: int) -> Array:
        return _in_form(4 * np.eye(1, width, favourite).repeat(rows, 0), form, each=False)

    verdicts = []
    for own in {max(0, int(facts.low)), int(facts.high)}:
        truth = np.full(rows, own)
        others = loss(scores(width), truth), loss(scores((own + 1) % width), truth)  # the first favours none
        if math.isfinite(others[0]):  # it is not for the label that the loss ignores
            verdicts.append(loss(scores(own), truth) < min(others))
    return bool(verdicts) and all(verdicts)


def joined(called: Evidence, asked: Evidence) -> Evidence:
    """`called` is what a call of a stock loss shows. One for numbers may be only a part of the whole."""
    return asked if called.task in (None, "regression") and asked.task else called
