"""Runs a Keras model's own `train_step`, on one batch or on the parts of one."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from . import devices, optimizers, precision
from .internals import intercepted, layers_of
from .terms import Terms

#: For each time that a step calls an optimizer, the gradients that it hands over.
Gradients = list[list[Any]]


class TrainingStep:
    """The parts of a batch give the gradient of the whole, and optimizers see one step.

    Keras's own accumulation takes the parts' plain mean, and runs schedules and moving averages once for each part.
    """

    def __init__(self, model: Any, terms: Terms, device: str, *, bfloat16: bool) -> None:
        self._model, self._terms, self._bfloat16 = model, terms, bfloat16
        run = functools.partial(devices.compile_on, device, eagerly=model.run_eagerly)
        self._whole, self._count = run(self._run_whole), run(self._run_count)
        self._part, self._last_part = run(self._run_part), run(self._run_part)  # only a first call may make variables
        self._by_rows = False  # is known to hold for all terms

    def __call__(self, parts: Sequence[Any], rows: Sequence[int]) -> Any:
        """Returns the loss."""
        if len(parts) == 1:
            return self._whole(parts[0])
        for optimizer in optimizers.held_by(self._model):
            if optimizer is not optimizers.inner(optimizer) and not optimizer.built:  # or its scale is a constant
                optimizer.build(self._model.trainable_variables)
        shares = np.array(rows, np.float32) / sum(rows)
        sums: Gradients = []
        losses = []
        *first, last = zip(parts, map(tf.constant, shares), self._factors(parts, shares), strict=True)
        for arguments in first:
            loss, gradients = self._part(*arguments, None)
            sums = list(map(_added, sums, gradients)) if sums else gradients
            losses.append(loss)
        losses.append(self._last_part(*last, sums)[0])
        return None if losses[0] is None else tf.add_n(losses)

    def _factors(self, parts: Sequence[Any], shares: Any) -> list[Any]:
        """A part counts by its share of the rows, which suits regularisers. These give each term its own share."""
        if self._by_rows or getattr(self._model, "_compile_loss", None) is None:
            return [None] * len(parts)
        divisors = [self._count(part) for part in parts]
        own = np.ones((len(parts), len(divisors[0])), np.float32)  # the parts of a sum all count in full
        for term, counts in enumerate(zip(*divisors, strict=True)):
            if counts[0] is not None:
                own[:, term] = np.array(counts) / (np.sum(counts) or 1)
        return [tf.constant(factors) for factors in own / shares[:, None]]

    def _run_whole(self, data: Any) -> Any:
        with self._terms.noted():
            return self._step(data)

    def _run_part(self, data: Any, share: Any, factors: Any, earlier: Gradients | None) -> tuple[Any, Gradients]:
        """Returns the part's gradients or, given those of the `earlier` parts, applies them all."""
        found: Gradients = []

        def gather(apply: Callable[..., Any], gradients: Sequence[Any], *variables: Any, **named: Any) -> None:
            found.append([g if g is None else tf.convert_to_tensor(g) * tf.cast(share, g.dtype) for g in gradients])
            if earlier is not None:
                apply(_added(earlier[len(found) - 1], found[-1]), *variables, **named)

        with self._terms.noted(factors), self._instead_of_optimizers(gather):
            loss = self._step(data)
        return loss if loss is None else share * tf.cast(loss, tf.float32), found if earlier is None else []

    def _run_count(self, data: Any) -> list[Any]:
        """Leaves the model as it was. The graph drops the gradients, which nothing uses."""
        state = [v for layer in layers_of(self._model) if layer.trainable for v in layer._non_trainable_variables]
        before = [tf.identity(variable.value) for variable in state]
        with self._terms.noted() as terms, self._instead_of_optimizers(lambda *_, **__: None):
            self._step(data)
        for variable, values in zip(state, before, strict=True):
            variable.assign(values)
        self._by_rows = all(term.by_rows for term in terms)
        return [term.divisor for term in terms]

    @contextlib.contextmanager
    def _instead_of_optimizers(self, apply: Callable[..., None]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for optimizer in optimizers.held_by(self._model):
                stack.enter_context(intercepted(optimizer, "apply", apply))
            yield

    def _step(self, data: Any) -> Any:
        self._model.reset_metrics()
        with precision.in_bfloat16(self._model) if self._bfloat16 else contextlib.nullcontext():
            return self._model.train_step(data).get("loss")


def _added(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    return [a if b is None else b if a is None else a + b for a, b in zip(first, second, strict=True)]
