"""Turns rows into the tensors that a module and its loss take."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from ...core.errors import DataError
from .. import decoding, ids
from ..base import Input, accepts, parameters
from ..settings import Settings
from ..signature import Signature
from ..sparse import SparseRows, side_by_side
from . import precision, pretrained
from .adapter import uncompiled
from .devices import send
from .lookups import lookups_of
from .sparse import SparseBatch


@dataclass(frozen=True)
class Batch:
    """Some rows, on the worker's device. The module takes them as ``module(*batch.inputs, **batch.named_inputs)``."""

    inputs: tuple[Any, ...]
    named_inputs: dict[str, Any] = field(default_factory=dict)
    #: A tensor, or a tuple of them if `label_col` is a list.
    label: Any = None
    weight: torch.Tensor | None = None
    size: int = 0
    #: True where the first input is padding, if there is no label and so that input is the target.
    _padding: torch.Tensor | None = field(default=None, repr=False)


class Collator:
    """Builds the batches of one module."""

    def __init__(self, module: torch.nn.Module, device: torch.device, signature: Signature, settings: Settings) -> None:
        self.device = device
        self._decode_fn: Any = settings.decode_fn
        self._makes_labels = any(source.made for source in signature.sources)
        self._compiled = hasattr(module, "_orig_mod") or getattr(module, "_compiled_call_impl", None) is not None
        self._module = module = uncompiled(module)
        self._sources, self._adds_mask = signature.of("feature"), signature.adds_mask
        self._roles = [source.role for source in signature.sources]
        self._names = [source.name for source in self._sources]
        self._several_labels = isinstance(settings.label_col, list)
        self.dtype = precision.dtype_of(module)
        self._label_dtype = torch.promote_types(self.dtype, torch.float32)
        self._check_ids = ids.Checker(self._sources, self.spy)
        #: Whether each column is an argument of its own.
        self.separate = accepts(pretrained.forward_of(module), len(self._names))
        # Hugging Face's models agree on the names of their arguments, but not on the order.
        taken = list(parameters(pretrained.forward_of(module)))
        by_name = {"input_ids", *self._names} <= set(taken)
        self._keywords = self._names if by_name else taken[: len(self._names)] if self._adds_mask else None

    def __call__(self, columns: Sequence[Any]) -> Batch:
        """The features come first, and may be all that is given."""
        features, labels, weights = (
            [column for column, role in zip(columns, self._roles, strict=False) if role == wanted]
            for wanted in ("feature", "label", "weight")
        )
        padding, inputs = None, tuple[Any, ...]()
        if self._makes_labels and labels:
            decoded, made = decoding.decode_labelled(self._decode_fn, features, labels[0])
            named, labels = self._named(decoded), [self._tensor(made)]
        elif self._decode_fn:
            inputs, named = self._decode(features)
        else:
            inputs, named = self.arguments(self._checked(features), self.device)
            first = features[self._names.index("input_ids")] if "input_ids" in self._names else features[0]
            if np.ma.isMA(first) and (self._adds_mask or not labels):
                padding = send(np.ma.getmaskarray(first), self.device)
                named |= {"attention_mask": (~padding).long()} if self._adds_mask else {}
        label = tuple(map(self._label, labels)) if self._several_labels else next(map(self._label, labels), None)
        weight = send(weights[0], self.device, torch.float32) if weights else None
        return Batch(inputs, named, label, weight, len(columns[0]), padding)

    def features(self, columns: Sequence[Any]) -> Batch:
        return self(columns[: len(self._names)])

    def describe(self, columns: Sequence[Any]) -> list[Input]:
        batch, varies = self.features(columns), self._decode_fn is not None or any(s.padding for s in self._sources)
        names = self._names if len(self._names) == len(batch.inputs) else ["features"]
        names = names if len(names) == len(batch.inputs) else [f"input_{i}" for i in range(len(batch.inputs))]
        return [
            Input(name, list(tensor.shape[1:]), str(tensor.dtype).removeprefix("torch."), not batch.inputs, varies)
            for name, tensor in (dict(zip(names, batch.inputs, strict=True)) | batch.named_inputs).items()
        ]

    def _label(self, values: Any) -> torch.Tensor:
        label = values if isinstance(values, torch.Tensor) else torch.as_tensor(ids.filled(values))
        return send(label, self.device, self._label_dtype if label.is_floating_point() else torch.long)

    def _checked(self, features: Sequence[Any]) -> list[Any]:
        self._check_ids(features := list(map(ids.filled, features)))
        for source, values in zip(self._sources, features, strict=True):
            if source.whole and values.dtype.kind == "f" and len(parts := values[values % 1 != 0]):
                raise DataError(f'column "{source.name}" holds ids, but a row has the fraction {parts[0]:g}')
        return features

    def spy(self, features: Sequence[Any]) -> tuple[list[ids.Lookup], bool]:
        return lookups_of(self._module, *self.arguments(list(map(ids.filled, features)), torch.device("cpu")))

    def arguments(self, features: Sequence[Any], device: torch.device) -> tuple[tuple[Any, ...], dict[str, Any]]:
        whole = [source.whole for source in self._sources]
        if self.separate:
            inputs = tuple(self._input(f, device, as_ids=w) for f, w in zip(features, whole, strict=True))
        else:
            inputs = (self._input(side_by_side(features), device, as_ids=all(whole)),)
        return ((), dict(zip(self._keywords, inputs, strict=True))) if self._keywords else (inputs, {})

    def _input(self, values: Any, device: torch.device, *, as_ids: bool) -> torch.Tensor:
        if isinstance(values, SparseRows):
            batch = SparseBatch.of(values, self.dtype, device)
            return batch.whole() if self._compiled else batch
        if as_ids:
            return send(values, device, torch.long)
        return send(values[:, None] if values.ndim == 1 else values, device, self.dtype)

    def _decode(self, features: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        decoded = decoding.decode(self._decode_fn, features)
        if isinstance(decoded, Mapping):
            return (), self._named(decoded)
        return tuple(map(self._decoded, decoded if isinstance(decoded, tuple) else [decoded])), {}

    def _named(self, decoded: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self._decoded(value) for name, value in decoded.items()}

    def _decoded(self, value: Any) -> torch.Tensor:
        tensor = self._tensor(value)
        return send(tensor, self.device, self.dtype if tensor.is_floating_point() else None)

    @staticmethod
    def _tensor(value: Any) -> torch.Tensor:
        if isinstance(value, list) and value and isinstance(value[0], (torch.Tensor, np.ndarray)):
            value = torch.stack(value) if isinstance(value[0], torch.Tensor) else np.stack(value)
        return torch.as_tensor(value)
