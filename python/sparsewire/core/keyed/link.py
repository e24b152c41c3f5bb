"""A worker's way to its agent for rows. internal/control/rows.go is the other end, and describes the messages."""

from __future__ import annotations

import json
import select
import socket
import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..agent import error_in
from ..errors import TransientError
from .cache import Push, Reply
from .keys import Keys

_SIZE = struct.Struct("<Q")
NO_KEYS = np.zeros(0, np.int64)


class Request(NamedTuple):
    """Is Go's keyed.Request."""

    push: Push | None = None
    wanted: Keys = NO_KEYS
    held: NDArray[np.uint8] = np.zeros(0, np.uint8)
    decay: float = 0
    follow: bool = False
    last: bool = False


def _sized(arrays: Iterable[Any]) -> bytes:
    parts = [array.tobytes() if isinstance(array, np.ndarray) else array for array in arrays]
    return b"".join([piece for part in parts for piece in (_SIZE.pack(len(part)), part)])


def _reply(arrays: Sequence[memoryview], width: int) -> Reply:
    parts: list[Any] = list(map(np.frombuffer, arrays, ("u1", "<u4", "<f4", "<f4", "<i8", "<f4", "<f4")))
    versions, counts, squares, values, changed, sent, (decayed, more) = parts
    return Reply(versions, counts, squares, values.reshape(-1, width), changed, sent.reshape(-1, width), decayed, more)


class Link:
    """Carries one exchange at a time. The agent must inherit `theirs`."""

    def __init__(self, seconds: float) -> None:
        self.sent = 0
        self._socket, self.theirs = socket.socketpair()
        self._socket.settimeout(seconds)  # the agent bounds its own waits, and says why
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)

    def close(self) -> None:
        self._socket.close()
        self.theirs.close()

    def send(self, requests: Sequence[Request], *, exact: bool = False) -> None:
        arrays: list[Any] = [b"\1" * exact]
        for push, wanted, held, *news in requests:
            names = _sized(struct.pack("<I", place) + name for place, name in push.names.items()) if push else b""
            arrays += [*push[:5], names, *push[6:]] if push else [b""] * 8
            arrays += wanted, held, np.array(news, np.float32)
        try:
            self._socket.sendall(_sized([_sized(arrays)]))
        except OSError as error:
            raise TransientError(f"the Sparsewire agent takes no more rows: {error}") from None
        self.sent += 1

    def has_reply(self, seconds: float = 0) -> bool:
        return bool(self._poll.poll(1000 * seconds))

    def receive(self, widths: Sequence[int]) -> list[Reply]:
        rest, arrays = self._read(_SIZE.unpack(self._read(_SIZE.size))[0]), []
        while rest:
            end = _SIZE.size + _SIZE.unpack_from(rest)[0]
            arrays.append(rest[_SIZE.size : end])
            rest = rest[end:]
        if error := error_in(json.loads(bytes(arrays[0]))):
            raise error
        return [_reply(arrays[1 + 7 * i : 8 + 7 * i], width) for i, width in enumerate(widths)]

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
