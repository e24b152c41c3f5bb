"""A copy of a model's values in a file, so that a large one takes no memory."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from typing import IO

import numpy as np

from .errors import SparsewireError
from .pieces import Flat, Piece
from .tensors import Adapter

#: So many values pass through memory at a time. A model of no more stays there.
_CHUNK = 1 << 21


def in_memory() -> IO[bytes]:
    """Containers often have only 64 MB of named shared memory, and a name could outlive its owner."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("sparsewire"), "r+b")
    return tempfile.TemporaryFile()


class Spool:
    """Holds the flat vector of so many values, as float32. Its file has no name, and goes when it is closed."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.file = in_memory() if size <= _CHUNK else tempfile.TemporaryFile()  # noqa: SIM115

    def close(self) -> None:
        self.file.close()

    def _chunks(self, adapter: Adapter) -> Iterator[tuple[int, Flat, list[Piece]]]:
        """Yields each with its offset in bytes."""
        buffer = np.empty(min(self._size, _CHUNK), np.float32)
        for offset in range(0, self._size, _CHUNK):
            pieces = adapter.cut([(offset, len(chunk := buffer[: self._size - offset]))], chunk)
            if pieces := [piece for piece in pieces if piece.place not in adapter.apart]:
                yield 4 * offset, chunk, pieces

    def write(self, adapter: Adapter) -> None:
        for offset, chunk, pieces in self._chunks(adapter):
            adapter.store_pieces(pieces)
            try:
                self.file.seek(offset)
                self.file.write(chunk.data)
                self.file.flush()
            except OSError as error:
                folder = f"{tempfile.gettempdir()}, which TMPDIR names"
                raise SparsewireError(f"no room for a copy of the model in {folder}: {error}") from None

    def read(self, adapter: Adapter, *, buffers: bool = True) -> None:
        for offset, chunk, pieces in self._chunks(adapter):
            os.preadv(self.file.fileno(), [chunk.data], offset)  # past the buffer, since an agent writes too
            adapter.load_pieces(pieces, buffers=buffers)
        adapter.loaded(buffers=buffers)
