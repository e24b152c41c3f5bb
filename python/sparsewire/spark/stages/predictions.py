"""Decides which columns `transform` can add, and computes them from a model's outputs."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.errors import DataError
from ...frameworks.base import match
from ...frameworks.meaning import CLASSIFYING, Meaning
from ...frameworks.settings import Settings
from ...frameworks.signature import Signature
from .checks import added_columns

VECTORS = ("probability_col", "raw_prediction_col")
_SET_TASK = 'set task to "binary", "multiclass", "multilabel" or "regression"'
_TWO_CLASSES = ("binary", 1), ("binary", 2), ("multiclass", 2)


def as_served(settings: Settings, signature: Signature) -> tuple[Settings, Signature]:
    """Applies what has been declared since the fit, and leaves out a `prediction` whose meaning is unknown.

    Any column that was asked for by name is refused instead.
    """
    if settings.predict_fn is not None:  # whose columns take the place of all these
        return dataclasses.replace(settings, prediction_col=None), signature
    meaning, form = signature.meaning, settings.output_form
    task = settings.task or meaning.task
    exponent = task == "regression" and (form == "logarithms" if form else meaning.exponent)
    meaning = dataclasses.replace(meaning, task=task, form=form or meaning.form, exponent=exponent)
    signature = signature.changed(meaning=meaning)
    if settings.threshold is not None and not settings.task and (task, meaning.width) not in _TWO_CLASSES:
        raise ValueError('threshold needs task="binary" or "multilabel", since the loss does not show two classes')
    if not (signature.settled or meaning.width):  # it has no record of its output, and predicts as it always has
        return settings, signature
    asked = [setting for setting, name in added_columns(settings) if setting in VECTORS]
    if asked and task not in CLASSIFYING:
        raise DataError(f"{asked[0]} needs classes, which the loss does not show: {_SET_TASK}")
    if asked or settings.threshold is not None:
        meaning.check_form()
    if task is not None and (meaning.form is not None or task != "binary"):
        return settings, signature
    if settings.prediction_col not in (None, "prediction"):
        raise DataError(f"prediction_col is set, but the loss does not show what the output means: {_SET_TASK}")
    return dataclasses.replace(settings, prediction_col=None), signature


def check_before_training(settings: Settings, signature: Signature) -> None:
    served, meaning = as_served(settings, signature)[0], signature.meaning
    if (settings.metrics or settings.monitor) and meaning.task in CLASSIFYING:
        meaning.check_form()
    scored = meaning.width and signature.of("label") and not any(s.padding or s.made for s in signature.of("label"))
    if scored and settings.predict_fn is None and settings.prediction_col and not served.prediction_col:
        message = "the loss does not show what the output means, so transform will add no prediction"
        warnings.warn(f"{message}: {_SET_TASK}", stacklevel=1)


def is_array(settings: Settings, meaning: Meaning) -> bool:
    """Whether a row's prediction is several values."""
    return settings.task == "multilabel" or (meaning.task == "regression" and meaning.width > 1)


def compute(outputs: Mapping[str, NDArray[Any]], rows: int, settings: Settings, meaning: Meaning) -> Iterator[Any]:
    """Yields a batch's values for each added column."""
    first = next(iter(outputs.values())).reshape(rows, -1)
    for setting, name in added_columns(settings):
        if setting == "prediction_col":
            yield _prediction(first, settings, meaning)
        elif setting in VECTORS:
            yield meaning.probability(first) if setting == "probability_col" else meaning.raw(first)
        elif isinstance(wanted := settings.output_col, list):
            output = outputs[own := match(wanted, list(outputs), "output_col")[wanted.index(name)]]
            if rows > 1 and output.shape[:1] != (rows,):
                raise ValueError(f'output "{own}" has shape {output.shape}, so it does not start with the {rows} rows')
            yield output.reshape(rows, -1)
        else:
            yield outputs.get(name, first).reshape(rows, -1)


def _prediction(output: NDArray[Any], settings: Settings, meaning: Meaning) -> Any:
    if not is_array(settings, meaning):
        return meaning.one_number(output, settings.threshold)
    decided = meaning.decide(output, settings.threshold)
    return [np.flatnonzero(row).astype(float) for row in decided] if meaning.listed else decided
