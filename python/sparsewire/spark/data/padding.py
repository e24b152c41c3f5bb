"""Makes a batch of arrays that differ in length."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from ...frameworks.signature import Padding
from .rows import to_numpy


def lengths(column: pa.Array, padding: Padding) -> Any:
    """Returns how far each row is padded, if it is the longest of its batch."""
    return np.maximum(np.asarray(column.value_lengths()), 1 if padding.ignored else padding.longest)


def to_batch(column: pa.Array, padding: Padding) -> Any:
    """Pads good rows at their ends. The mask says where, since the value may be a real one too."""
    held = np.arange(lengths(column, padding).max()) < np.asarray(column.value_lengths())[:, None]
    values = to_numpy(column.flatten()).reshape(-1, *padding.inner)
    dtype = np.int64 if values.dtype.kind in "iu" else values.dtype  # the padding may be a larger number than any id
    filler = np.full((*held.shape, *padding.inner), "" if values.dtype.kind == "O" else padding.value, dtype)
    batch = np.ma.MaskedArray(filler, mask=True)
    batch[held] = values
    return batch
