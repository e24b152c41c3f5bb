"""A recommender on raw ids, and generated rows for it. Executors import this module."""

import numpy as np
import torch
from torch import nn

import sparsewire as sw


class Towers(nn.Module):
    def __init__(self, **settings):
        super().__init__()
        self.users, self.items = sw.Embedding(4, **settings), sw.EmbeddingBag(4, **settings)
        self.head = nn.Linear(9, 1)

    def forward(self, user, basket, price):
        return self.head(torch.cat([self.users(user), self.items(basket), price], 1))


def estimator(**settings):
    usual = {"model_fn": Towers, "features_col": ["user", "basket", "price"], "task": "binary", "verbose": False}
    return sw.TorchEstimator(**usual | {"learning_rate": 0.05, "epochs": 6, "num_workers": 2} | settings)


def clicks(spark, users=range(40), rows=1500):
    """Odd users click, and so does anyone with tea in the basket. float64 cannot tell the users apart."""
    rng, found = np.random.default_rng(0), []
    for user in rng.choice([*users, None], rows):
        basket = [["tea", "ü", "", "rice", None][i] for i in rng.integers(5, size=rng.integers(3))]
        label = int("tea" in basket or (user is not None and user % 2 == 1))
        found.append((None if user is None else 2**62 + user, basket or None, float(rng.random()), label))
    return spark.createDataFrame(found, "user long, basket array<string>, price double, label int")
