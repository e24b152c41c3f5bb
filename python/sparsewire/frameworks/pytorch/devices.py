"""Moves values between the CPU and a worker's device."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from typing import Any

import torch

_POLL_SECONDS = 0.0005


def send(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> torch.Tensor:
    """Converts on the CPU, since `mps` has no float64.

    A copy to a GPU goes through pinned memory and is only queued, so the next batch is prepared while a step runs.
    """
    tensor = torch.as_tensor(values, dtype=dtype)
    if device.type == "cuda" and tensor.is_cpu and tensor.layout == torch.strided:
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class Download:
    """Copies tensors, as they are now, to others on the CPU. From a GPU that is only queued, into pinned memory."""

    def __init__(self, tensors: Sequence[torch.Tensor], targets: Sequence[torch.Tensor]) -> None:
        self._queued: list[tuple[torch.Tensor, torch.Tensor]] = []
        for tensor, target in zip(tensors, targets, strict=True):
            if tensor.is_cuda:
                self._queued.append((target, tensor.to("cpu", non_blocking=True)))
            else:
                target.copy_(tensor)
        devices = {tensor.device for tensor in tensors if tensor.is_cuda}
        self._events = [torch.cuda.current_stream(device).record_event() for device in devices]

    def arrive(self, until: float) -> bool:
        """Waits until a `time.monotonic`, and returns whether the targets have their values."""
        for event in self._events:
            if until == math.inf:
                event.synchronize()
            while not event.query():
                if time.monotonic() >= until:
                    return False
                time.sleep(_POLL_SECONDS)
        while self._queued:
            target, values = self._queued.pop()
            target.copy_(values)
        return True
