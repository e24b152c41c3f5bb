"""Wrote `fixtures/rows-format-1`, whose saved stage names this model. Change nothing here."""

import json
from pathlib import Path

import sparsewire as sw

IDS = ["a", "é", "", "last"]


def model():
    return sw.EmbeddingBag(2, "sum", min_count=2)


def write(spark, folder):
    rows = spark.createDataFrame(
        [([id_], [n, -n]) for n, id_ in enumerate(IDS)] * 50, "ids array<string>, y array<int>"
    )
    rows = rows.union(spark.sql("SELECT array('rare'), array(0, 0)"))
    settings = {"epochs": 30, "batch_size": 8, "num_workers": 1, "shards": 2, "checkpoint_dir": f"{folder}/checkpoint"}
    net = sw.TorchEstimator(model_fn=model, task="regression", features_col="ids", label_col="y", **settings)
    fitted = net.fit(rows)
    fitted.save(f"{folder}/model")
    Path(folder, "vectors.json").write_text(json.dumps(dict(fitted.table("").collect())))
