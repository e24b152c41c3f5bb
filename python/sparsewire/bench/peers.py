"""PyTorch's own ways to train in parallel, and a count of their bytes."""

from __future__ import annotations

import contextlib
import datetime
import os
import socket
import struct
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.nn.parallel import DistributedDataParallel

from .data import WorkloadError

_BYTES_RECEIVED = struct.Struct("=128xQ")  # tcpi_bytes_received, in Linux's struct tcp_info


@contextlib.contextmanager
def group(method: str, store: Path, rank: int, workers: int) -> Iterator[Callable[[], int]]:
    """Joins the workers over gloo for the block. Gives a count of the bytes that this one has received."""
    if sys.platform != "linux":
        raise WorkloadError(f"the bytes of {method} can be counted only on Linux")
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    timeout = datetime.timedelta(minutes=5)
    earlier = _received()  # TorchRec keeps the sockets of an earlier group open
    dist.init_process_group("gloo", init_method=store.as_uri(), rank=rank, world_size=workers, timeout=timeout)
    try:
        yield lambda: sum(count for name, count in _received().items() if name not in earlier)
        dist.barrier()  # every rank has counted before any closes its sockets
    finally:
        dist.destroy_process_group()


def ddp(method: str, module: torch.nn.Module) -> torch.nn.Module:
    if method == "powersgd":
        # On gloo, several buckets can issue the hook's chained all-reduces in different orders.
        wrapped = DistributedDataParallel(module, bucket_cap_mb=1 << 20)
        # Step 2 is the earliest at which it may start to compress.
        state = powerSGD_hook.PowerSGDState(None, matrix_approximation_rank=2, start_powerSGD_iter=2)
        wrapped.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    else:
        wrapped = DistributedDataParallel(module)
        if method == "ddp-fp16":
            wrapped.register_comm_hook(None, default_hooks.fp16_compress_hook)
    return wrapped


def _received() -> dict[str, int]:
    """Returns the kernel's count for each TCP socket of this process. Over all workers, that is each byte once."""
    counts = {}
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if (name := str(link.readlink())).startswith("socket:"):
                with socket.socket(fileno=os.dup(int(link.name))) as copy:
                    info = copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_RECEIVED.size)
                counts[name] = _BYTES_RECEIVED.unpack(info)[0]
    return counts
