"""Notices that training reaches none of a module's weights."""

from __future__ import annotations

import torch

from .adapter import uncompiled

_SAMPLED = 1024  # values of each tensor


class GradientWatch:
    """A step of the user's may also change weights without gradients, so some of their values are kept."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._weights = {name: p for name, p in uncompiled(module).named_parameters() if p.requires_grad}
        self._first, self._reached = self._sample(), False
        self._hooks = [weight.register_hook(self._note) for weight in self._weights.values()]

    def _sample(self) -> list[torch.Tensor]:
        return [p.detach().reshape(-1)[:: 1 + p.numel() // _SAMPLED].clone() for p in self._weights.values()]

    def _note(self, gradient: torch.Tensor | None) -> None:
        self._reached |= gradient is not None

    def __call__(self) -> list[str]:
        """Ends the watch. It names the trainable tensors, unless any has had a gradient or has changed."""
        while self._hooks:
            self._hooks.pop().remove()
        return list(self._weights) if not self._reached and all(map(torch.equal, self._first, self._sample())) else []
