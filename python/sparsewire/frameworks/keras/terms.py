"""Finds what each term of a compiled loss is a mean over, so that the losses of several batches join exactly."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf
from keras.src.losses.loss import reduce_weighted_values

from .internals import intercepted
from .precision import NARROW

#: Stands for the count of a loss that is a sum.
_SUM = object()


class Term(NamedTuple):
    """The loss of one output, on one batch."""

    name: str
    loss_weight: float
    #: What it adds to the reported loss, but for `loss_weight`.
    value: Any
    #: The sum of its values, each times its row's weight, and the sum of those weights.
    total: Any
    weight: Any
    #: What Keras divides `total` by, or None if it is left a sum.
    divisor: Any
    #: That follows from the number of rows alone.
    by_rows: bool


class Terms:
    """Stands between a model's compiled loss and the losses of its outputs."""

    def __init__(self, model: Any) -> None:
        self._found: list[Term] = []
        self._graph: Any = None
        self._factors: Any = None
        if (compiled := getattr(model, "_compile_loss", None)) is None:
            return
        build = compiled.build

        def watch() -> None:
            compiled._flat_losses = [
                entry._replace(loss=functools.partial(self._compute, entry)) for entry in compiled._flat_losses
            ]

        def build_and_watch(labels: Any, outputs: Any) -> None:
            build(labels, outputs)
            watch()

        if compiled.built:
            watch()
        compiled.build = build_and_watch

    @contextlib.contextmanager
    def noted(self, factors: Any = None) -> Iterator[list[Term]]:
        """Lists the terms that the block computes, and multiplies each by its place in `factors`."""
        self._found, self._graph, self._factors = [], tf.compat.v1.get_default_graph(), factors
        try:
            yield self._found
        finally:
            self._found, self._graph, self._factors = [], None, None

    def _compute(self, entry: Any, label: Any, output: Any, sample_weight: Any = None) -> Any:
        loss = entry.loss
        if getattr(loss, "dtype", None) in NARROW:  # it would cast the labels to that
            loss._dtype = "float32"
        if tf.compat.v1.get_default_graph() is not self._graph:  # a tensor cannot leave a loop of the user's
            return loss(label, output, sample_weight)
        seen: list[tuple[Any, Any]] = []

        def note(call: Callable[..., Any], *arguments: Any) -> Any:
            values = call(*arguments)
            seen.append(_as_mean(values) if tf.is_tensor(values) and values.shape.rank == 0 else (values, None))
            return seen[-1][0]

        with intercepted(loss, "call", note):
            value = loss(label, output, sample_weight)
        values, own = seen[-1] if seen else _as_mean(value)
        rows = tf.cast(tf.shape(tf.nest.flatten(output)[0])[0], tf.float32)
        if not tf.is_tensor(values) or values.shape.rank == 0:  # the user's function has reduced them
            count, by_rows = rows if own is None or own is _SUM else own, own is None
            divisor = None if own is _SUM else count
            weight = count * (1 if sample_weight is None else tf.reduce_mean(tf.cast(sample_weight, tf.float32)))
        else:
            divisor, weight, by_rows = _counts(loss.reduction, values, output, sample_weight)
        scale = 1.0 if entry.loss_weights is None else float(entry.loss_weights)
        wide, place = tf.cast(value, tf.float32), len(self._found)
        total = tf.reduce_sum(wide) * (1 if divisor is None else divisor)
        self._found.append(Term(entry.name, scale, tf.reduce_mean(wide), total, weight, divisor, by_rows))
        return value if self._factors is None else value * tf.cast(self._factors[place], value.dtype)


def _counts(reduction: str | None, values: Any, output: Any, sample_weight: Any) -> tuple[Any, Any, bool]:
    """Returns a term's `divisor`, `weight` and `by_rows`."""
    masks = [mask for tensor in (values, output) if (mask := getattr(tensor, "_keras_mask", None)) is not None]
    mask, ones = functools.reduce(tf.logical_and, masks) if masks else None, tf.ones_like(values, tf.float32)
    weight = reduce_weighted_values(ones, sample_weight, mask, "sum", "float32")
    if reduction == "mean_with_sample_weight":
        return weight, weight, False
    if reduction not in ("mean", "sum_over_batch_size"):
        return None, weight, False
    return reduce_weighted_values(ones, None, mask, "sum", "float32"), weight, not masks and values.shape.rank == 1


def _as_mean(value: Any) -> tuple[Any, Any]:
    """Reads the count of a loss that is one number off its last step, if that is a mean, a sum or a division by data.

    Returns the loss, made 0 where it counts nothing, and the count or None.
    """
    if not tf.is_symbolic_tensor(value) or value.shape.rank != 0:
        return value, None
    kind, inputs = value.op.type, list(value.op.inputs)
    constant = [tf.get_static_value(given) is not None for given in inputs]
    if kind in ("RealDiv", "DivNoNan") and not constant[1]:
        return tf.math.divide_no_nan(*inputs), tf.abs(tf.cast(inputs[1], tf.float32))
    if kind == "Sum" and inputs[0].op.type not in ("RealDiv", "DivNoNan"):
        return value, _SUM
    if kind == "Mean":
        count = tf.size(inputs[0])
        return tf.where(count > 0, value, tf.zeros_like(value)), tf.cast(count, tf.float32)
    if kind in ("Identity", "Cast", "Neg", "Mul", "RealDiv") and constant.count(False) == 1:
        mean, count = _as_mean(inputs[place := constant.index(False)])
        if count is not None and (kind != "RealDiv" or place == 0):
            inputs[place] = mean
            if kind in ("Identity", "Cast"):
                return tf.cast(mean, value.dtype), count
            return {"Neg": tf.negative, "Mul": tf.multiply, "RealDiv": tf.divide}[kind](*inputs), count
    return value, None
