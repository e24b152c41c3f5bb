"""What all layers share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar, cast

import torch
from torch import Tensor, nn

from ....core.errors import DataError
from .. import fillers
from ..schema import CaffeError, Message

Shape = tuple[int, ...]
MANY = range(1, 1 << 16)
_MOST_VALUES = 2**31 - 1  # in a blob, as in Caffe


class Blob(nn.Module):
    """A learned tensor. Layers that share one hold the same Blob, so it stays shared on any device."""

    value: Tensor

    def __init__(self, shape: Shape, filler: Message, *, statistic: bool) -> None:
        super().__init__()
        if not 0 < math.prod(shape) <= _MOST_VALUES or min(shape, default=1) < 1:
            raise CaffeError(f"a blob of shape {shape} must have from 1 to {_MOST_VALUES:,} values")
        fillers.check(filler, shape)
        self.shape, self.statistic, self._filler = shape, statistic, filler
        self.track_running_stats = statistic  # PyTorch's name, by which the adapter knows them
        #: The `lr_mult` and `decay_mult` that any of its layers has set.
        self.multipliers: dict[str, float] = {}
        self.value = torch.empty(shape, device="meta")  # until the whole net has been checked

    def fill(self, *, trained: bool) -> None:
        del self.value
        value = fillers.filled(self._filler, self.shape)
        if self.statistic:
            self.register_buffer("value", value)
        else:
            self.value = nn.Parameter(value, trained and self.multipliers.get("lr_mult") != 0)


class Layer(nn.Module):
    """`forward` takes the bottoms and returns the top, or a sequence of them. It never changes a bottom.

    While a net is built, it runs on tensors of the meta device, which have shapes and no values.
    """

    #: The name of the block that holds its settings.
    BLOCK: ClassVar[str] = ""
    BOTTOMS: ClassVar[Sequence[int]] = (1,)
    TOPS: ClassVar[Sequence[int]] = (1,)

    def __init__(self, spec: Message, shapes: Sequence[Shape]) -> None:
        super().__init__()
        for side, names, allowed in ("bottom", spec.bottom, self.BOTTOMS), ("top", spec.top, self.TOPS):
            if len(names) not in allowed:
                wanted = " or ".join(map(str, allowed)) if len(allowed) < 9 else f"at least {allowed[0]}"
                raise CaffeError(f"it has {len(names)} {side}s, and needs {wanted}")
        self.spec = spec
        self.param: Message = getattr(spec, self.BLOCK) if self.BLOCK else spec
        self.blobs = nn.ModuleList()
        #: As this layer sees them. A blob that is shared permissively has its owner's.
        self.blob_shapes: list[Shape] = []
        self.set_up(*shapes)

    def set_up(self, *shapes: Shape) -> None:
        """Checks the settings, and adds the blobs in Caffe's order."""

    def add_blob(self, shape: Sequence[int], filler: Message, *, statistic: bool = False) -> None:
        self.blobs.append(Blob(tuple(shape), filler, statistic=statistic))
        self.blob_shapes.append(tuple(shape))

    def own_blobs(self) -> list[Blob]:
        return cast(list[Blob], list(self.blobs))

    def tensors(self) -> list[Tensor]:
        """Returns the values of the blobs, in the order of a .caffemodel."""
        values = [blob.value for blob in self.own_blobs()]
        return [v if v.shape == shape else v.view(shape) for v, shape in zip(values, self.blob_shapes, strict=True)]

    def multipliers(self) -> list[tuple[Tensor, tuple[float, float]]]:
        """Returns each tensor as it is stored, with its `lr_mult` and its `decay_mult`."""
        blobs = self.own_blobs()
        return [(b.value, (b.multipliers.get("lr_mult", 1), b.multipliers.get("decay_mult", 1))) for b in blobs]

    @property
    def in_training(self) -> bool:
        return bool(self.spec.phase == "TRAIN") if "phase" in self.spec else self.training

    def indices(self, values: Tensor, count: int, ignored: int | None = None) -> Tensor:
        """Turns labels or ids into integers. Caffe would read beyond its memory for a wrong one."""
        whole = values.long()
        if has_values(values):
            wrong = (whole != values) | (whole < 0) | (whole >= count)
            if (wrong := wrong if ignored is None else wrong & (values != ignored)).any():
                raise DataError(
                    f'layer "{self.spec.name}" got {float(values[wrong][0]):g}, '
                    f"but takes the whole numbers 0 to {count - 1}"
                )
        return whole

    def extra_repr(self) -> str:
        return f"{', '.join(self.spec.bottom)} -> {', '.join(self.spec.top)}"


def has_values(tensor: Tensor) -> bool:
    """False while a net is built or exported."""
    return not (tensor.is_meta or torch.compiler.is_compiling())


def axis_of(axis: int, axes: int) -> int:
    if not -axes <= axis < axes:
        raise CaffeError(f"axis {axis} is outside a bottom of {axes} axes")
    return axis % axes


def positive(param: Message, name: str) -> int:
    if (value := getattr(param, name)) < 1:
        raise CaffeError(f"{param.kind} needs a {name} above 0")
    return int(value)


def same_shape(bottoms: Sequence[Tensor]) -> None:
    """PyTorch would broadcast where Caffe refuses."""
    if any(bottom.shape != bottoms[0].shape for bottom in bottoms):
        raise CaffeError("its bottoms must have one shape")
