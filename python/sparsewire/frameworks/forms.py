"""Reads whether an output is logits or probabilities from the operations that made it.

A learnt layer makes logits of whatever goes in, and a sigmoid or a softmax makes probabilities. A multiple of
a tanh that reaches beyond one is capped logits. Anything else that bounds a value, or computes with probabilities other
than by a mean or a product, makes it unknown.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from .meaning import FORMS, Form

#: "keeps" moves, picks or averages values, and "joins" puts several tensors side by side.
Kind = Literal[
    "constant",
    "weights",
    "opaque",
    "probabilities",
    "logarithms",
    "logits",
    "layer",
    "keeps",
    "joins",
    "tanh",
    "bounds",
    "clips",
    "exp",
    "log",
    "add",
    "multiply",
    "divide",
    "other",
]


class Operation(NamedTuple):
    """One node of a framework's graph."""

    kind: Kind
    given: Sequence[Any] = ()
    #: The constant that it multiplies or divides by.
    factor: float | None = None


class _Value(NamedTuple):
    #: A Form, "constant", "weights" for what depends on no row, "tanh", or "unknown".
    kind: str
    #: Of probabilities or a tanh: the multiple of one that it is.
    scale: float = 1.0


_UNKNOWN, _LOGITS, _WEIGHTS, _CONSTANT = map(_Value, ("unknown", "logits", "weights", "constant"))


def form(output: Any, describe: Callable[[Any], Operation]) -> Form | None:
    @functools.cache
    def value(node: Any) -> _Value:
        operation = describe(node)
        if operation.kind in ("constant", "weights", "probabilities", "logarithms", "logits"):
            return _Value(operation.kind)
        if operation.kind == "layer":  # the weights come last, and end the search
            return _LOGITS if any(value(n) in (_LOGITS, _WEIGHTS) for n in reversed(operation.given)) else _UNKNOWN
        given = [found for found in map(value, operation.given) if found != _CONSTANT]
        return _UNKNOWN if operation.kind == "opaque" else _combined(operation, given) if given else _CONSTANT

    try:
        found = value(output)
    except RecursionError:
        return None
    if found.kind == "tanh" and found.scale > 1:
        return "logits"
    forms: dict[str, Form] = {"weights": "logits", **{name: name for name in FORMS}}
    return forms.get(found.kind) if _is_one(found.scale) else None


def _is_one(scale: float) -> bool:
    return math.isclose(scale, 1, rel_tol=1e-3)


def _combined(operation: Operation, given: list[_Value]) -> _Value:
    kind, kinds = operation.kind, {each.kind for each in given}
    if kinds == {"weights"} or (kind in ("keeps", "joins") and len(set(given)) == 1):
        return given[0]
    if kinds == {"logarithms"} and kind == "exp":
        return _Value("probabilities")
    if kinds == {"probabilities"}:
        return _of_probabilities(operation, [each.scale for each in given])
    if kind == "tanh":
        return _Value("tanh")
    if kinds == {"tanh"}:
        return _scaled(operation, given[0])
    if kind in ("bounds", "clips", "exp") or (kind == "divide" and len(given) == 2 and given[1] != _WEIGHTS):
        return _UNKNOWN
    return _LOGITS if "logits" in kinds and (kind != "joins" or kinds <= {"logits", "weights"}) else _UNKNOWN


def _of_probabilities(operation: Operation, scales: list[float]) -> _Value:
    """Follows a product, and a mean that is written as a sum and a division."""
    kind = operation.kind
    if kind == "log":
        return _Value("logarithms") if _is_one(scales[0]) else _UNKNOWN
    if kind in ("add", "clips"):
        return _Value("probabilities", sum(scales))
    if kind == "multiply" and len(scales) == 2:
        return _Value("probabilities", math.prod(scales))
    return _scaled(operation, _Value("probabilities", scales[0]))


def _scaled(operation: Operation, value: _Value) -> _Value:
    if not (factor := operation.factor):
        return _UNKNOWN
    return _Value(value.kind, value.scale * factor if operation.kind == "multiply" else value.scale / factor)
