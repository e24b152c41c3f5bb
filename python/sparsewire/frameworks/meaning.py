"""What a model's first output stands for, and the predictions that follow from it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from ..core.errors import DataError

Task = Literal["binary", "multiclass", "multilabel", "regression"]
TASKS: tuple[Task, ...] = get_args(Task)
CLASSIFYING: tuple[Task, ...] = ("binary", "multiclass", "multilabel")
#: What the last layer has done already: nothing, a sigmoid or a softmax, or the logarithm of one.
Form = Literal["logits", "probabilities", "logarithms"]
FORMS: tuple[Form, ...] = get_args(Form)
Rows = Any  # a NumPy array

_TINY = float(np.finfo(np.float32).tiny)


@dataclass(frozen=True)
class Meaning:
    """The methods take outputs of shape (rows, width). A `task` or a `form` of None is not known."""

    task: Task | None = None
    form: Form | None = None
    width: int = 0  # of a row's output; 0 is not known
    #: A multilabel row lists the numbers of its labels, as Spark's evaluator wants, instead of a 0 or 1 for each.
    listed: bool = False
    #: A regression's output is the logarithm of its number, as under a Poisson loss.
    exponent: bool = False

    def __post_init__(self) -> None:
        if (self.task == "binary" and self.width > 2) or (self.task == "multiclass" and self.width == 1):
            wanted = "one output or two" if self.task == "binary" else "an output for each class"
            raise DataError(f'task="{self.task}" needs {wanted}, but the model gives {self.width} for each row')

    def check_form(self) -> None:
        if self.form is None:
            raise DataError(
                "the model's output may be logits or probabilities, since it is bounded but does not end in a sigmoid "
                'or a softmax: set output_form to "logits", "probabilities" or "logarithms"'
            )

    def logits(self, output: Rows) -> Rows:
        output = output.astype(np.float64)
        if self.form == "logits":
            return output
        chance = self._chances(output)
        logarithm = np.log(np.maximum(chance, _TINY))
        return logarithm - np.log(np.maximum(1 - chance, _TINY)) if self._independent(output) else logarithm

    def probability(self, output: Rows) -> Rows:
        """One output stands for the second of two classes, and gives both their probabilities."""
        if self.form == "logits":
            logits = output.astype(np.float64)
            shift = np.logaddexp(0, logits) if self._independent(output) else logits.max(1, keepdims=True)
            chance = np.exp(logits - shift)
        else:
            chance = self._chances(output)
        if not self._independent(output):
            return chance / np.maximum(chance.sum(1, keepdims=True), _TINY)
        return np.hstack([1 - chance, chance]) if self._one_of_two(output) else chance

    def raw(self, output: Rows) -> Rows:
        """Spark's binary evaluator ranks rows by the second of two scores alone, so that must be the margin."""
        logits = self.logits(output)
        if self.task == "multilabel" or logits.shape[1] > 2:
            return logits
        margin = logits if logits.shape[1] == 1 else logits[:, 1:] - logits[:, :1]
        return np.hstack([-margin, margin]) / (2 if self.task == "multiclass" else 1)

    def decide(self, output: Rows, threshold: float | None) -> Rows:
        """Returns each row's class, its 0 or 1 for each label, or its numbers."""
        if self.task == "multilabel":
            return (self.probability(output) > (0.5 if threshold is None else threshold)).astype(np.float64)
        if self.task == "binary" or threshold is not None:
            return (self.probability(output)[:, 1] > (0.5 if threshold is None else threshold)).astype(np.float64)
        return self.numbers(output) if self.task == "regression" else self.one_number(output, None)

    def numbers(self, output: Rows) -> Rows:
        return np.exp(output.astype(np.float64)) if self.exponent else output.astype(np.float64)

    def one_number(self, output: Rows, threshold: float | None) -> Rows:
        """The prediction of a model with one output, or else the likeliest class or label."""
        if self.task == "binary" or threshold is not None:
            return self.decide(output, threshold)
        return self.numbers(output[:, 0]) if output.shape[1] == 1 else output.argmax(1).astype(np.float64)

    def _chances(self, output: Rows) -> Rows:
        output = output.astype(np.float64)
        return np.clip(np.exp(output) if self.form == "logarithms" else output, 0, 1)

    def _independent(self, output: Rows) -> bool:
        """Whether each output has a probability of its own, rather than a share of one."""
        unexplained = self.task not in CLASSIFYING and self.form == "probabilities"
        return output.shape[1] == 1 or self.task == "multilabel" or unexplained

    def _one_of_two(self, output: Rows) -> bool:
        return output.shape[1] == 1 and self.task != "multilabel"


def form_of_values(output: Rows) -> Form | None:
    """Neither probabilities nor their logarithms have both signs."""
    return "probabilities" if sums_to_one(output) else "logits" if (output < 0).any() and (output > 0).any() else None


def sums_to_one(output: Rows) -> bool:
    """Shows a softmax however it was written."""
    return output.shape[1] > 1 and bool((output >= 0).all() and np.allclose(output.sum(1), 1, rtol=0, atol=1e-5))
