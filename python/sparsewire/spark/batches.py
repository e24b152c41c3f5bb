"""Turns rows into the tensors that a module and its loss take."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from .cache import RowCache
from .columns import Source
from .rows import to_numpy


@dataclass(frozen=True)
class Batch:
    """Some rows, on the worker's device. The module takes them as ``module(*batch.inputs, **batch.named_inputs)``."""

    inputs: tuple[Any, ...]
    named_inputs: dict[str, Any] = field(default_factory=dict)
    label: torch.Tensor | None = None
    weight: torch.Tensor | None = None
    size: int = 0


def as_columns(arrays: Sequence[pa.Array], sources: Sequence[Source]) -> list[Any]:
    """Numbers become NumPy arrays. What is to be decoded stays in Arrow until its batch is due."""
    return [array if source.decoded else to_numpy(array) for array, source in zip(arrays, sources, strict=True)]


def take(columns: Sequence[Any], rows: Any) -> list[Any]:
    return [column[rows] if isinstance(column, np.ndarray) else column.take(rows).to_pylist() for column in columns]


def steps_per_epoch(rows: int, batch_size: int) -> int:
    """A last batch of one row joins the one before, because BatchNorm cannot train on it."""
    steps, rest = divmod(rows, batch_size)
    return steps + (rest > 1 or (rest == 1 and steps == 0))


def shuffled(
    cache: RowCache, sources: Sequence[Source], batch_size: int, rng: np.random.Generator
) -> Iterator[list[Any]]:
    """Yields every row of a cache once, in `steps_per_epoch` batches."""
    left = cache.rows
    carried: list[pa.Table] = []
    for window in cache.windows(rng):
        table = pa.concat_tables([*carried, window])
        columns = as_columns([column.combine_chunks() for column in table.columns], sources)
        order = rng.permutation(table.num_rows)
        while left and len(order) >= (size := left if steps_per_epoch(left, batch_size) == 1 else batch_size):
            yield take(columns, order[:size])
            left, order = left - size, order[size:]
        carried = [table.take(order)]
        del table, columns, window  # before the next is read


class Collator:
    """Builds the batches of one module."""

    def __init__(
        self,
        module: torch.nn.Module,
        device: torch.device,
        sources: Sequence[Source],
        decode_fn: Callable[..., Any] | None,
    ) -> None:
        self._device, self._decode_fn = device, decode_fn
        self._roles = [source.role for source in sources]
        self._dtype = next((p.dtype for p in module.parameters() if p.is_floating_point()), torch.float32)
        self._takes_ids = any(isinstance(m, (torch.nn.Embedding, torch.nn.EmbeddingBag)) for m in module.modules())
        self._separate = _accepts(module.forward, self._roles.count("feature"))

    def __call__(self, columns: Sequence[Any]) -> Batch:
        features = [column for column, role in zip(columns, self._roles, strict=True) if role == "feature"]
        rest = {r: self._tensor(c) for c, r in zip(columns, self._roles, strict=True) if r != "feature"}
        label, weight = rest.get("label"), rest.get("weight")
        if label is not None:
            label = (
                label.to(torch.promote_types(self._dtype, torch.float32)) if label.is_floating_point() else label.long()
            )
        inputs, named = self._decode(features) if self._decode_fn else (self._inputs(features), {})
        return Batch(inputs, named, label, None if weight is None else weight.float(), len(columns[0]))

    def _tensor(self, values: Any) -> torch.Tensor:
        return torch.as_tensor(values, device=self._device)

    def _inputs(self, features: Sequence[Any]) -> tuple[torch.Tensor, ...]:
        tensors = [self._tensor(feature) for feature in features]
        if not self._separate:
            tensors = [torch.cat([tensor.reshape(len(tensor), -1) for tensor in tensors], dim=1)]
        return tuple(self._input(tensor) for tensor in tensors)

    def _input(self, tensor: torch.Tensor) -> torch.Tensor:
        if self._takes_ids and not tensor.is_floating_point() and tensor.dtype != torch.bool:
            return tensor.long()
        return (tensor.unsqueeze(1) if tensor.ndim == 1 else tensor).to(self._dtype)

    def _decode(self, features: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        assert self._decode_fn is not None
        decoded = self._decode_fn(*features)
        if isinstance(decoded, Mapping):
            return (), {name: self._decoded(value) for name, value in decoded.items()}
        return tuple(map(self._decoded, decoded if isinstance(decoded, tuple) else [decoded])), {}

    def _decoded(self, value: Any) -> torch.Tensor:
        if isinstance(value, list) and value and isinstance(value[0], (torch.Tensor, np.ndarray)):
            value = torch.stack(value) if isinstance(value[0], torch.Tensor) else np.stack(value)
        tensor = self._tensor(value)
        return tensor.to(self._dtype) if tensor.is_floating_point() else tensor


def _accepts(forward: Callable[..., Any], arguments: int) -> bool:
    try:
        inspect.signature(forward).bind_partial(*range(arguments))
    except TypeError:
        return False
    except ValueError:  # a scripted module has no signature
        pass
    return True


def main_output(output: Any) -> torch.Tensor:
    """A module may return a tensor, an object with `logits`, or a tuple that starts with its result."""
    output = getattr(output, "logits", output)
    if isinstance(output, (tuple, list)) and output:
        output = output[0]
    if not isinstance(output, torch.Tensor):
        raise TypeError(
            f"the module must return a tensor, a tuple or an object with logits, got {type(output).__name__}"
        )
    return output
