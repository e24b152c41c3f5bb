"""Stands stock operators in for the layers of raw ids, so that a model can be exported."""

from __future__ import annotations

import copy

import numpy as np
import torch

from ...core.keyed.keys import NULL
from .embeddings import EmbeddingBag, KeyedLayer, layers_of


class _Stock(torch.nn.Module):
    """Finds a key by halving, since ONNX has no search. Row 0 is for no id, and the last for an unknown one."""

    keys: torch.Tensor
    rows: torch.Tensor

    def __init__(self, layer: KeyedLayer) -> None:
        super().__init__()
        records = layer.table.file().read()[0]
        records = records[records["key"].argsort()]
        self.unknown, self.mode = layer.unknown, layer.mode if isinstance(layer, EmbeddingBag) else None
        unknown = layer.unknown.detach()[None]
        rows = torch.from_numpy(records["values"].reshape(-1, layer.embedding_dim).copy()).to(unknown)
        self.register_buffer("keys", torch.from_numpy(np.append(NULL, records["key"])))
        self.register_buffer("rows", torch.cat([torch.zeros_like(unknown), rows, unknown]))

    def forward(
        self, ids: torch.Tensor, offsets: None = None, per_sample_weights: torch.Tensor | None = None
    ) -> torch.Tensor:
        if offsets is not None:
            raise ValueError("an EmbeddingBag that is given offsets cannot be exported: give it a matrix of ids")
        ids = ids[:, None] if self.mode and ids.ndim == 1 else ids
        places, span = torch.zeros_like(ids), len(self.keys)
        while span > 1:
            later, span = places + span // 2, span - span // 2
            places = torch.where(self.keys[later] <= ids, later, places)
        vectors = self.rows[torch.where(self.keys[places] == ids, places, len(self.keys))]
        held = (ids != self.keys[0])[..., None]
        counts = held.to(vectors.dtype).sum(1) if self.mode else None
        if counts is None:
            return vectors
        if self.mode == "max":
            return torch.where(counts > 0, torch.where(held, vectors, -torch.inf).amax(1), 0)
        total = (vectors if per_sample_weights is None else vectors * per_sample_weights[..., None]).sum(1)
        return total / counts.clamp_min(1) if self.mode == "mean" else total


def with_stock_tables(module: torch.nn.Module) -> torch.nn.Module:
    """Returns a copy that shares all else, or the module itself if it has no such layer."""
    if not (layers := layers_of(module)):
        return module
    shared: dict[int, object] = {id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())}
    return copy.deepcopy(module, shared | {id(layer): _Stock(layer) for layer in layers.values()})
