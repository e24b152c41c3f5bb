"""A user's own workload for `sparsewire bench`."""

import torch


def halves():
    print("a workload may print")
    x = torch.randn(2000, 64, generator=torch.Generator().manual_seed(0))
    y = (x[:, :32].sum(1) > x[:, 32:].sum(1)).long()
    return {
        "model_fn": lambda: torch.nn.Sequential(torch.nn.Linear(64, 500), torch.nn.ReLU(), torch.nn.Linear(500, 2)),
        "loss_fn": torch.nn.functional.cross_entropy,
        "optimizer_fn": lambda params: torch.optim.SGD(params, 0.1),
        "train": (x[:1600], y[:1600]),
        "test": (x[1600:].numpy(), y[1600:].numpy()),
    }


def incomplete():
    return {"model_fn": None}
