"""Takes a batch's loss apart into the means that it is a sum of, so that batches join as one large batch would."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

from ..figures import Figures

_T: Any = torch.Tensor
_MEANS, _SUMS = {torch.mean, _T.mean}, {torch.sum, _T.sum, torch.dot, _T.dot}
_ADDS = {torch.add, _T.add, _T.add_, _T.__add__, _T.__radd__, _T.__iadd__}
_SUBTRACTS = {torch.sub, _T.sub, _T.sub_, _T.__sub__, _T.__isub__}
_PRODUCTS = {torch.mul, _T.mul, _T.mul_, _T.__mul__, _T.__rmul__, _T.__imul__}
_QUOTIENTS = {torch.div, torch.true_divide, _T.div, _T.div_, _T.__truediv__, _T.__itruediv__}
_NEGATIONS = {torch.neg, _T.neg, _T.__neg__}
_COPIES = {_T.float, _T.double, _T.to, _T.cpu, _T.clone, _T.detach, _T.squeeze, *_MEANS, *_SUMS}
_CLAMPS = {torch.clamp, torch.clamp_min, _T.clamp, _T.clamp_min, _T.clip}
_OVER_CLASSES = {F.cross_entropy, F.nll_loss}


@dataclass(frozen=True)
class Term:
    """A part of a loss, which is a mean over `count` things. None counts the batch's rows."""

    value: torch.Tensor
    count: Callable[[], float] | None = None
    #: It is a plain sum so far, so whatever divides it is its count.
    summed: bool = False
    #: The user's own code divided by the count, so its gradient is NaN where that is 0.
    divided: bool = False

    def over(self, rows: int) -> float:
        return 1.0 if self.summed else float(rows) if self.count is None else self.count()


def counted(label: torch.Tensor, weight: Any, ignored: int) -> torch.Tensor:
    """Returns what each class label adds to the divisor of PyTorch's losses."""
    kept = label != ignored
    return kept if weight is None else weight[label * kept] * kept


def record(figures: Figures, name: str, terms: list[Term], rows: int) -> None:
    """Adds a batch's value, so that the figure is what one batch of all rows would give."""
    if terms[0].summed:
        figures.add(name, float(terms[0].value), "sum")
        return
    for place, term in enumerate(terms):
        figures.add_mean(name, float(term.value), term.over(rows), place)


class Terms(torch.overrides.TorchFunctionMode):
    """Follows the single numbers that the code in its block computes. `of` then takes one of them apart."""

    def __init__(self) -> None:
        super().__init__()
        self._known: dict[int, tuple[torch.Tensor, list[Term]]] = {}  # holding a tensor keeps its id from others
        self._unclamped: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # counts that are kept from being 0

    def __enter__(self) -> Terms:
        super().__enter__()
        return self

    def of(self, value: Any) -> list[Term]:
        """The terms add up to `value`. Those that count rows come as one, the last.

        A sum beside means is taken for a penalty on the weights, which is the same in every batch.
        """
        terms = self._of(value)
        rest, summed = [term.value for term in terms if term.count is None], all(term.summed for term in terms)
        return [term for term in terms if term.count] + ([Term(sum(rest[1:], rest[0]), None, summed)] if rest else [])

    def _of(self, value: Any) -> list[Term]:
        return self._known[id(value)][1] if id(value) in self._known else [Term(torch.as_tensor(value).clone())]

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        # First, because the operation may change its argument in place.
        terms = self._arithmetic(func, args) if not kwargs and any(id(a) in self._known for a in args) else None
        result = func(*args, **kwargs)
        if func in _CLAMPS and result.ndim == 0:
            self._unclamped[id(result)] = result, args[0]
        if isinstance(result, torch.Tensor) and result.ndim == 0 and result.is_floating_point():
            if terms := terms or _reduction(func, args, kwargs, result):
                self._known[id(result)] = result, terms
            elif args and result is args[0]:
                self._known.pop(id(result), None)
        return result

    def _arithmetic(self, func: Any, args: tuple[Any, ...]) -> list[Term] | None:
        if any(isinstance(a, torch.Tensor) and a.ndim for a in args):
            return None
        if func in _COPIES:
            return self._of(args[0])
        if func in _NEGATIONS:
            return _scaled(self._of(args[0]), -1)
        if func in _ADDS or func in _SUBTRACTS:
            first, second = ([] if isinstance(a, (int, float)) and a == 0 else self._of(a) for a in args)
            return first + (second if func in _ADDS else _scaled(second, -1))
        if func in _PRODUCTS:
            own, factor = args if id(args[0]) in self._known else args[::-1]
            return None if id(factor) in self._known else _scaled(self._of(own), factor)
        if func in _QUOTIENTS and id(args[0]) in self._known:
            terms, divisor = self._of(args[0]), args[1]
            if all(term.summed for term in terms) and not getattr(divisor, "requires_grad", False):
                count = self._unclamped.get(id(divisor), [divisor])[-1]
                return [Term(args[0] / divisor, lambda: float(count), divided=True)]
            return None if id(divisor) in self._known else _scaled(terms, 1 / divisor)
        return None


