"""A recommender on generated clicks, in which a few ids are in many rows and most are in few."""

from __future__ import annotations

import functools

import torch
from torch import Tensor, nn

from ..frameworks.pytorch.embeddings import Embedding
from .workload import Workload

_USERS, _ITEMS, _WIDTH = 50_000, 10_000, 16
_TRAIN, _TEST = 1 << 20, 100_000
#: A user is rare below so many training rows. About a quarter of all rows have one.
_RARE = 20


class Clicks(nn.Module):
    def __init__(self, *, raw: bool = False) -> None:
        super().__init__()
        self.table: nn.Module = Embedding(_WIDTH) if raw else nn.Embedding(_USERS + _ITEMS, _WIDTH, sparse=True)
        if isinstance(self.table, nn.Embedding):
            nn.init.normal_(self.table.weight, std=0.05)
        self.head = nn.Sequential(nn.Linear(3 * _WIDTH, 96), nn.ReLU(), nn.Linear(96, 1))

    def forward(self, ids: Tensor) -> Tensor:
        user, item = self.table(ids).unbind(1)
        logits: Tensor = self.head(torch.cat([user, item, user * item], 1))
        return logits[:, 0]


def load(*, raw: bool = False) -> Workload:
    """Each id has a bias and four tastes. The chance of a click grows with both biases, and as the tastes agree."""
    torch.sparse.check_sparse_tensor_invariants.disable()  # as by default, but without a warning from each worker
    rng = torch.Generator().manual_seed(1)
    user, item = (
        torch.multinomial(1 / (torch.arange(count) + 20.0), _TRAIN + _TEST, replacement=True, generator=rng)
        for count in (_USERS, _ITEMS)
    )
    ids = torch.stack([user, _USERS + item], 1)
    traits = torch.randn(_USERS + _ITEMS, 5, generator=rng)[ids]
    clicked = torch.bernoulli((traits[..., 0].sum(1) + 0.7 * traits[..., 1:].prod(1).sum(1)).sigmoid(), generator=rng)
    rare = torch.bincount(user[:_TRAIN], minlength=_USERS)[user[_TRAIN:]] < _RARE
    return Workload(
        functools.partial(Clicks, raw=raw),
        nn.functional.binary_cross_entropy_with_logits,
        lambda module: torch.optim.Adagrad(module.parameters(), 0.005 if raw else 0.03),
        (ids[:_TRAIN], clicked[:_TRAIN]),
        (ids[_TRAIN:], clicked[_TRAIN:]),
        batch_size=256,
        ranked={"frequent": ~rare, "rare": rare},
        ids=lambda inputs: {"table": inputs},
    )


def auc(scores: Tensor, labels: Tensor) -> float:
    """The share of the pairs of a 1 and a 0 in which the 1 scores higher. A tie counts half."""
    zeros, ones = scores[labels == 0].sort().values, scores[labels == 1]
    below = torch.searchsorted(zeros, ones) + torch.searchsorted(zeros, ones, right=True)
    return float(below.double().mean() / 2 / len(zeros))
