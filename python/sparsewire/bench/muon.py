"""Muon for a model's hidden matrices, and AdamW for the rest."""

from __future__ import annotations

import torch
from torch import nn

from .data import WorkloadError

# Muon's updates are scaled to the size of AdamW's, so one rate serves both.
_RATE, _WEIGHT_DECAY = 2e-3, 0.01


def optimizers(module: nn.Module) -> list[torch.optim.Optimizer]:
    """Step and clear all of them. The output head is taken to be the module's last linear or convolutional layer."""
    if not hasattr(torch.optim, "Muon"):
        raise WorkloadError(f"PyTorch {torch.__version__} has no Muon: upgrade it, or name the methods with --method")
    layers = [m for m in module.modules() if isinstance(m, (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d))]
    embeddings = [m for m in module.modules() if isinstance(m, (nn.Embedding, nn.EmbeddingBag))]
    outer = {id(p) for layer in [*embeddings, *layers[-1:]] for p in layer.parameters()}
    hidden: list[nn.Parameter] = []
    rest: list[nn.Parameter] = []
    for p in module.parameters():
        if p.requires_grad:
            is_matrix = p.ndim >= 2 and 1 < len(p) < p.numel()
            (hidden if is_matrix and id(p) not in outer else rest).append(p)
    if not hidden:
        raise WorkloadError("ddp-muon needs a trainable matrix that is neither an embedding nor the output head")
    return [_muon(hidden), torch.optim.AdamW([{"params": rest}], _RATE, weight_decay=_WEIGHT_DECAY)]


def _muon(weights: list[nn.Parameter]) -> torch.optim.Optimizer:
    """torch.optim.Muon takes only two dimensions, so of a kernel it gets a view."""
    kernels = [weight for weight in weights if weight.ndim > 2]
    for kernel in kernels:
        kernel.data = kernel.data.contiguous()
    views = [kernel.detach().view(len(kernel), -1) for kernel in kernels]

    def take_gradients(*_: object) -> None:
        for kernel, view in zip(kernels, views, strict=True):
            view.grad = None if kernel.grad is None else kernel.grad.reshape(view.shape)
            kernel.grad = None  # the optimizer's zero_grad reaches only the views

    matrices = [weight for weight in weights if weight.ndim == 2]
    optimizer = torch.optim.Muon([*matrices, *views], _RATE, _WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw")
    optimizer.register_step_pre_hook(take_gradients)
    return optimizer