def _scaled(terms: list[Term], factor: Any) -> list[Term]:
    return [Term(term.value * factor, term.count, term.summed, term.divided) for term in terms]


def _reduction(func: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], result: torch.Tensor) -> list[Term] | None:
    if func in _SUMS or kwargs.get("reduction") == "sum":
        return [Term(result.clone(), summed=True)]
    if func in _OVER_CLASSES:
        weight, ignored = kwargs.get("weight"), kwargs.get("ignore_index", -100)
        if args[1].is_floating_point():
            size = args[0].numel() // args[0].shape[min(1, args[0].ndim - 1)]
            return [Term(result.clone(), lambda: size)]
        label = args[1]
        return [Term(result.clone(), lambda: float(counted(label, weight, ignored).sum()))]
    if func in _MEANS or (kwargs.get("reduction") == "mean" and isinstance(args[0], torch.Tensor)):
        size = args[0].numel()
        return [Term(result.clone(), lambda: size)]
    return None


class Accumulation:
    """Gives weights the gradient of one large batch, from its parts' terms. Each term has gradients of its own."""

    def __init__(self, weights: list[torch.Tensor]) -> None:
        self._weights = weights
        self._gradients: list[list[torch.Tensor | None]] = []
        self._totals: list[Any] = []
        self._counts: list[float] = []

    def add(self, terms: list[Term], rows: int, backward: Callable[..., None] = torch.autograd.backward) -> None:
        for place, term in enumerate(terms):
            if place == len(self._counts):
                self._gradients.append([None] * len(self._weights))
                self._totals.append(0.0)
                self._counts.append(0.0)
            if not (count := term.over(rows)):
                continue
            self._totals[place] += term.value.detach() * count
            self._counts[place] = 1.0 if term.summed else self._counts[place] + count
            if term.value.requires_grad:
                for weight, gradient in zip(self._weights, self._gradients[place], strict=True):
                    weight.grad = gradient
                backward(term.value * count, retain_graph=place < len(terms) - 1)
                self._gradients[place] = [weight.grad for weight in self._weights]

    def finish(self) -> torch.Tensor | None:
        """Sets each weight's `grad`, and returns the large batch's loss, or None if it had nothing to count."""
        for i, weight in enumerate(self._weights):
            pairs = zip(self._gradients, self._counts, strict=True)
            parts = [gradient.div_(count) for gradients, count in pairs if (gradient := gradients[i]) is not None]
            weight.grad = sum(parts[1:], parts[0]) if parts else None
        means = [total / count for total, count in zip(self._totals, self._counts, strict=True) if count]
        return sum(means[1:], means[0]) if means else None
