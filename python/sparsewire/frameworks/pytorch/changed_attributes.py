"""What training changes in a module outside its state dict: other buffers, and tensors and numbers as attributes.

A statistic cannot be told from a cache, so both travel. A cache often has a number beside it that says what it holds,
so a part's numbers travel only if all its changed tensors do.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map

from ...core.tensors import LARGEST, OPAQUE, Attributes
from . import attributes, extra_state

#: Bounds the values of all attributes that are new or have another shape. Beyond it they are kept activations.
_MOST_RESHAPED = 1 << 18
_ARRAYS, _NUMBERS = (torch.Tensor, np.ndarray), (bool, int, float, np.number, np.bool_)
_ABSENT = object()


def _arrays(value: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, _ARRAYS)]


def _is_dense(tensor: torch.Tensor) -> bool:
    plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided
    return plain and not (tensor.is_meta or tensor.is_quantized or tensor.is_nested)


def _memory(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _exchanged(module: torch.nn.Module) -> set[int]:
    """Where the values lie that travel in the layout."""
    tensors = [parameter.data for parameter in module.parameters()]
    for part in module.modules():
        tensors += [b for n, b in part._buffers.items() if b is not None and n not in part._non_persistent_buffers_set]
    return {_memory(tensor) for tensor in tensors if _is_dense(tensor)} - {0}


def _is_derived(value: Any, exchanged: set[int]) -> bool:
    """Whether it is a view of the weights, or cannot be read."""
    tensors = [leaf for leaf in _arrays(value) if isinstance(leaf, torch.Tensor)]
    return any(not _is_dense(tensor) or _memory(tensor) in exchanged for tensor in tensors)


def _has_gradient(value: Any) -> bool:
    return any(getattr(leaf, "requires_grad", False) for leaf in _arrays(value))


def _copy(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        return leaf.detach().to("cpu", copy=True)
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


def _form(value: Any) -> list[Any]:
    return [(tuple(leaf.shape), leaf.dtype) for leaf in _arrays(value)]


def _contents(value: Any) -> list[Any]:
    """Can be compared, even if it holds NaN."""
    leaves = tree_leaves(value)
    arrays = [extra_state.bytes_of(leaf) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
    return [leaf.tobytes() if isinstance(leaf, np.ndarray) else repr(leaf) for leaf in arrays]


def shapes(module: torch.nn.Module) -> dict[str, list[int]]:
    exchanged = _exchanged(module)
    found = {
        prefix + name: value
        for prefix, part in attributes.parts(module)
        for name, value in attributes.own(part).items()
    }
    arrays = {name: value for name, value in found.items() if isinstance(value, _ARRAYS)}
    return {n: list(v.shape) for n, v in arrays.items() if not (_is_derived(v, exchanged) or _has_gradient(v))}


@dataclass(frozen=True)
class _Change:
    name: str
    value: Any
    #: It holds arrays, in the shapes that it started with.
    alike: bool
    #: The values in its arrays. None if it cannot travel.
    size: int | None


class ChangedAttributes(Attributes):
    def __init__(self, module: torch.nn.Module) -> None:
        self._module, self._changed = module, dict[str, str]()
        self._first: dict[str, Any] = {}
        #: What the module computes from its weights, as weight normalisation does.
        self._derived: set[str] = set()
        exchanged = _exchanged(module)
        for prefix, part in attributes.parts(module):
            for name, value in attributes.own(part).items():
                if _is_derived(value, exchanged) or _has_gradient(value):
                    self._derived.add(prefix + name)
                elif _arrays(value):
                    self._first[prefix + name] = tree_map(_copy, value)
                elif value is None or isinstance(value, _NUMBERS):
                    self._first[prefix + name] = value
                elif type(value) in (list, tuple, dict) and not value:  # it may be filled with tensors
                    self._first[prefix + name] = type(value)()

    def _changes(self, prefix: str, part: torch.nn.Module, exchanged: set[int]) -> Iterator[_Change]:
        for attribute, value in attributes.own(part).items():
            first = self._first.get(name := prefix + attribute, _ABSENT)
            if value is first or name in self._derived:
                continue
            if not (arrays := _arrays(value)):
                emptied = bool(_arrays(first)) and not any(leaf is not None for leaf in tree_leaves(value))
                if emptied or (isinstance(value, _NUMBERS) and repr(value) != repr(first)):
                    yield _Change(name, value, alike=False, size=0)
                continue
            alike = _form(value) == _form(first)
            if _is_derived(value, exchanged) or (_has_gradient(value) and not alike):
                yield _Change(name, value, alike=False, size=None)
            elif not alike or _contents(value) != _contents(first):
                yield _Change(name, value, alike, sum(int(np.prod(array.shape)) for array in arrays))

    def _by_part(self) -> list[list[_Change]]:
        exchanged = _exchanged(self._module)
        return [found for part in attributes.parts(self._module) if (found := list(self._changes(*part, exchanged)))]

    def changes(self) -> dict[str, str]:
        def reshaped(changes: Sequence[_Change]) -> int:
            return sum(_MOST_RESHAPED + 1 if c.size is None else c.size for c in changes if not c.alike)

        self._changed, room = {}, _MOST_RESHAPED
        for changes in sorted(self._by_part(), key=reshaped):
            if not any(change.size for change in changes):  # a number that has only been added counts something else
                changes = [change for change in changes if change.name in self._first or change.size is None]
            room -= reshaped(changes)
            texts = {c.name: extra_state.dumps(c.value) for c in changes if c.alike or room >= 0}
            if any(text.startswith(OPAQUE) for text in texts.values()):
                texts = {c.name: texts[c.name] for c in changes if c.alike and not texts[c.name].startswith(OPAQUE)}
            self._changed |= texts
        return self._changed

    def infinite_starts(self) -> dict[str, str]:
        firsts = {name: self._first.get(name) for name in self._changed}
        tensors = {name: v for name, v in firsts.items() if isinstance(v, torch.Tensor) and v.is_floating_point()}
        return {name: extra_state.dumps(v) for name, v in tensors.items() if (v.double().abs() > LARGEST).any()}

    def undo(self) -> None:
        for change in [change for changes in self._by_part() for change in changes]:
            path, _, attribute = change.name.rpartition(".")
            if change.name in self._first:
                attributes.assign(self._module, change.name, tree_map(_copy, self._first[change.name]))
            elif isinstance(change.value, (*_ARRAYS, *_NUMBERS)):
                delattr(self._module.get_submodule(path), attribute)


def apply(module: torch.nn.Module, notes: Sequence[Mapping[str, str]], starts: Mapping[str, str]) -> None:
    """Takes the latest worker's attributes, which fit each other, but the running extremes of all."""
    for name, text in notes[-1].items():
        value = extra_state.loads(text)
        if name in starts and isinstance(value, torch.Tensor) and value.dtype in (torch.float32, torch.float64):
            start = extra_state.loads(starts[name])
            for other in (extra_state.loads(note[name]) for note in notes if name in note):
                if _form(start) == _form(other) == _form(value):
                    beyond = ((start < -LARGEST) & (other > value)) | ((start > LARGEST) & (other < value))
                    value = torch.where(beyond, other, value)
        attributes.assign(module, name, value)
