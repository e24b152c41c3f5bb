"""Finds a module's embedding tables with a size, and the rows that their gradients touch."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch

from ...core.keyed.keys import Keys, Values
from ...core.keyed.matrix import WIDEST, Matrix, is_long
from .devices import send

_KINDS = torch.nn.Embedding, torch.nn.EmbeddingBag


def sparse_tables(module: torch.nn.Module) -> list[torch.Tensor]:
    return [m.weight for m in module.modules() if isinstance(m, _KINDS) and m.sparse and m.weight.requires_grad]


def rowwise_tables(module: torch.nn.Module) -> list[torch.Tensor]:
    """Leaves out one that another kind of layer shares, such as a tied output layer: that moves all rows."""
    shared = {id(p) for m in module.modules() if not isinstance(m, _KINDS) for p in m.parameters(recurse=False)}
    weights = [m.weight for m in module.modules() if isinstance(m, _KINDS) and (m.sparse or is_long(m.weight.shape))]
    usable = [w for w in weights if w.requires_grad and w.dtype == torch.float32 and 0 < w.shape[1] <= WIDEST]
    return [w for w in usable if id(w) not in shared]


class GradientRows(Matrix):
    """A sparse gradient names its rows. Searching each dense one would cost more than scanning at each exchange."""

    def __init__(self, weight: Callable[[], torch.Tensor]) -> None:
        self._weight = weight
        self._gradients: list[torch.Tensor] | None = []
        self._hook = weight().register_hook(self._note)

    def _note(self, gradient: torch.Tensor) -> None:
        if not gradient.is_sparse:
            self._gradients = None
        elif self._gradients is not None:
            self._gradients.append(gradient._indices()[0].clone())  # they may be the user's own, and be reused

    def used(self) -> Keys | None:
        if (noted := self._gradients) is None:
            return None
        self._gradients = []
        return torch.cat(noted).cpu().numpy() if noted else np.zeros(0, np.int64)

    def read(self, rows: Keys | slice) -> Values:
        weight = self._weight().detach()
        found = weight[rows] if isinstance(rows, slice) else weight.index_select(0, send(rows, weight.device))
        return found.float().cpu().numpy()

    def write(self, rows: Keys, values: Values) -> None:
        weight = self._weight().detach()
        weight.index_copy_(0, send(rows, weight.device), send(values, weight.device, weight.dtype))

    def scale(self, factor: float) -> None:
        self._weight().detach().mul_(factor)

    def close(self) -> None:
        self._gradients = None
        self._hook.remove()
