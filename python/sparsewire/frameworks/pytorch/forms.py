"""Describes autograd's graph, so that a sigmoid is found whether it is a layer or a call in `forward`."""

from __future__ import annotations

from typing import Any

import torch

from .. import forms
from ..meaning import Form

#: By the starts of autograd's names. The first that fits counts.
_KINDS: dict[forms.Kind, tuple[str, ...]] = {
    "weights": ("AccumulateGrad",),
    "probabilities": ("SigmoidBackward", "SoftmaxBackward", "HardsigmoidBackward"),
    "logarithms": ("LogSigmoidBackward", "LogSoftmaxBackward"),
    "layer": (
        *("Addmm", "Mm", "Bmm", "Mv", "Addmv", "Dot", "Baddbmm", "Linear", "Trilinear", "Convolution", "Embedding"),
        *("NativeBatchNorm", "NativeLayerNorm", "NativeGroupNorm"),
    ),
    "joins": ("Cat", "Stack"),
    "keeps": (
        *("View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Select", "Slice", "Clone", "ToCopy", "Alias"),
        *("Index", "Permute", "Transpose", "TBackward", "Expand", "Split", "Unbind", "Gather", "Where", "Repeat"),
        *("Mean", "Max", "Amax", "Min", "Amin", "AvgPool", "Adaptive", "Upsample", "MaskedFill"),
    ),
    "exp": ("ExpBackward",),
    "log": ("LogBackward",),
    "clips": ("Clamp",),
    "tanh": ("Tanh",),
    "bounds": ("Exp", "Erf", "Atan", "Sin", "Cos", "Hardtanh", "Reciprocal", "Softplus", "MkldnnRnn"),
    "add": ("AddBackward",),
    "multiply": ("MulBackward",),
    "divide": ("DivBackward",),
}


def form(output: torch.Tensor) -> Form | None:
    return None if output.grad_fn is None else forms.form(output.grad_fn, _describe)


def _describe(node: Any) -> forms.Operation:
    if isinstance(node, torch.autograd.function.BackwardCFunction):
        return forms.Operation("opaque")
    kind: forms.Kind = next(
        (kind for kind, starts in _KINDS.items() if type(node).__name__.startswith(starts)), "other"
    )
    given = [before for before, _ in node.next_functions if before is not None]
    other = getattr(node, "_saved_other", None) if kind in ("multiply", "divide") and len(given) == 1 else None
    return forms.Operation(
        kind, given, float(other) if other is not None and torch.as_tensor(other).numel() == 1 else None
    )
