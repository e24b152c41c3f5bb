"""Reads what a module's first output means from the calls of PyTorch's own losses that it is given to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from ..base import Evidence
from .loss_watch import STOCK, Call


def ignored_label(calls: Sequence[Call]) -> int | None:
    found = {call.options.get("ignore_index") for call in calls if not call.label.is_floating_point()} - {None}
    return found.pop() if len(found) == 1 else None


def from_calls(calls: Sequence[Call], output: torch.Tensor, label: torch.Tensor) -> Evidence:
    """Both are of the batch that the calls were made for."""
    output = output.detach().double().reshape(len(output), -1)
    alike = [call for call in calls if call.given.numel() == output.numel()]
    found = {_shown(call, call.given.double().reshape(output.shape).cpu(), output.cpu(), label.cpu()) for call in alike}
    found.discard(Evidence())
    return found.pop() if len(found) == 1 else Evidence()


def _shown(call: Call, given: torch.Tensor, output: torch.Tensor, label: torch.Tensor) -> Evidence:
    def form(**made_by: torch.Tensor) -> Any:
        return next((name for name, values in made_by.items() if _close(given, values)), None)

    task, width = STOCK[call.loss], output.shape[1]
    if task == "regression":
        if not (_close(given, output) and _close(call.label.cpu(), label)):
            return Evidence()
        return Evidence(task, exponent=call.loss is F.poisson_nll_loss and call.options.get("log_input", True))
    if call.label.numel() == label.numel() and not _close(call.label.cpu().double().round(), label.double().round()):
        return Evidence()  # its classes are not the column's
    axis = 0 if width == 1 else 1
    if not torch.equal(given.argsort(dim=axis, stable=True), output.argsort(dim=axis, stable=True)):
        return Evidence()
    if call.loss is F.binary_cross_entropy:
        shown = form(probabilities=output, logits=output.sigmoid(), logarithms=output.exp())
    elif call.loss in (F.nll_loss, F.kl_div):
        shown = form(logarithms=output, logits=output.log_softmax(1), probabilities=output.log())
    else:
        shown = form(logits=output, probabilities=output.log())
    if task == "multiclass":
        return Evidence(task, shown) if width > 1 and call.given.shape[1] == width else Evidence()
    return Evidence("binary" if width == 1 else "multilabel", shown)


def _close(first: torch.Tensor, second: torch.Tensor) -> bool:
    pair = [tensor.flatten().double() for tensor in (first, second)]
    return first.numel() == second.numel() and torch.allclose(pair[0], pair[1], 2e-2, 1e-3)  # bfloat16 has 3 digits
