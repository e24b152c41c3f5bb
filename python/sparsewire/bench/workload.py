"""What the benchmark needs to know of a model and its data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn


@dataclass(frozen=True)
class Workload:
    """`train` and `test` are inputs and labels. Each worker draws its batches from its own stretch of `train`."""

    model_fn: Callable[[], nn.Module]
    loss_fn: Callable[..., torch.Tensor]
    optimizer_for: Callable[[nn.Module], torch.optim.Optimizer]
    train: tuple[Any, torch.Tensor]
    test: tuple[Any, torch.Tensor]
    batch_size: int = 32
    #: How many rows hold each part of the data, as windows on a text do. A pass needs that many times fewer.
    overlap: int = 1
    #: The factor on the rate when a share of the steps is done.
    schedule: Callable[[float], float] = lambda done: min(1, 2 * (1 - done))
    #: Varies a batch of training inputs.
    augment: Callable[[Any], Any] = lambda inputs: inputs
    #: Parts of `test`, as masks, on each of which the AUC is reported. The labels must be 0 and 1.
    ranked: Mapping[str, torch.Tensor] = field(default_factory=dict)
    #: Returns the ids that some inputs look up in each layer for raw ids.
    ids: Callable[[Any], Mapping[str, torch.Tensor]] = lambda inputs: {}
