"""The running statistics of a module's BatchNorm layers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from numpy.typing import NDArray


def _layers(module: torch.nn.Module) -> dict[str, Any]:
    kind = torch.nn.modules.batchnorm._BatchNorm
    found = {name: m for name, m in module.named_modules() if isinstance(m, kind) and m.running_mean is not None}
    return {name.replace("_orig_mod.", ""): layer for name, layer in found.items()}


def read(module: torch.nn.Module) -> dict[str, NDArray[Any]]:
    return {
        name: torch.stack([m.running_mean, m.running_var]).double().cpu().numpy() for name, m in _layers(module).items()
    }


@torch.no_grad()
def write(module: torch.nn.Module, values: Mapping[str, NDArray[Any]]) -> None:
    for name, (mean, variance) in values.items():
        layer = _layers(module)[name]
        layer.running_mean.copy_(torch.as_tensor(mean))
        layer.running_var.copy_(torch.as_tensor(variance))


@torch.no_grad()
def of_batch(module: torch.nn.Module, names: Collection[str], forward: Callable[[], Any]) -> dict[str, NDArray[Any]]:
    """The module is in training mode. The other layers kept their statistics in training, and so they do here."""
    layers = _layers(module)
    for name, layer in layers.items():
        if layer.train(name in names).training:
            layer.momentum = None  # the mean over its calls
            layer.reset_running_stats()
    forward()
    return {name: values for name, values in read(module).items() if name in names and layers[name].num_batches_tracked}
