"""Tries the loss on a few rows, to settle how it takes its labels and what it makes of the output."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ...core.errors import DataError
from .. import loss_probe
from ..base import Evidence, Facts, match
from ..figures import Figures
from ..seeding import seeded
from ..signature import Signature
from . import evidence, outputs
from .collate import Batch
from .loss_watch import Call, Watch, differ_in_ones
from .losses import Loss, Objective
from .terms import record

MakeLoss = Callable[[Signature, Watch], Loss]
Shapes = Sequence[Sequence[int] | None]
_MOST_TRIALS = 64


def first_label(signature: Signature, batch: Batch) -> int | None:
    """Returns the place of the first output's label, if it has one of its own."""
    names = [source.name for source in signature.of("label")]
    return None if batch.label is None else names.index(signature.output) if signature.output in names else 0


def label_at(batch: Batch, place: int) -> torch.Tensor:
    label: torch.Tensor = batch.label[place] if isinstance(batch.label, tuple) else batch.label
    return label


def try_function(
    make: MakeLoss, module: torch.nn.Module, signature: Signature, batches: Sequence[Batch], facts: Facts | None
) -> Evidence:
    """For a `loss_fn`. The module is in training mode."""
    plain = make(signature, Watch())
    made = [plain.output(module, batch) for batch in batches]
    shapes = [] if plain.stock or batches[0].label is None else _label_shapes(make, signature, made, batches)
    signature, output, batch = _given_as(signature, shapes), made[0], batches[0]
    calls: list[Call] = []
    make(signature, Watch(calls)).of(output, batch)
    found, first = Evidence(), next(iter(outputs.tensors(output).values()), None)
    if first is not None and facts and (place := first_label(signature, batch)) is not None:
        loss, label = make(signature, Watch([])), label_at(batch, place)
        side_by_side = isinstance(batch.label, tuple) and len(outputs.tensors(output)) == 1 < len(batch.label)
        if side_by_side:
            label = torch.cat([part.reshape(batch.size, -1).double() for part in batch.label], 1)
        weight = None if batch.weight is None else torch.ones_like(batch.weight)

        def ask(made_up: Any, values: Any) -> float:
            first.data = torch.as_tensor(made_up).to(first)  # so it changes inside whatever holds it
            truth = torch.as_tensor(values).to(label)
            labels: Any = truth
            if side_by_side:
                parts = truth.split([part[0].numel() for part in batch.label], 1)
                labels = tuple(new.reshape(old.shape).to(old) for new, old in zip(parts, batch.label, strict=True))
            elif isinstance(batch.label, tuple):
                labels = (*batch.label[:place], truth, *batch.label[place + 1 :])
            with seeded(0):
                return float(loss.of(output, dataclasses.replace(batch, label=labels, weight=weight)).detach())

        called = evidence.from_calls(calls, first, label)
        found = loss_probe.joined(called, loss_probe.ask(ask, first.shape, label.shape, facts, signature.training_form))
    return dataclasses.replace(found, ignored_label=evidence.ignored_label(calls), given_as=shapes)


def _given_as(signature: Signature, shapes: Shapes) -> Signature:
    for place, shape in enumerate(shapes, len(signature.of("feature"))):
        signature = signature.with_source(place, given_as=shape)
    return signature


def _label_shapes(make: MakeLoss, signature: Signature, made: Sequence[Any], batches: Sequence[Batch]) -> Shapes:
    """The function may expect (rows,) or (rows, 1). The wrong one fails, or is broadcast to (rows, rows)."""
    sources, found = signature.of("label"), outputs.tensors(made[0])
    partners = (
        [found[name] for name in match([s.name for s in sources], list(found), "label_col")]
        if len(found) >= len(sources)
        else []
    )
    choices = []
    for place, source in enumerate(sources):
        own = tuple(label_at(batches[0], place).shape[1:])
        theirs = [tuple(partners[place].shape[1:])] if partners else []
        shapes = [shape for shape in (*theirs, own, (), (1,)) if differ_in_ones(shape, own)]
        choices.append([None] if source.padding else [None if s == own else list(s) for s in dict.fromkeys(shapes)])
    results: list[tuple[Shapes, float]] = []
    errors: list[Exception] = []
    for choice in itertools.islice(itertools.product(*choices), _MOST_TRIALS):
        loss, spreads = make(_given_as(signature, choice), Watch([])), []
        try:
            for output, batch in zip(made, batches, strict=True):
                with seeded(0), _Broadcasts(batch.size) as broadcasts:
                    value = float(loss.of(output, batch).detach())
                spreads.append(broadcasts.seen)
        except Exception as error:
            errors.append(error)
        else:
            results += [] if all(spreads) else [(choice, value)]
    if len(errors) == min(_MOST_TRIALS, math.prod(map(len, choices))):
        raise errors[0]
    values = [value for _, value in results if math.isfinite(value)]
    if not results or any(not math.isclose(value, values[0], rel_tol=1e-4, abs_tol=1e-7) for value in values):
        fault = "gives another value for each" if results else "broadcasts each against the output"
        raise DataError(
            f'column "{sources[0].name}" could have the shape (rows,) or (rows, 1), and loss_fn {fault}: '
            "give the label its shape there, as in label.view(-1) or label.view_as(output)"
        )
    return results[0][0]


class _Broadcasts(torch.overrides.TorchFunctionMode):
    """Notices an operation that pairs every row's output with every row's label."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self._rows, self.seen = rows, False

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        given = [a for a in args if isinstance(a, torch.Tensor) and a.ndim and len(a) == self._rows]
        for a, b in itertools.combinations(given if isinstance(result, torch.Tensor) else (), 2):
            crossed = a.ndim != b.ndim and a.requires_grad != b.requires_grad
            self.seen |= crossed and result.numel() > max(a.numel(), b.numel())
        return result


@torch.no_grad()
def check_accumulation(objective: Objective, module: torch.nn.Module, whole: Batch, parts: Sequence[Batch]) -> None:
    """Compares the loss of one batch with that of its parts. The module is in evaluation mode."""

    def joined(batches: Sequence[Batch]) -> float:
        figures = Figures()
        for batch in batches:
            record(figures, "loss", objective.terms(module, batch), batch.size)
        return figures.numbers().get("loss", 0.0)

    values = []
    with contextlib.suppress(Exception):  # a loss may need what the module gives only in training
        values = [joined([whole]), joined([whole]), joined(parts)]
    repeatable = len(values) == 3 and values[0] == values[1]
    if repeatable and not math.isclose(values[0], values[2], rel_tol=1e-3, abs_tol=1e-6):
        raise DataError(
            "accumulate cannot give the gradient of one large batch, since this loss is neither a mean nor a sum over "
            f"rows or tokens: it is {values[0]:.5g} for a batch, and {values[2]:.5g} for its parts. "
            "Raise batch_size instead"
        )
