"""The adapter for a torch.nn.Module."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray

from ...core.pieces import Piece
from ...core.tensors import LARGEST, Adapter, Arrival, Attributes, Kind, Start, Tensor, starts_of, whole
from . import changed_attributes, extra_state
from .damping import Damping
from .devices import Download, send
from .embeddings import tables_of, without_rows
from .sized_tables import GradientRows, rowwise_tables

_EXTRA_STATE = "_extra_state"  # its key in a state dict


def uncompiled(module: Any) -> Any:
    """Takes off torch.compile's wrapper, which has other names for the same tensors and hides `forward`."""
    return getattr(module, "_orig_mod", module)


@dataclass
class _Slot:
    owner: torch.nn.Module
    attribute: str
    weight: bool
    carry: torch.Tensor | None = None

    @property
    def tensor(self) -> torch.Tensor:
        """Looked up each time: a module may replace its buffers, and `module.to()` does."""
        tensor: torch.Tensor = getattr(self.owner, self.attribute)
        return tensor

    def part(self, piece: Piece) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Returns views of the tensor and, if that is a narrow weight, of what rounding has lost of it."""
        tensor = self.tensor.detach()
        if not self.weight or tensor.element_size() >= 4:
            return tensor[piece.where], None
        if self.carry is None:
            self.carry = torch.zeros_like(tensor, dtype=torch.float32)
        self.carry = self.carry.to(tensor.device)
        return tensor[piece.where], self.carry[piece.where]


class TorchAdapter(Adapter):
    """Takes the parameters and persistent buffers, on any device. Tied ones count once."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module = uncompiled(module)
        with without_rows():
            persistent = {id(value) for value in module.state_dict(keep_vars=True).values()}
        tensors = [
            _describe(name, p, "weight" if p.requires_grad else "frozen") for name, p in module.named_parameters()
        ]
        noted, starts = starts_of(module), {}
        for name, buffer in module.named_buffers():
            if id(buffer) not in persistent:
                continue
            tensor = _describe(name, buffer, "buffer")
            if name not in noted and tensor.kind == "frozen" and buffer.is_floating_point() and not buffer.is_sparse:
                noted[name] = Start(self.read_buffer(name), tensor.digest)
            if name in noted:
                starts[name], tensor = noted[name], Tensor(name, tensor.shape, "frozen", noted[name].digest)
            tensors.append(tensor)
        super().__init__(tensors, starts)
        self.integers = [t.name for t in self._exchanged if self._find(t.name).dtype in (torch.int32, torch.int64)]
        counts = [tensor.name for tensor in self._exchanged if not self._find(tensor.name).is_floating_point()]
        self.small_integers = [name for name in counts if name not in self.integers]
        floats = [tensor.name for tensor in self._exchanged if tensor.kind == "buffer" and tensor.name not in counts]
        self._shared = {name for name in floats if not getattr(self._owner(name)[0], "track_running_stats", False)}
        tables = set(map(id, rowwise_tables(module)))
        self.tables = ",".join(str(place) for place, p in enumerate(module.parameters()) if id(p) in tables)
        self._slots = [_Slot(*self._owner(tensor.name), tensor.kind == "weight") for tensor in self._exchanged]
        self.keyed = tables_of(module)
        self._damping: Damping | None = None
        self._versions = {tensor.name: self._find(tensor.name)._version for tensor in self._frozen}

    def _owner(self, name: str) -> tuple[torch.nn.Module, str]:
        path, _, attribute = name.rpartition(".")
        return self._module.get_submodule(path), attribute

    def _find(self, name: str) -> torch.Tensor:
        tensor: torch.Tensor = getattr(*self._owner(name))
        return tensor

    def _matrix(self, place: int) -> GradientRows:
        return GradientRows(lambda: self._slots[place].tensor)

    def store_pieces(self, pieces: Sequence[Piece]) -> None:
        self.start_storing(pieces)(math.inf)

    def start_storing(self, pieces: Sequence[Piece]) -> Arrival:
        parts = (self._slots[piece.place].part(piece) for piece in pieces)
        exact = [tensor if carry is None else carry + tensor for tensor, carry in parts]
        return Download(exact, [torch.from_numpy(piece.view) for piece in pieces]).arrive

    def _load(self, piece: Piece) -> None:
        tensor, carry = self._slots[piece.place].part(piece)
        view = torch.from_numpy(piece.view)
        if tensor.dtype == view.dtype:
            tensor.copy_(view)
            return
        values = view.to(tensor.device)
        converted = values.to(tensor.dtype) if tensor.is_floating_point() else _whole(view, tensor)
        tensor.copy_(torch.where(tensor.float() == values, tensor, converted))
        if carry is not None:
            carry.copy_(values - tensor)

    def _add(self, piece: Piece, share: float) -> None:
        tensor, carry = self._slots[piece.place].part(piece)
        exact = tensor if carry is None else carry.add_(tensor)
        values = send(piece.view, exact.device, exact.dtype)
        if share:
            exact.lerp_(values, share)
        else:
            exact.add_(values)
        if carry is not None:
            carry.sub_(tensor.copy_(exact))

    def damp(self, factor: float) -> None:
        self._damping = self._damping or Damping(self._module)
        self._damping.factor = factor

    def undamp(self) -> None:
        if self._damping:
            self._damping.close()
        self._damping = None

    def on_accelerator(self) -> bool:
        return any(slot.tensor.device.type != "cpu" for slot in self._slots)

    def _thawed(self, tensor: Tensor, *, thorough: bool) -> bool:
        owner, attribute = self._owner(tensor.name)
        found = getattr(owner, attribute)
        if found.requires_grad:
            return True
        if getattr(owner, "max_norm", None):  # such an Embedding rescales its rows whenever it is used
            return False
        written = found._version != self._versions[tensor.name]  # a write through `.data` is not counted
        self._versions[tensor.name] = found._version
        return (thorough or written) and _digest(found) != tensor.digest

    def read_buffer(self, name: str) -> NDArray[Any]:
        values = self._find(name).detach().to("cpu", copy=True)
        return (values.double() if values.is_floating_point() else values).numpy()

    @torch.no_grad()
    def write_buffer(self, name: str, values: NDArray[Any]) -> None:
        self._find(name).copy_(torch.tensor(values))

    def extra_state(self) -> dict[str, str]:
        stock = torch.nn.Module.get_extra_state
        owners = {path: m for path, m in self._module.named_modules() if type(m).get_extra_state is not stock}
        return {
            f"{path}.{_EXTRA_STATE}".lstrip("."): extra_state.dumps(m.get_extra_state()) for path, m in owners.items()
        }

    def set_extra_state(self, name: str, text: str) -> None:
        self._owner(name)[0].set_extra_state(extra_state.loads(text))

    def attribute_shapes(self) -> dict[str, list[int]]:
        return changed_attributes.shapes(self._module)

    def follow_attributes(self) -> Attributes:
        return changed_attributes.ChangedAttributes(self._module)

    def set_attributes(self, notes: Sequence[Mapping[str, str]], starts: Mapping[str, str]) -> None:
        changed_attributes.apply(self._module, notes, starts)


def _whole(view: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    dtype = torch.empty(0, dtype=like.dtype).numpy().dtype
    return torch.tensor(whole(view.numpy(), dtype)).to(like)


def _digest(tensor: torch.Tensor) -> str:
    return hashlib.sha256(extra_state.bytes_of(tensor).data).hexdigest()


def _describe(name: str, tensor: torch.Tensor, kind: Kind) -> Tensor:
    if isinstance(tensor, (torch.nn.UninitializedParameter, torch.nn.UninitializedBuffer)) or tensor.is_meta:
        raise ValueError(f'tensor "{name}" has no values yet: if its module is lazy, run one batch through it first')
    if kind == "buffer" and (
        tensor.is_complex() or tensor.is_sparse or not bool((tensor.float().abs() <= LARGEST).all())
    ):
        kind = "frozen"  # it cannot be part of the vector
    if kind == "frozen":
        return Tensor(name, tuple(tensor.shape), kind, _digest(tensor))
    if tensor.is_complex() or tensor.is_sparse:
        raise TypeError(f'tensor "{name}" is complex or sparse; only dense real weights can be trained')
    return Tensor(name, tuple(tensor.shape), kind)
