"""Watches a module's calls of its embedding tables."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

from ...core.keyed.keys import NULL
from ..ids import Lookup
from ..signature import SIZELESS
from .embeddings import EmbeddingBag, KeyedLayer, raw_ids
from .loss_watch import eager

#: Operations on each id by itself.
_EACH_ALONE = ("long", "int", "to", "contiguous", "clamp", "clamp_max", "clamp_min", "mod", "remainder")


def has_tables(module: torch.nn.Module) -> bool:
    return any(isinstance(part, (torch.nn.Embedding, torch.nn.EmbeddingBag, KeyedLayer)) for part in module.modules())


def lookups_of(module: torch.nn.Module, inputs: tuple[Any, ...], named: dict[str, Any]) -> tuple[list[Lookup], bool]:
    spy = _Spy()
    return spy.lookups, spy.run(module, inputs, named)


def only_pooled(module: torch.nn.Module, inputs: tuple[Any, ...], named: dict[str, Any], ids: torch.Tensor) -> bool:
    """Whether one of the inputs goes nowhere but to EmbeddingBags that skip padding, whatever the weights are."""
    spy = _Spy(ids)
    return spy.run(module, inputs, named) and not spy.escaped


def output_beside_tables(module: torch.nn.Module, inputs: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
    """Returns the bytes of the outputs if all ids had one row, or nothing if the module fails."""
    spy = _Spy()
    spy.run(module, inputs, named)
    return [leaf.float().numpy().tobytes() for leaf in tree_leaves(spy.output) if isinstance(leaf, torch.Tensor)]


class _Spy(torch.overrides.TorchFunctionMode):
    """Notes the ids, and looks up row 0 in their place."""

    def __init__(self, *followed: torch.Tensor) -> None:
        super().__init__()
        self.lookups: list[Lookup] = []
        self.escaped, self.output = False, None
        self._followed = list(followed)

    def run(self, module: torch.nn.Module, inputs: tuple[Any, ...], named: dict[str, Any]) -> bool:
        """It runs on the CPU, where a bad index is only an exception, and leaves the module's buffers as they are."""
        state = {name: buffer.to("cpu", copy=True) for name, buffer in module.named_buffers()}
        state |= {name: parameter.detach().cpu() for name, parameter in module.named_parameters()}
        self._names = {id(tensor): name for name, tensor in state.items()}
        try:
            with torch.no_grad(), eager(), self:
                self.output = torch.func.functional_call(module, state, inputs, named)
        except Exception:
            return False
        return True

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        follows = any(given is tensor for given in tree_leaves((args, kwargs)) for tensor in self._followed)
        if func is raw_ids:
            ids, layer = args
            values, pools = (ids.double() if ids.is_floating_point() else ids).numpy(), isinstance(layer, EmbeddingBag)
            name = self._names.get(id(layer.unknown), "").rpartition(".")[0]
            self.lookups.append(Lookup(values, name, SIZELESS, NULL, pools))
            self.escaped |= follows and not pools
            return torch.zeros_like(ids, dtype=torch.long)
        if func not in (F.embedding, F.embedding_bag):
            result = func(*args, **kwargs)
            if follows and getattr(func, "__name__", "").strip("_") in _EACH_ALONE:
                self._followed.append(result)
            elif follows:
                self.escaped = True
            return result
        ids, table = args
        values = (ids.double() if ids.is_floating_point() else ids).numpy()
        pools, padding = func is F.embedding_bag, kwargs["padding_idx"]
        self.lookups.append(Lookup(values, self._names.get(id(table), ""), len(table), padding, pools))
        self.escaped |= follows and not (pools and padding is not None)
        # max_norm would rescale that row.
        return func(torch.zeros_like(ids, dtype=torch.long), table, **{**kwargs, "max_norm": None})
