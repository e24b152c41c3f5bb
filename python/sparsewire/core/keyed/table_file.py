"""All rows of one table in a file, any of which can be read alone. internal/keyed/file.go has the format."""

from __future__ import annotations

import os
import shutil
import struct
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import SparsewireError
from .keys import Keys, hashes

Records = NDArray[Any]

_MAGIC, _VERSION = b"SWROWS", 1
_START, _BLOCK, _TRAILER = struct.Struct("<6sH"), struct.Struct("<IIII"), struct.Struct("<QQII")
_BLOCK_ROWS = 64
_AT_ONCE = 8 << 20  # bytes


def record_type(width: int) -> np.dtype[Any]:
    head = [("key", "<i8"), ("squares", "<f4"), ("pushes", "<u4"), ("idle", "<u2"), ("name", "<u2")]
    return np.dtype([*head, ("values", "<f4", (width,))])


def link_or_copy(source: Path, target: Path) -> None:
    """A file of rows never changes, so two names may share it."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


class TableFile:
    """It is read, not mapped, because cluster managers count mapped pages against a container's memory."""

    def __init__(self, path: Path) -> None:
        self.path, self._file = path, os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._file)
        self.size = os.fstat(self._file).st_size
        magic, version = _START.unpack(self._read(0, _START.size))
        if magic == _MAGIC and version > _VERSION:
            raise SparsewireError(
                f"a table has format {version}, and this Sparsewire reads up to {_VERSION}: upgrade it"
            )
        self.blocks, self.rows, self.named, self.checksum = _TRAILER.unpack(
            self._read(self.size - _TRAILER.size, _TRAILER.size)
        )
        if magic != _MAGIC or self.blocks != -(-self.rows // _BLOCK_ROWS):
            raise self._damaged()
        index = np.frombuffer(self._read(self.size - _TRAILER.size - 16 * self.blocks, 16 * self.blocks), "<u8")
        self._firsts, self._offsets = index[::2].copy(), index[1::2].copy()
        #: 0 if it has no rows.
        self.width: int = _BLOCK.unpack(self._read(_START.size, _BLOCK.size))[2]

    @classmethod
    def made_by(cls, write: Callable[[Path], object]) -> TableFile:
        """Returns a temporary one, which goes when it is collected."""
        folder = tempfile.mkdtemp(prefix="sparsewire-table-")
        try:
            write(path := Path(folder, "rows"))
            weakref.finalize(file := cls(path), _remove, folder, os.getpid())
        except BaseException:
            _remove(folder, os.getpid())
            raise
        return file

    @classmethod
    def of(cls, records: Records, names: Sequence[bytes]) -> TableFile:
        """Each record has a name, which is empty unless its id is text."""
        return cls.made_by(lambda path: _write(path, records, names))

    @classmethod
    def from_bytes(cls, data: Any) -> TableFile:
        return cls.made_by(lambda path: path.write_bytes(data)).checked()

    def __reduce__(self) -> Any:
        return TableFile.from_bytes, (self._read(0, self.size),)

    def __deepcopy__(self, _: object) -> TableFile:
        return self

    def _damaged(self) -> SparsewireError:
        return SparsewireError("a table's file of rows is damaged, or was not saved or copied whole")

    def _read(self, offset: int, size: int) -> bytes:
        if not 0 <= offset <= offset + size <= self.size:
            raise self._damaged()
        if size <= _AT_ONCE:
            return os.pread(self._file, size, offset)
        return b"".join(self._pieces(offset, offset + size))

    def _pieces(self, start: int, stop: int) -> Iterator[bytes]:
        return (self._read(at, min(_AT_ONCE, stop - at)) for at in range(start, stop, _AT_ONCE))

    def checked(self) -> TableFile:
        """Reads it all."""
        checksum = 0
        for piece in self._pieces(0, self.size - 4):
            checksum = zlib.crc32(piece, checksum)
        if checksum != self.checksum:
            raise self._damaged()
        return self

    def find(self, keys: Keys) -> tuple[NDArray[np.bool_], Records]:
        """Returns which keys have a row, and those rows."""
        kind, wanted = record_type(self.width), hashes(keys)
        found, records = np.zeros(len(keys), bool), np.zeros(len(keys), kind)
        order = wanted.argsort() if self.rows else np.zeros(0, int)
        step = max(1, _AT_ONCE // (_BLOCK_ROWS * kind.itemsize))
        for some in (order[start : start + step] for start in range(0, len(order), step)):
            blocks = np.unique(np.maximum(self._firsts.searchsorted(wanted[some], "right") - 1, 0))
            sizes = np.minimum(_BLOCK_ROWS, self.rows - _BLOCK_ROWS * blocks) * kind.itemsize
            places = zip(self._offsets[blocks].tolist(), sizes.tolist(), strict=True)
            near = np.frombuffer(b"".join([self._read(at + _BLOCK.size, size) for at, size in places]), kind)
            records[some] = near[np.minimum(hashes(near["key"]).searchsorted(wanted[some]), len(near) - 1)]
            found[some] = records["key"][some] == keys[some]
        return found, records[found]

    def read(self, blocks: range | None = None) -> tuple[Records, list[bytes]]:
        """Returns the rows of some blocks, or all, and their names."""
        kind, parts, texts = record_type(self.width), [], []
        for at in self._offsets[slice(None) if blocks is None else slice(blocks.start, blocks.stop)].tolist():
            rows, _, _, text = _BLOCK.unpack(self._read(at, _BLOCK.size))
            data = self._read(at + _BLOCK.size, (size := rows * kind.itemsize) + text)
            parts.append(data[:size])
            texts.append(data[size:])
        records, names = np.frombuffer(b"".join(parts), kind), b"".join(texts)
        ends = records["name"].cumsum(dtype=np.int64).tolist() if names else []
        return records, [names[a:b] for a, b in zip([0, *ends], ends, strict=False)] or [b""] * len(records)


def _write(path: Path, records: Records, names: Sequence[bytes]) -> None:
    order, index, checksum = hashes(records["key"]).argsort(), [], 0
    records = records[order]
    records["name"] = np.fromiter(map(len, names), np.int64, len(names))[order]
    with path.open("wb") as file:

        def put(data: bytes) -> None:
            nonlocal checksum
            checksum = zlib.crc32(data, checksum)
            file.write(data)

        put(_START.pack(_MAGIC, _VERSION))
        for start in range(0, len(records), _BLOCK_ROWS):
            block = records[start : start + _BLOCK_ROWS]
            text = b"".join(names[i] for i in order[start : start + _BLOCK_ROWS]) if block["name"].any() else b""
            index.append(file.tell())
            put(_BLOCK.pack(len(block), 0, block["values"].shape[1], len(text)) + block.tobytes() + text)
        firsts = hashes(records["key"][::_BLOCK_ROWS])
        put(bytes(_BLOCK.size) + np.stack([firsts, np.array(index, np.uint64)], 1).tobytes())
        put(_TRAILER.pack(len(index), len(records), any(names), 0)[:-4])
        put(struct.pack("<I", checksum))
