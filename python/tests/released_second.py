"""The functions that the stages in `fixtures/second-release` name. Release 2fdb6b6 wrote those, so change nothing here.

Each has its output and its predictions for `frame`, as that release computed them, in predictions.json.
"""

import numpy as np
import torch
from torch import nn

import sparsewire as sw


def frame(spark):
    rng = np.random.default_rng(0)
    rows = [(rng.integers(0, 9, 1 + i % 5).tolist(), rng.standard_normal(2).tolist(), "ab"[i % 2]) for i in range(20)]
    return spark.createDataFrame(rows, "basket array<int>, numbers array<float>, label string").coalesce(1)


class Baskets(nn.Module):
    """Its output depends on how far a row is padded, and with what."""

    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(10, 2, padding_idx=9), nn.Linear(2, 1)

    def forward(self, basket, numbers):
        return self.head(self.table(basket).mean(1) + numbers)


def narrow():
    return nn.Sequential(nn.Linear(2, 2), nn.LogSoftmax(1)).to(torch.bfloat16)


def estimators():
    settings = {"learning_rate": 0.1, "probability_col": "p", "verbose": False}
    loss_fn = nn.functional.binary_cross_entropy_with_logits
    return {
        "baskets": sw.TorchEstimator(model_fn=Baskets, loss_fn=loss_fn, features_col=["basket", "numbers"], **settings),
        "narrow": sw.TorchEstimator(model_fn=narrow, task="multiclass", features_col="numbers", **settings),
    }


def predictions(fitted, spark):
    rows = fitted.transform(frame(spark)).collect()
    return [[row.output, list(row.p), row.prediction, row.predictedLabel] for row in rows]
