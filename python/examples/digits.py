"""Trains a small CNN on scikit-learn's handwritten digits, on local Spark. This is `make demo`."""

from __future__ import annotations

import os
import sys

import torch
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from pyspark.sql import SparkSession
from sklearn.datasets import load_digits
from torch import nn

import sparsewire as sw


def make_model() -> nn.Module:
    return nn.Sequential(
        nn.Unflatten(1, (1, 8, 8)),
        nn.Conv2d(1, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(512, 256),
        nn.ReLU(),
        nn.Linear(256, 10),
    )


def main() -> None:
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    spark = SparkSession.builder.master("local[2]").config("spark.ui.showConsoleProgress", "false").getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")

    digits = load_digits()
    rows = list(zip((digits.data / 16).tolist(), digits.target.tolist(), strict=True))
    train, test = spark.createDataFrame(rows, "features array<float>, label int").randomSplit([0.8, 0.2], seed=0)

    fitted = sw.TorchEstimator(
        model_fn=make_model,
        loss_fn=nn.functional.cross_entropy,
        optimizer_fn=lambda params: torch.optim.SGD(params, 0.02, momentum=0.9),
        lr_schedule="cosine",
        batch_size=8,
        epochs=20,
        num_workers=2,
    ).fit(train)

    accuracy = MulticlassClassificationEvaluator(metricName="accuracy").evaluate(fitted.transform(test))
    summary = fitted.summary
    print(f"test accuracy     {accuracy:.1%}")
    print(f"bytes sent        {summary.bytes_up + summary.bytes_down:,} (both directions, counted at the sockets)")
    print(f"dense equivalent  {summary.dense_bytes:,} (computed), {summary.reduction:.0f} times as many")


if __name__ == "__main__":
    main()
