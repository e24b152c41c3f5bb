"""Matches a DataFrame's columns with a net's inputs, and turns their rows into blobs."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.errors import DataError
from .. import decoding
from . import images
from .layers.base import Shape
from .ports import Port
from .wiring import Wiring

_TAKE_IMAGES = ("Convolution", "Deconvolution", "Pooling", "LRN")


def inputs_for(columns: Sequence[str], inputs: Sequence[str], optional: Sequence[str], setting: str) -> list[str]:
    """Returns the input that each column feeds: by name if they all have inputs' names, and else in order."""
    needed = [name for name in inputs if name not in optional]
    if set(needed) <= set(columns) <= set(inputs):
        return list(columns)
    for names in inputs, needed:
        if len(columns) == len(names) and all(c == n or c not in inputs for c, n in zip(columns, names, strict=True)):
            return list(names)
    raise ValueError(f"{setting} is {list(columns)}, but must list a column for each of the net's inputs {needed}")


@contextlib.contextmanager
def naming(column: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f'column "{column}": {error}') from None


def decode(columns: Sequence[Any], decode_fn: Any, wiring: Wiring) -> dict[str, Any]:
    """Runs the user's function, which returns a batch for one input, or a tuple or a dict of them."""
    made = decoding.decode(decode_fn, columns)
    if isinstance(made, Mapping):
        return dict(
            zip(inputs_for(list(made), wiring.features, wiring.markers, "decode_fn's dict"), made.values(), strict=True)
        )
    values = made if isinstance(made, tuple) else (made,)
    places = [str(place) for place in range(len(values))]
    return dict(zip(inputs_for(places, wiring.features, wiring.markers, "decode_fn's tuple"), values, strict=True))


def is_encoded(value: Any) -> bool:
    return isinstance(value, (bytes, bytearray, Mapping))


def blob(values: Any, port: Port) -> Tensor | list[Tensor]:
    """Takes rows that are flat, shaped or encoded. Images that a crop will make alike may differ in size."""
    assert port.row is not None
    if isinstance(values, list):
        rows = [images.read(v, port) if is_encoded(v) else torch.as_tensor(v) for v in values]
        if port.transform.crop_size and all(row.ndim == 3 and len(row) == port.row[0] for row in rows):
            return rows
        values = torch.stack([_shaped(row[None].float(), port)[0] for row in rows])
    return _shaped(torch.as_tensor(values), port).movedim(0, port.row_axis)


def _shaped(rows: Tensor, port: Port) -> Tensor:
    assert port.row is not None
    given, wanted = ([size for size in shape if size != 1] for shape in (rows.shape[1:], port.row))
    if math.prod(given) == math.prod(wanted) and (given == wanted or min(len(given), len(wanted)) <= 1):
        return rows.reshape(len(rows), *port.row)
    has = f"{rows.shape[1]} values" if rows.ndim == 2 else f"the shape {tuple(rows.shape[1:])}"
    advice = ", with the channels first" if sorted(given) == sorted(wanted) else ""
    raise DataError(f'a row has {has}, but the net\'s input "{port.name}" takes {port.row}{advice}')


def markers(port: Port, rows: int) -> Tensor:
    """Marks each row as one sequence."""
    assert port.row is not None
    return (torch.arange(port.row[0]) > 0)[:, None].expand(-1, rows)


def shape_from(value: Any, port: Port, wiring: Wiring) -> tuple[Shape, bool]:
    """Finds the shape that a data layer leaves to its data from one row, and says whether that was a guess."""
    if is_encoded(value):
        return tuple(images.read(value, port).shape), False
    shape, param = np.shape(value), port.transform
    slot = next(slot for slot, other in wiring.ports.items() if other.name == port.name)
    seen = any(s.spec.type in _TAKE_IMAGES and slot in wiring.needed_for(s.bottoms) for s in wiring.steps)
    if not (seen or param.crop_size or param.mirror or len(param.mean_value) > 1):
        return (*shape, 1, 1, 1)[: max(3, len(shape))] if port.is_image else shape, False
    if len(shape) == 3 and shape[2] in (1, 3, 4) and shape[0] > 4:
        if shape[2] == 1:
            return (1, *shape[:2]), False
        raise DataError(
            f"a row has the shape {shape}, but Caffe takes the channels first: if they are, set input_shape"
        )
    if len(shape) > 1:
        return (1, *shape) if len(shape) == 2 and port.is_image else shape, False
    count = math.prod(shape)
    for channels in [len(param.mean_value)] if len(param.mean_value) > 1 else [1, 2, 3]:
        if channels * (side := math.isqrt(count // channels)) ** 2 == count:
            return (channels, side, side), True
    raise DataError(f"a row has {count} values, which make no square image: set input_shape=(channels, height, width)")
