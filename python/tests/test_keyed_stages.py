"""Fits of models with tables of raw ids, and what they return."""

import gc
import json
import runpy
import shutil
import sys
from pathlib import Path

import lightning
import numpy as np
import onnxruntime
import pytest
import released_rows
import torch
from manual import blocks
from models import accuracy, column, table
from pyspark.sql import functions as F
from torch import nn
from towers import Towers, clicks, estimator

import sparsewire as sw


@pytest.fixture(scope="module")
def fitted(spark):
    return estimator(shards=2, validation=0.1, patience=3).fit(clicks(spark))


def vectors(fitted, name):
    return dict(fitted.table(name).collect())


def test_a_fit_learns_from_large_numbers_strings_and_nulls_as_they_are(spark, fitted):
    assert accuracy(fitted.transform(clicks(spark))) > 0.97
    assert fitted.summary.validation_loss < 0.15
    users, items = vectors(fitted, "users"), vectors(fitted, "items")
    assert (users.keys(), items.keys()) == ({2**62 + n for n in range(40)}, {"tea", "ü", "", "rice"})
    assert fitted.module.items([["ü"]])[0].tolist() == items["ü"]
    with pytest.raises(ValueError, match=r"named 'head'; it has \['users', 'items'\]"):
        fitted.table("head")


def test_transform_save_and_export_agree_with_the_module_also_on_new_ids(spark, fitted, tmp_path):
    users, baskets = [2**62 + 1, 2**62 + 2, 5, None], [["tea", "new", None, "rice"] * 3, [], ["new"], None]
    rows = spark.createDataFrame(zip(users, baskets, [0.5] * 4, strict=True), clicks(spark).drop("label").schema)
    expected = fitted.module(users, baskets, price := torch.full((4, 1), 0.5)).detach().numpy()
    fitted.save(str(tmp_path / "saved"))
    loaded = sw.TorchModel.load(str(tmp_path / "saved"))
    for model in fitted, loaded:
        assert column(model.transform(rows), "output") == pytest.approx(expected, abs=1e-5)
    assert vectors(loaded, "items") == vectors(fitted, "items")

    inputs = {"user": sw.Embedding.keys(users), "basket": sw.Embedding.keys(baskets), "price": price}
    loaded.export(tmp_path / "m.onnx"), loaded.export(tmp_path / "m.pt2")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert session.run(["output"], {k: v.numpy() for k, v in inputs.items()})[0] == pytest.approx(expected, abs=1e-5)
    program = torch.export.load(tmp_path / "m.pt2")
    assert program.module()(*inputs.values()).detach().numpy() == pytest.approx(expected, abs=1e-5)
    assert all(str(n.target).startswith(("aten.", "<built-in")) for n in program.graph.nodes if n.op == "call_function")

    with pytest.raises(sw.DataError, match='"user" was trained with numbers as ids, and now has strings'):
        fitted.transform(rows.withColumn("user", F.col("user").cast("string")))


def test_init_from_keeps_each_known_row_and_adds_the_new(spark, fitted, tmp_path):
    fitted.save(str(tmp_path / "saved"))
    before = vectors(fitted, "users")
    again = estimator(init_from=str(tmp_path / "saved"), shards=3, epochs=3).fit(clicks(spark, range(30, 50)))
    after = vectors(again, "users")
    assert after.keys() == {2**62 + n for n in range(50)}
    assert {user - 2**62 for user in before if after[user] == before[user]} == set(range(30))
    assert vectors(again, "items").keys() == {"tea", "ü", "", "rice"}
    assert accuracy(again.transform(clicks(spark, range(50)))) > 0.97
    with pytest.raises(sw.DataError, match='"user" was trained with numbers as ids, and now has strings'):
        estimator(init_from=fitted).fit(clicks(spark).withColumn("user", F.col("user").cast("string")))


def test_a_table_that_travels_as_a_file_outlives_its_model_in_a_query(spark):
    def build():
        layer = sw.Embedding(64)
        layer(torch.arange(20_000)).sum().backward()
        torch.optim.SGD(layer.parameters(), 0.1).step()
        return layer

    model = sw.TorchModel(model_fn=build, features_col="id")
    scored, rows = model.transform(spark.range(19_990, 20_010)), model.table("")
    best = sw.top_k(rows.where("id < 3"), rows, 1)
    expected = model.module.eval()(torch.arange(19_990, 20_010)).detach().numpy()
    products = model.module(torch.arange(3)) @ model.module(torch.arange(20_000)).T
    del model
    gc.collect()
    assert column(scored, "output") == pytest.approx(expected)
    assert rows.agg(F.count_distinct("id"), F.count("id"), F.max("id")).first() == (20_000, 20_000, 19_999)
    assert column(best.orderBy("query"), "item").tolist() == products.argmax(1).tolist()


