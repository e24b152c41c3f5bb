"""A user's whole job: Parquet in, a saved model out. It takes a folder, and the estimator's settings as JSON."""

import json
import os
import sys

import torch
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import sparsewire as sw

folder, settings = sys.argv[1], json.loads(sys.argv[2])
spark = SparkSession.builder.getOrCreate()
x = [F.randn(seed).cast("float") for seed in range(4)]
rows = spark.range(2000, numPartitions=4).select(F.array(*x).alias("features"))
rows = rows.withColumn("label", (F.col("features")[0] > F.col("features")[1]).cast("int"))
rows.write.parquet(f"{folder}/rows")
df = spark.read.parquet(f"{folder}/rows")
if settings.pop("sort", False):
    df = df.orderBy("label")
raw_ids = settings.pop("raw_ids", False)


def step(module, optimizer, batch):
    """Reports where it ran in place of a loss: the last number of the NodeManager's address."""
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(module(*batch.inputs), batch.label).backward()
    optimizer.step()
    return float(os.environ.get("NM_HOST", "0").rpartition(".")[2])


fitted = sw.TorchEstimator(
    model_fn=lambda: torch.nn.Sequential(torch.nn.Linear(4, 2048), torch.nn.ReLU(), torch.nn.Linear(2048, 2)),
    optimizer_fn=lambda params: torch.optim.Adam(params, 0.002),
    step_fn=step,
    lr_schedule="linear",
    batch_size=8,
    epochs=8,  # enough work for two workers
    **settings,
).fit(df)
fitted.save(f"{folder}/model")
fitted.write().overwrite().save(f"{folder}/model")
predictions = sw.TorchModel.load(f"{folder}/model").transform(df)
result = {
    "accuracy": predictions.select(F.avg((F.col("prediction") == F.col("label")).cast("int"))).first()[0],
    "spark": spark.version,
    "driver": sw.__file__,
    "node": fitted.summary.loss,
    "workers": len(fitted.summary.passes),
    "shuffle_bytes": fitted.summary.shuffle_bytes,
    "package_bytes": fitted.summary.package_bytes,
}
if raw_ids:  # among nulls, and too large for a float; the table is too large to travel inside a task
    ids = spark.range(1200, numPartitions=2).selectExpr(
        "IF(id > 0, id + 4611686018427387904, NULL) user", "id % 2 label"
    )

    def build():
        return torch.nn.Sequential(sw.Embedding(256), torch.nn.Linear(256, 1))

    fitted = sw.TorchEstimator(model_fn=build, task="binary", features_col="user", servers=settings.get("servers")).fit(
        ids
    )
    rows, scored = fitted.table("0"), fitted.transform(ids)
    del fitted
    result["raw_ids"] = [sw.top_k(rows, rows, 1).count(), scored.where("prediction = label").count()]
spark.stop()
with open(os.environ["RESULT"], "w") as file:  # noqa: PTH123
    json.dump(result, file)
