"""What a module computes with beside its state dict: other buffers, and tensors, arrays and numbers as attributes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ...core.tensors import OPAQUE
from . import extra_state

_BOOKKEEPING = frozenset(vars(torch.nn.Module()))


def parts(module: torch.nn.Module) -> Iterator[tuple[str, torch.nn.Module]]:
    """Yields each with the prefix of its attributes' names. A metric's sums are no part of the model."""
    for path, part in module.named_modules():
        if not any(kind.__module__.startswith("torchmetrics") for kind in type(part).__mro__):
            yield f"{path}.".lstrip("."), part


def own(part: torch.nn.Module) -> dict[str, Any]:
    found = {name: value for name, value in vars(part).items() if name not in _BOOKKEEPING}
    return found | {name: part._buffers[name] for name in part._non_persistent_buffers_set if name in part._buffers}


def _is_data(value: Any) -> bool:
    if isinstance(value, (np.ndarray, np.generic)):
        return value.dtype.kind in "biufc"
    return type(value) in (bool, int, float) or (
        type(value) is torch.Tensor and not (value.is_meta or value.is_quantized)
    )


def read(module: torch.nn.Module) -> dict[str, Any]:
    """The settings of PyTorch's own layers are left out, since they follow from the code."""
    found: dict[str, Any] = {}
    for prefix, part in parts(module):
        stock = type(part).__module__.startswith("torch.")
        for name, value in own(part).items():
            wanted = (hasattr(value, "shape") and name != "weight") if stock else not name.startswith("_sparsewire")
            if wanted and (leaves := tree_leaves(value)) and all(map(_is_data, leaves)) and _can_travel(value):
                found[prefix.replace("_orig_mod.", "") + name] = value
    return found


def _can_travel(value: Any) -> bool:
    return isinstance(value, (torch.Tensor, np.ndarray)) or not extra_state.dumps(value).startswith(OPAQUE)


def same(first: Any, second: Any) -> bool:
    if isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor):
        alike = (first.shape, first.dtype) == (second.shape, second.dtype)
        return alike and np.array_equal(extra_state.bytes_of(first), extra_state.bytes_of(second))
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return (first.shape, first.dtype, first.tobytes()) == (second.shape, second.dtype, second.tobytes())
    return type(first) is type(second) and extra_state.dumps(first) == extra_state.dumps(second)


def write(module: torch.nn.Module, values: Mapping[str, Any]) -> None:
    """Skips what belongs to a part that the module lacks."""
    prefixes, present = {prefix.replace("_orig_mod.", ""): prefix for prefix, _ in parts(module)}, read(module)
    for name, value in values.items():
        attribute = name.rpartition(".")[2]
        if (prefix := prefixes.get(name.removesuffix(attribute))) is not None and not same(present.get(name), value):
            assign(module, prefix + attribute, value)


@torch.no_grad()
def assign(module: torch.nn.Module, name: str, value: Any) -> None:
    path, _, attribute = name.rpartition(".")
    old = getattr(part := module.get_submodule(path), attribute, None)
    if isinstance(old, torch.Tensor) and isinstance(value, torch.Tensor):
        fits = (old.shape, old.dtype, old.layout) == (value.shape, value.dtype, torch.strided)
        if fits and old.is_contiguous() and not old.is_inference():
            old.copy_(value)  # others may hold it too
            return
    tensors = [leaf for leaf in (*tree_leaves(old), *module.parameters()) if isinstance(leaf, torch.Tensor)]
    device = tensors[0].device if tensors else "cpu"
    setattr(part, attribute, tree_map_only(torch.Tensor, lambda tensor: tensor.to(device, copy=True), value))
