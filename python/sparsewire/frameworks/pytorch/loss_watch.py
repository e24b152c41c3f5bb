"""Watches the calls to PyTorch's own losses, wherever in the user's code they are made."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

from ..meaning import Task

_BY_TASK: dict[Task, list[Any]] = {
    "binary": [F.binary_cross_entropy, F.binary_cross_entropy_with_logits, F.multilabel_soft_margin_loss],
    "multiclass": [F.cross_entropy, F.nll_loss, F.multi_margin_loss, F.kl_div],
    "regression": [F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss, F.poisson_nll_loss, F.gaussian_nll_loss],
}
STOCK = {loss: task for task, losses in _BY_TASK.items() for loss in losses}


def eager() -> contextlib.AbstractContextManager[Any]:
    """Runs compiled code as it was written, so that its operations can be seen."""
    stance = getattr(torch.compiler, "set_stance", None) if "torch._dynamo" in sys.modules else None
    return stance("force_eager") if stance else contextlib.nullcontext()


def differ_in_ones(first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether two shapes are alike but for axes of length 1. No other change keeps every value in its place."""
    return [size for size in first if size != 1] == [size for size in second if size != 1]


@dataclass(frozen=True)
class Call:
    """One call of one of PyTorch's losses."""

    loss: Callable[..., Any]
    given: torch.Tensor
    label: torch.Tensor
    options: Mapping[str, Any]


class Watch(torch.overrides.TorchFunctionMode):
    """Gives each loss its label in the shape that it needs.

    A label of shape (rows, 1) against an output of shape (rows,) would be broadcast, and train the model to a mean.
    Only the first call at each place is watched, unless that one needed mending or `calls` are kept.
    """

    def __init__(self, calls: list[Call] | None = None) -> None:
        super().__init__()
        self._calls = calls
        self._sound: set[str] = set()
        self._mended = False

    @contextlib.contextmanager
    def at(self, place: str) -> Iterator[None]:
        if place in self._sound:
            yield
            return
        self._mended = False
        with eager(), self:
            yield
        if not self._mended and self._calls is None:
            self._sound.add(place)

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if func in STOCK and len(args) >= 2:
            args = args[0], self._fit(args[1], args[0], STOCK[func]), *args[2:]
            if self._calls is not None:
                self._calls.append(Call(func, args[0].detach().clone(), args[1].detach(), kwargs or {}))
        return func(*args, **(kwargs or {}))

    def _fit(self, label: torch.Tensor, given: torch.Tensor, task: Task) -> torch.Tensor:
        fitted = label
        if differ_in_ones(label.shape, given.shape) and (task != "multiclass" or label.shape == given.shape):
            fitted = label.reshape(given.shape) if label.shape != given.shape else label
            fitted = fitted if fitted.is_floating_point() else fitted.to(given.dtype)
        elif task == "multiclass" and given.ndim == 2 and label.numel() == len(given):
            fitted = label.reshape(-1) if label.ndim != 1 else label
            fitted = fitted.long() if fitted.is_floating_point() and not (fitted % 1).any() else fitted
        self._mended |= fitted is not label
        return fitted
