"""Parts of a model's tensors, each paired with the place where it is staged."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Flat = NDArray[np.float32]


class Piece(NamedTuple):
    place: int  # of its tensor, among those that are exchanged
    #: Selects it from the tensor, as a view whatever the tensor's strides are. It is `...` for all.
    where: Any
    view: Flat  # in the shape of that selection
    last: bool  # of its tensor


def cut(shapes: Sequence[Sequence[int]], ranges: Sequence[tuple[int, int]], window: Flat) -> list[Piece]:
    """Returns the pieces in ranges of the flat vector, each an offset and a length. The window has them in turn."""
    ends, pieces = np.cumsum([math.prod(shape) for shape in shapes]), []
    for offset, length in ranges:
        stop = offset + length
        while offset < stop:
            place = int(ends.searchsorted(offset, "right"))
            shape, end = tuple(shapes[place]), min(stop, int(ends[place]))
            first = int(ends[place]) - math.prod(shape)
            for where, form in _boxes(shape, offset - first, end - first):
                view, window = window[: math.prod(form)], window[math.prod(form) :]
                offset += view.size
                pieces.append(Piece(place, ... if form == shape else where, view.reshape(form), offset == ends[place]))
    return pieces


def _boxes(shape: tuple[int, ...], start: int, stop: int) -> Iterator[tuple[tuple[Any, ...], tuple[int, ...]]]:
    """Covers a range of a tensor's values, in row-major order. It yields each box's index and shape."""
    if not shape:
        yield (), ()
        return
    width = math.prod(shape[1:])
    while start < stop:
        row, within = divmod(start, width)
        if rows := 0 if within else (stop - start) // width:
            yield (slice(row, row + rows),), (rows, *shape[1:])
            start += rows * width
        else:
            end = min(stop, (row + 1) * width)
            yield from (((row, *where), form) for where, form in _boxes(shape[1:], within, end - row * width))
            start = end
