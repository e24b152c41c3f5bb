"""A fit that takes as long as it is told to, with a checkpoint of several MB. It takes what job.py does."""

import json
import os
import sys
import time
from pathlib import Path

import torch
from pyspark import TaskContext
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import sparsewire as sw

folder, settings = sys.argv[1], json.loads(sys.argv[2])
spark = SparkSession.builder.getOrCreate()
pause, notes = settings.pop("pause"), Path(os.environ["RESULT"]).parent
df = spark.range(2000, numPartitions=2).select(F.array(*(F.randn(i).cast("float") for i in range(4))).alias("features"))
df = df.withColumn("label", (F.col("features")[0] > F.col("features")[1]).cast("int"))


def model():
    net = torch.nn.Sequential(torch.nn.Linear(4, 2048), torch.nn.ReLU(), torch.nn.Linear(2048, 2))
    net.register_buffer("ballast", torch.zeros(700_000))  # so that a checkpoint has several stripes
    return net


def step(module, optimizer, batch):
    if TaskContext.get():  # the driver tries a step too
        (notes / "training").touch()
    optimizer.zero_grad()
    (loss := torch.nn.functional.cross_entropy(module(*batch.inputs), batch.label)).backward()
    optimizer.step()
    time.sleep(pause)
    return loss


stage = sw.TorchEstimator(model_fn=model, step_fn=step, learning_rate=0.002, lr_schedule="linear", batch_size=8)
stage.setParams(epochs=4, balance="off", **settings)
fitted = stage.fit(df)
predictions = fitted.transform(df)
result = {
    "accuracy": predictions.select(F.avg((F.col("prediction") == F.col("label")).cast("int"))).first()[0],
    "steps": fitted.summary.steps,
    "seconds": fitted.summary.seconds,
}
if "checkpoint_dir" in settings:
    with sw.Job(model(), checkpoint_dir=settings["checkpoint_dir"]) as job:
        result["resumed_steps"] = job.resumed_steps
spark.stop()
Path(os.environ["RESULT"]).write_text(json.dumps(result))
