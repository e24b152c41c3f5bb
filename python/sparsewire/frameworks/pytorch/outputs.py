"""Takes apart what a module returns."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import torch


def tensors(output: Any) -> dict[str, torch.Tensor]:
    """Returns the tensors of a tuple, a dict or a dataclass in order, but `logits` first and without `loss`."""
    found = dict(_leaves(output, ""))
    if len(found) > 1:
        found.pop("loss", None)
    if isinstance(logits := getattr(output, "logits", found.get("logits")), torch.Tensor):
        found = {"logits": logits} | found
    return found


def named(output: Any) -> dict[str, torch.Tensor]:
    """As `tensors`, for an output that must have some."""
    if not (found := tensors(output)):
        raise TypeError(f"the module must return a tensor, or a tuple or a dict of them, got {type(output).__name__}")
    return found


def first(output: Any) -> torch.Tensor:
    return output if isinstance(output, torch.Tensor) else next(iter(named(output).values()))


def as_array(tensor: torch.Tensor) -> Any:
    """NumPy has no bfloat16."""
    narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return (tensor.float() if narrow else tensor).detach().cpu().numpy()


def _leaves(value: Any, path: str) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield path or "0", value
        return
    items: Any = ()
    if isinstance(value, Mapping):
        items = value.items()
    elif isinstance(value, (tuple, list)):
        items = zip(getattr(value, "_fields", range(len(value))), value, strict=True)
    elif dataclasses.is_dataclass(value):
        items = vars(value).items()
    for key, item in items:
        yield from _leaves(item, f"{path}.{key}" if path else str(key))
