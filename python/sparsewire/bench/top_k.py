"""DiLoCo's compressed exchange, as in SparseLoCo: top-k with error feedback, at 2 bits a value."""

from __future__ import annotations

import math
import zlib

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray

_CHUNK = 4096  # values that share a threshold
_LONGEST_GAP = 255


class TopK:
    """Needs a process group. What a worker leaves out stays in its `error`, of which `carry` is offered again."""

    def __init__(self, size: int, density: float, carry: float) -> None:
        self._density, self._carry = density, carry
        self.error = torch.zeros(size)

    def mean(self, values: torch.Tensor) -> torch.Tensor:
        """Returns the mean of what all workers send of their `values`. Sparse messages cannot be summed on the way."""
        self.error.mul_(self._carry).add_(values)
        message = encode(self.error, self._density)
        sent = [decode(other, len(values)) for other in _gathered(message)]
        self.error -= sent[dist.get_rank()]
        return torch.stack(sent).mean(0)


def encode(values: torch.Tensor, density: float) -> bytes:
    """Each chunk's largest values travel as a sign and one of two magnitudes. Their places are entropy-coded gaps."""
    places, codes, magnitudes = [], [], []
    for i, chunk in enumerate(values.split(_CHUNK)):
        kept = chunk.abs().topk(math.ceil(density * len(chunk))).indices.sort().values
        size = chunk[kept].abs()
        large = size > size.mean()
        places.append(i * _CHUNK + kept)
        codes.append(2 * (chunk[kept] < 0) + large)
        magnitudes += [size[among].sum() / among.sum().clamp(min=1) for among in (~large, large)]
    gaps = np.diff(torch.cat(places).numpy(), prepend=-1) - 1
    steps = np.full(len(gaps) + (gaps // _LONGEST_GAP).sum(), _LONGEST_GAP, np.uint8)  # such a step names no place
    steps[np.cumsum(gaps // _LONGEST_GAP + 1) - 1] = gaps % _LONGEST_GAP
    coder = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
    bits = np.unpackbits(torch.cat(codes).numpy().astype(np.uint8)[:, None], axis=1)[:, 6:]
    return b"".join(
        [
            torch.stack(magnitudes).numpy().tobytes(),
            coder.compress(steps.tobytes()),
            coder.flush(),
            np.packbits(bits).tobytes(),
        ]
    )


def decode(message: bytes, size: int) -> torch.Tensor:
    magnitudes = np.frombuffer(message, np.float32, 2 * math.ceil(size / _CHUNK)).reshape(-1, 2)
    coder = zlib.decompressobj()
    steps = np.frombuffer(coder.decompress(message[magnitudes.nbytes :]), np.uint8).astype(np.int64)
    places = np.cumsum(np.minimum(steps + 1, _LONGEST_GAP))[steps < _LONGEST_GAP] - 1
    negative, large = np.unpackbits(np.frombuffer(coder.unused_data, np.uint8), count=2 * len(places)).reshape(-1, 2).T
    values: NDArray[np.float32] = np.zeros(size, np.float32)
    values[places] = np.where(negative, -1, 1) * magnitudes[places // _CHUNK, large]
    return torch.from_numpy(values)


def _gathered(message: bytes) -> list[bytes]:
    """gloo gathers only tensors of one length, so the messages are padded to the longest."""
    longest = torch.tensor(len(message))
    dist.all_reduce(longest, dist.ReduceOp.MAX)
    own = torch.frombuffer(bytearray(message.ljust(int(longest), b"\0")), dtype=torch.uint8)
    messages = [torch.empty_like(own) for _ in range(dist.get_world_size())]
    dist.all_gather(messages, own)
    return [other.numpy().tobytes() for other in messages]
