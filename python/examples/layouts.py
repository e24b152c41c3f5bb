"""Trains the CNN of fashion_mnist.py on awkward layouts of the same rows.

cd python/examples && spark-submit --master 'local[4]' --py-files fashion_mnist.py layouts.py
"""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from fashion_mnist import DATA, make_model, read_split
from pyspark.sql import SparkSession

import sparsewire as sw

#: The shares of the files, whether the rows are sorted by label, and the estimator's settings.
LAYOUTS: dict[str, tuple[list[int], bool, dict[str, Any]]] = {
    "even": ([1] * 4, False, {}),
    "24 partitions": ([1] * 24, False, {}),
    "10 workers in waves": ([1] * 10, False, {"num_workers": 10}),
    "85% in one partition": ([85, 10, 4, 1], False, {}),
    "sorted by label": ([1] * 4, True, {}),
}


def main() -> None:
    builder = SparkSession.builder.config("spark.log.level", "WARN")
    spark = builder.config("spark.sql.files.openCostInBytes", "128m").getOrCreate()  # a partition for each file
    (pixels, labels), (test_pixels, test_labels) = read_split(DATA, "train"), read_split(DATA, "t10k")
    for name, (shares, by_label, settings) in LAYOUTS.items():
        order = np.argsort(labels, kind="stable") if by_label else np.arange(len(labels))
        with tempfile.TemporaryDirectory() as folder:
            for i, rows in enumerate(np.split(order, np.cumsum(shares)[:-1] * len(order) // sum(shares))):
                pq.write_table(pa.table({"features": list(pixels[rows]), "label": labels[rows]}), Path(folder, f"{i}"))
            fitted = sw.TorchEstimator(
                model_fn=make_model,
                loss_fn=torch.nn.functional.cross_entropy,
                optimizer_fn=lambda params: torch.optim.SGD(params, 0.02, momentum=0.9),
                lr_schedule="cosine",
                epochs=5,
                verbose=False,
                **settings,
            ).fit(spark.read.parquet(f"file://{folder}"))
        right = fitted.module(torch.from_numpy(test_pixels)).argmax(1).numpy() == test_labels
        summary = fitted.summary
        sent = summary.bytes_up + summary.bytes_down
        print(f"{name}: {right.mean():.2%}, {sent:,} bytes of weights, {summary.shuffle_bytes:,} shuffled")


if __name__ == "__main__":
    main()
