"""DiLoCo: local steps, and an outer optimizer that takes the workers' mean change as its gradient."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import torch
import torch.distributed as dist

from .top_k import TopK


class DiLoCo:
    """Needs a process group, whose workers all begin with the same weights. `buffers` names those to average.

    Changes travel as fp16 or, at a `density` above 0, through `TopK`.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        buffers: Sequence[str],
        period: int,
        rate: float,
        momentum: float,
        density: float = 0,
        carry: float = 0,
    ) -> None:
        self._module, self._period, self._steps = module, period, 0
        self._weights = [p for p in module.parameters() if p.requires_grad]
        self._buffers = [name for name in buffers if module.get_buffer(name).is_floating_point()]
        self._center = _flatten(self._weights)
        self._outer = torch.optim.SGD([self._center], rate, momentum, nesterov=momentum > 0)
        self._top_k = TopK(len(self._center), density, carry) if density else None

    def step(self, *, last: bool) -> None:
        """Call after each step of the inner optimizer."""
        self._steps += 1
        if self._steps % self._period and not last:
            return
        change = self._center - _flatten(self._weights)
        self._center.grad = self._top_k.mean(change) if self._top_k else _mean(change, torch.float16)
        self._outer.step()
        _assign(self._weights, self._center)
        if buffers := [self._module.get_buffer(name) for name in self._buffers]:
            _assign(buffers, _mean(_flatten(buffers), torch.float32))  # a variance may not fit in fp16

    @contextlib.contextmanager
    def center(self) -> Iterator[None]:
        """Inside the block the module has the shared weights. Its own come back afterwards."""
        own = _flatten(self._weights)
        _assign(self._weights, self._center)
        try:
            yield
        finally:
            _assign(self._weights, own)


def _mean(values: torch.Tensor, sent_as: torch.dtype) -> torch.Tensor:
    total = values.to(sent_as)
    dist.all_reduce(total)
    return total.float() / dist.get_world_size()


def _flatten(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    return torch.cat([tensor.detach().flatten().float() for tensor in tensors])


def _assign(tensors: Sequence[torch.Tensor], flat: torch.Tensor) -> None:
    for tensor, values in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.detach().copy_(values.view(tensor.shape))
