"""Finds a module's embedding tables, and the rows that their gradients touch."""

from __future__ import annotations

import numpy as np
import torch

from ...core.tables import WIDEST, Rows, TouchedRows, Values, is_long

_KINDS = torch.nn.Embedding, torch.nn.EmbeddingBag


def sparse_tables(module: torch.nn.Module) -> list[torch.Tensor]:
    return [m.weight for m in module.modules() if isinstance(m, _KINDS) and m.sparse and m.weight.requires_grad]


def rowwise_tables(module: torch.nn.Module) -> list[torch.Tensor]:
    """Leaves out one that another kind of layer shares, such as a tied output layer: that moves all rows."""
    shared = {id(p) for m in module.modules() if not isinstance(m, _KINDS) for p in m.parameters(recurse=False)}
    weights = [m.weight for m in module.modules() if isinstance(m, _KINDS) and (m.sparse or is_long(m.weight.shape))]
    usable = [w for w in weights if w.requires_grad and w.dtype == torch.float32 and 0 < w.shape[1] <= WIDEST]
    return [w for w in usable if id(w) not in shared]


class GradientRows(TouchedRows):
    """A sparse gradient names its rows. Searching each dense one would cost more than scanning at each exchange."""

    def __init__(self, weight: torch.Tensor, view: Values, start: int) -> None:
        self._weight = weight
        self._gradients: list[torch.Tensor] = []
        self._hook = weight.register_hook(self._note)
        super().__init__(view, start)

    def _note(self, gradient: torch.Tensor) -> None:
        self.known &= gradient.is_sparse
        if self.known:
            self._gradients.append(gradient._indices()[0].clone())  # they may be the user's own, and be reused

    def _used(self) -> Rows:
        noted, self._gradients = self._gradients, []
        return torch.cat(noted).cpu().numpy() if noted else np.zeros(0, np.int64)

    @torch.no_grad()
    def _read(self, rows: Rows) -> Values:
        return self._weight.index_select(0, torch.from_numpy(rows).to(self._weight.device)).cpu().numpy()

    @torch.no_grad()
    def _add(self, rows: Rows, values: Values) -> None:
        device = self._weight.device
        self._weight.index_add_(0, torch.from_numpy(rows).to(device), torch.from_numpy(values).to(device))

    def close(self) -> None:
        self._hook.remove()