def test_the_rows_of_format_1_open_in_a_saved_model_and_in_a_checkpoint(spark, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "fixtures/rows-format-1", tmp_path / "copy")
    then = json.loads((folder / "vectors.json").read_text())
    assert vectors(sw.TorchModel.load(str(folder / "model")), "") == then
    with sw.Job(layer := released_rows.model(), 1, checkpoint_dir=folder / "checkpoint") as job:
        job.pull(layer)
    assert layer.eval()(released_rows.IDS).tolist() == [then[text] for text in released_rows.IDS]


def test_the_manuals_towers_need_no_other_weights(spark):
    rng = np.random.default_rng(0)
    users, items = rng.integers(10, size=(2, 6000))
    rows = table(spark, user=users, basket=items[:, None], label=(users + items) % 2)
    exec(blocks("recommenders.md")[0], names := {"sw": sw, "nn": nn, "clicks": rows})
    best = names["best"].where("rank <= 5").collect()
    assert len(best) == 50
    assert all((row["query"] + row["item"]) % 2 for row in best)


class Pairs(nn.Module):
    def __init__(self):
        super().__init__()
        self.people, self.head = sw.Embedding(4, min_count=2), nn.Sequential(nn.BatchNorm1d(8), nn.Linear(8, 1))

    def forward(self, ids):
        return self.head(self.people(ids).flatten(1))


@pytest.mark.parametrize("kind", [str, int])
def test_several_columns_share_a_table(spark, kind):
    a, b = np.random.default_rng(0).integers(2**60, 2**60 + 20, (2, 800))
    a[0] = 5
    rows = table(spark, a=list(map(kind, a)), b=list(map(kind, b)), label=a % 2 | b % 2)
    fitted = estimator(model_fn=Pairs, features_col=["a", "b"], accumulate=2).fit(rows)
    assert vectors(fitted, "people").keys() == set(map(kind, b))
    assert accuracy(fitted.transform(rows)) > 0.97


class Joined(Towers):
    def forward(self, x):
        return self.users(x[:, 0].long())[:, :1] + x[:, 1:]


def test_an_id_that_would_be_rounded_and_text_that_is_no_id_are_refused(spark):
    rows = clicks(spark).dropna().withColumn("note", F.lit("a"))
    with pytest.raises(sw.DataError, match=r'"user": the id \d+ reaches its table through float32'):
        estimator(model_fn=Joined, features_col=["user", "price"]).fit(rows)
    with pytest.raises(sw.DataError, match='"note" holds text'):
        estimator(features_col=["user", "basket", "note"]).fit(rows)


@pytest.mark.long
def test_the_towers_example_recommends_and_goes_on_with_the_next_days_rows(spark, tmp_path, monkeypatch):
    def day(name, users, rows, *before):
        user, movie = np.random.default_rng(0).integers([[users.start], [0]], [[users.stop], [40]], (2, rows))
        rating = 3.5 + np.where(movie < 10, 1.0, -0.5)
        table(spark, userId=user * 10**9, movieId=movie, rating=rating).write.parquet(str(tmp_path / f"{name}.parquet"))
        monkeypatch.setattr(sys, "argv", ["", *(str(tmp_path / part) for part in (f"{name}.parquet", name, *before))])
        runpy.run_path(str(Path(__file__).parents[1] / "examples/towers.py"), run_name="__main__")
        return spark.read.parquet(str(tmp_path / name / "recommended")).toPandas()

    for found, users in (day("first", range(50), 4000), 50), (day("second", range(40, 60), 600, "first"), 60):
        assert found.groupby("query")["item"].agg(set).to_dict() == {n * 10**9: set(range(10)) for n in range(users)}


class Lit(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.towers = Towers()

    def forward(self, user, basket, price):
        return self.towers(user, basket, price)

    def training_step(self, batch, _):
        return nn.functional.binary_cross_entropy_with_logits(self(*batch[:3])[:, 0], batch[3].float().flatten())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.05)


@pytest.mark.long
@pytest.mark.parametrize(
    "settings",
    [
        {"model_fn": Lit, "learning_rate": None},
        {"model_fn": lambda: torch.compile(Towers(), backend="aot_eager")},
        {
            "precision": "bf16",
            "clip_grad_norm": 1.0,
            "lr_schedule": "cosine",
            "warmup": 0.1,
            "shards_on": "executors",
            "num_workers": 1,
        },
        {
            "decode_fn": lambda u, b, p: (sw.Embedding.keys(u), sw.Embedding.keys(b), torch.tensor(p)[:, None]),
        },
    ],
)
def test_the_layers_train_under_other_kinds_of_step(spark, settings):
    rows = clicks(spark).dropna().withColumn("basket", F.array_compact("basket"))
    fitted = estimator(**settings).fit(rows)
    assert accuracy(fitted.transform(rows)) > 0.97
    name = "towers.items" if isinstance(fitted.module, Lit) else "items"
    assert vectors(fitted, name).keys() == {"tea", "ü", "", "rice"}
