"""Measures tables of raw ids on Spark: python python/tests/measure_recommenders.py WHAT

ratings FILE  examples/towers.py against ALS, on a CSV file of MovieLens's userId, movieId and rating
top_k         sw.top_k against ALS's recommendForAllUsers
memory ROWS   each process's peak, while a fit makes so many rows of width 16 and its model is saved, loaded and used
touched ROWS  the time of a fit that trains 1% of a table's rows, against that on a table of only those
"""

import itertools
import os
import re
import runpy
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import torch
from pyspark.ml.recommendation import ALS
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import sparsewire as sw
from sparsewire.bench.clicks import auc

os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1", "SPARSEWIRE_HISTORY": "off"}
WIDTH = 16


def timed(work):
    start = time.perf_counter()
    return work(), round(time.perf_counter() - start, 1)


def ratings(spark, folder, file):
    """ALS's settings are chosen on a tenth of the rows, and scored on another. The example's come from seed 0."""

    def score(model, rows):
        found = model.transform(rows).fillna(3.5, "prediction").select("prediction", "rating").toPandas()
        return round(
            auc(torch.tensor(found["prediction"].to_numpy()), torch.tensor(found["rating"].to_numpy() >= 4)), 4
        )

    def example(name, rows, *before):
        rows.write.parquet(f"{folder}/{name}.parquet")
        sys.argv = ["", *(f"{folder}/{part}" for part in (f"{name}.parquet", name, *before))]
        return runpy.run_path(str(Path(__file__).parents[1] / "examples/towers.py"), run_name="__main__")

    spark.sparkContext.setCheckpointDir(f"{folder}/als")  # or its lineage overflows the stack
    rows = spark.read.csv(file, header=True, inferSchema=True).repartition(2)
    als = ALS(maxIter=15, checkpointInterval=3, userCol="userId", itemCol="movieId", numUserBlocks=2, numItemBlocks=2)
    for seed in 1, 2, 3:
        train, held, test = (part.localCheckpoint() for part in rows.randomSplit([8.0, 1.0, 1.0], seed))
        grid = itertools.product((16, 32, 96), (0.1, 0.15, 0.2))
        models = {(rank, decay): als.setRank(rank).setRegParam(decay).fit(train) for rank, decay in grid}
        scores = {settings: score(model, held) for settings, model in models.items()}
        best = max(scores, key=scores.get)
        print("ALS with rank and regParam", best, "has an AUC of", score(models[best], test))
        first = example(f"first{seed}", train)["fitted"]
        print(f"towers.py, with {len(first.summary.passes)} workers:", score(first, test))
        second = example(f"second{seed}", held, f"first{seed}")["fitted"]
        print("after a second day on the other tenth:", score(second, test))


def top_k(spark, _):
    for users, items in (50_000, 20_000), (10_000, 200_000):
        pairs = spark.range(max(users, items)).selectExpr(f"id % {users} user", f"id % {items} item", "rand(0) rating")
        model = ALS(rank=32, maxIter=1, numUserBlocks=2, numItemBlocks=2).fit(pairs)
        sides = [side.toDF("id", "vector").localCheckpoint() for side in (model.userFactors, model.itemFactors)]
        for _ in range(2):
            theirs = timed(lambda model=model: model.recommendForAllUsers(10).write.format("noop").save(mode="append"))
            ours = timed(lambda sides=sides: sw.top_k(*sides, 10).write.format("noop").save(mode="append"))
            print(f"{users:,} users, {items:,} items: ALS {theirs[1]} s, top_k {ours[1]} s")


def estimator(**settings):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.head = sw.EmbeddingBag(WIDTH), torch.nn.Linear(WIDTH, 1)

        def forward(self, ids):
            return self.head(self.table(ids))

    usual = {"task": "binary", "batch_size": 256, "num_workers": 2, "shards": 2, "balance": "off", "verbose": False}
    return sw.TorchEstimator(model_fn=Net, **usual | settings)


def visits(spark, ids):
    """Each id is in one row, among twenty."""
    features = F.transform(F.sequence(F.col("id") * 20, F.col("id") * 20 + 19), lambda n: F.xxhash64(n))
    return spark.range(0, ids // 20, 1, 2).select(features.alias("features"), (F.col("id") % 2).alias("label"))


def watch(peaks):
    """Notes the peak of this process and of each descendant but the JVM, in MB and by its role."""
    while True:
        for process in [me := psutil.Process(), *me.children(recursive=True)]:
            try:
                role = "the driver" if process == me else "a task"
                if process.name() == "sparsewire":
                    role = "the driver's agent" if process.ppid() == me.pid else "a task's agent"
                    role = f"shard {process.pid}" if "private-server" in process.cmdline() else role
                if process.name() != "java":
                    size = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])
                    peaks[role] = max(peaks.get(role, 0), round(size * 1.024e-3))
            except (psutil.Error, OSError, TypeError):
                continue
        time.sleep(0.3)


def memory(spark, folder, rows):
    threading.Thread(target=watch, args=(peaks := {},), daemon=True).start()
    for ids in 10_000, int(float(rows)):
        fitted, seconds = timed(lambda ids=ids: estimator(checkpoint_dir=f"{folder}/{ids}").fit(visits(spark, ids)))
        print(f"{ids:,} rows, or {ids * WIDTH * 4e-6:.0f} MB: fit {seconds} s", flush=True)
        fitted.save(f"{folder}/model-{ids}")
        loaded = sw.TorchModel.load(f"{folder}/model-{ids}")
        print("rows in the table, and seconds:", timed(loaded.table("table").count))
        scored = loaded.transform(visits(spark, ids // 100)).agg(F.count("prediction"))
        print("rows scored, and seconds:", timed(lambda scored=scored: scored.first()[0]), peaks, flush=True)
        for role in [role for role in peaks if role.startswith("shard")]:
            del peaks[role]


def touched(spark, _, rows):
    ids = int(float(rows))
    few = visits(spark, ids // 100)
    starts = {"only those": estimator().fit(few), "100 times as many": estimator().fit(visits(spark, ids))}
    seconds = {name: [] for name in starts}
    for _, (name, start) in itertools.product(range(2), starts.items()):
        seconds[name].append(timed(lambda start=start: estimator(init_from=start, epochs=10).fit(few))[1])
    print(f"{ids // 100:,} ids for 10 epochs, on a table of", {name: np.mean(s) for name, s in seconds.items()})


if __name__ == "__main__":
    builder = SparkSession.builder.master("local[2]").config("spark.ui.showConsoleProgress", "false")
    session = builder.config("spark.sql.shuffle.partitions", "2").config("spark.log.level", "ERROR").getOrCreate()
    with tempfile.TemporaryDirectory() as scratch:
        {"ratings": ratings, "top_k": top_k, "memory": memory, "touched": touched}[sys.argv[1]](
            session, scratch, *sys.argv[2:]
        )
