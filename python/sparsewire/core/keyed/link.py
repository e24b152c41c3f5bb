"""A worker's way to its agent for rows. internal/control/rows.go is the other end, and describes the messages."""

from __future__ import annotations

import json
import select
import socket
import struct
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..agent import error_in
from ..errors import TransientError
from .cache import Push, Reply
from .keys import Keys

_SIZE = struct.Struct("<Q")
#: The keys that are wanted of a table, and the version that is held of each.
Wanted = tuple[Keys, NDArray[np.uint8]]


def _sized(arrays: Iterable[Any]) -> bytes:
    parts = [array.tobytes() if isinstance(array, np.ndarray) else array for array in arrays]
    return b"".join([piece for part in parts for piece in (_SIZE.pack(len(part)), part)])


class Link:
    """Carries one exchange at a time. The agent must inherit `theirs`."""

    def __init__(self, widths: Sequence[int], seconds: float) -> None:
        self._widths, self.sent = widths, 0
        self._socket, self.theirs = socket.socketpair()
        self._socket.settimeout(seconds)  # the agent bounds its own waits, and says why
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)

    def close(self) -> None:
        self._socket.close()
        self.theirs.close()

    def send(self, pushes: Sequence[Push | None], wanted: Sequence[Wanted | None], *, exact: bool = False) -> None:
        arrays: list[Any] = [b"\1" * exact]
        for push, wants in zip(pushes, wanted, strict=True):
            names = _sized(struct.pack("<I", place) + name for place, name in push.names.items()) if push else b""
            arrays += [*push[:5], names, *push[6:]] if push else [b""] * 8
            arrays += wants or [b""] * 2
        try:
            self._socket.sendall(_sized([_sized(arrays)]))
        except OSError as error:
            raise TransientError(f"the Sparsewire agent takes no more rows: {error}") from None
        self.sent += 1

    def has_reply(self) -> bool:
        return bool(self._poll.poll(0))

    def receive(self) -> list[Reply]:
        rest, arrays = self._read(_SIZE.unpack(self._read(_SIZE.size))[0]), []
        while rest:
            end = _SIZE.size + _SIZE.unpack_from(rest)[0]
            arrays.append(rest[_SIZE.size : end])
            rest = rest[end:]
        if error := error_in(json.loads(bytes(arrays[0]))):
            raise error
        return [
            Reply(
                np.frombuffer(arrays[4 * i + 1], np.uint8),
                np.frombuffer(arrays[4 * i + 2], np.uint32),
                np.frombuffer(arrays[4 * i + 3], np.float32),
                np.frombuffer(arrays[4 * i + 4], np.float32).reshape(-1, width),
            )
            for i, width in enumerate(self._widths)
        ]

    def _read(self, size: int) -> memoryview:
        rest = data = memoryview(bytearray(size))
        try:
            while rest and (count := self._socket.recv_into(rest)):
                rest = rest[count:]
        except OSError as error:
            raise TransientError(f"the Sparsewire agent sends no rows: {error}") from None
        if rest:
            raise TransientError("the Sparsewire agent has ended, perhaps for lack of memory")
        return data
