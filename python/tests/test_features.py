"""Ids, text labels, arrays of differing lengths and sparse vectors, on Spark."""

import runpy
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from manual import ROOT
from models import SIGN, X, accuracy, column, estimator, mlp, table
from pyspark import cloudpickle
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F
from torch import nn

import sparsewire as sw

cloudpickle.register_pickle_by_value(sys.modules[__name__])
RNG = np.random.default_rng(0)
IDS = RNG.integers(0, 20, 600)
BASKETS = [RNG.integers(1, 20, RNG.integers(0, 40)).tolist() + [20] * int(i % 2) for i in IDS]


def baskets(spark):
    return spark.createDataFrame(list(zip(BASKETS, (IDS % 2).tolist(), strict=True)), "features array<int>, label int")


@pytest.mark.long
def test_the_clicks_example_learns_from_every_kind_of_column(spark):
    assert runpy.run_path(str(ROOT / "python/examples/clicks.py"), run_name="__main__")["accuracy"] > 0.95


def test_an_id_outside_the_table_is_named_in_a_fit_and_in_transform(spark):
    stage = estimator(model_fn=lambda: nn.Embedding(20, 2), features_col="city")
    fitted = stage.fit(df := table(spark, city=IDS * 1.0, label=IDS % 2))
    assert accuracy(fitted.transform(df)) == 1
    with pytest.raises(Exception, match='column "city": a row has the id -1, but its table has 20 rows'):
        fitted.transform(table(spark, city=[3, -1])).collect()
    with pytest.raises(sw.DataError, match=r'^column "city": a row has the id 20, but its table has 20 rows'):
        stage.fit(df.withColumn("city", F.col("city") + 1))


def test_text_labels_keep_their_order_through_saving_and_further_training(spark, tmp_path):
    df = table(spark, features=X, label=np.where(SIGN, "späm", 'h"am').tolist())
    stage = estimator(model_fn=lambda: mlp(outputs=3), validation=0.1, metrics="accuracy")
    stage.fit(df).save(saved := str(tmp_path / "model"))
    fitted = sw.TorchModel.load(saved)
    assert (fitted.labels, fitted.summary.metrics["accuracy"] > 0.9) == (['h"am', "späm"], True)
    assert fitted.transform(df).where("predictedLabel = label").count() > 570

    later = df.withColumn("label", F.when(F.col("features")[1] > 1, "eggs").otherwise(F.col("label")))
    again = stage.setParams(init_from=saved, prediction_col="guess").fit(later)
    assert again.labels == ['h"am', "späm", "eggs"]
    assert again.transform(later).where("guessLabel = label").count() > 540
    with pytest.raises(sw.DataError, match=r"has 3 different texts, such as 'eggs'.*stands for 2 classes"):
        estimator().fit(later)


def test_arrays_of_text_are_multilabel_labels(spark):
    tags = [["up"] * int(x[0] > 0) + ["left"] * int(x[1] > 0) for x in X]
    df = spark.createDataFrame(
        [*zip(X.tolist(), tags, strict=True), ([0.0] * 4, None)], "features array<float>, label array<string>"
    )
    fitted = estimator(model_fn=mlp, loss_fn=None, task="multilabel", on_bad_rows="skip").fit(df)
    assert (fitted.labels, fitted.summary.skipped_rows) == (["left", "up"], 1)
    assert fitted.transform(df).where("predictedLabel = array_sort(label)").count() > 550


class Unmasked(nn.Module):
    """Its output depends on how much padding follows a row."""

    def __init__(self):
        super().__init__()
        self.table, self.gru, self.head = nn.Embedding(22, 8, padding_idx=21), nn.GRU(8, 8, batch_first=True), mlp(8)

    def forward(self, ids):
        return self.head(self.gru(self.table(ids))[0].mean(1))


@pytest.mark.parametrize(
    ("model_fn", "ignored"), [(lambda: nn.EmbeddingBag(22, 2, mode="sum", padding_idx=21), True), (Unmasked, False)]
)
def test_a_padded_row_has_the_same_output_in_any_batch(spark, tmp_path, model_fn, ignored):
    df = baskets(spark)
    estimator(model_fn=model_fn, epochs=12).fit(df).save(str(tmp_path / "model"))
    fitted = sw.TorchModel.load(str(tmp_path / "model"))
    assert accuracy(fitted.transform(df)) > 0.95
    rows = [[], [20], BASKETS[0], [3] * 100]
    got = column(
        fitted.transform(spark.createDataFrame([(row,) for row in rows], "features array<int>").coalesce(1)), "output"
    )
    longest = 1 if ignored else max(map(len, BASKETS))
    alone = [fitted.module(torch.tensor([row + [21] * (longest - len(row))]))[0].tolist() for row in rows]
    np.testing.assert_allclose(got, alone, atol=1e-4)
    assert fitted._signature.sources[0].padding.ignored == ignored


class MeanOfIds(nn.Embedding):
    def forward(self, ids):
        return super().forward(ids).mean(1)


def test_0_pads_only_where_it_is_no_id_and_an_export_takes_any_length(spark, tmp_path):
    stage = estimator(model_fn=lambda: MeanOfIds(21, 2), epochs=1)
    with_0 = baskets(spark).withColumn("features", F.transform("features", lambda i: i - 1))
    with pytest.raises(sw.DataError, match=r'table "weight" could not tell padding from an id.*padding_idx'):
        stage.fit(with_0)
    fitted = stage.fit(baskets(spark))
    with pytest.raises(Exception, match="a row has the id 0, which training did not see and used for padding"):
        fitted.transform(with_0).collect()
    fitted.export(tmp_path / "m.onnx")
    (served,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"features": np.array([[4, 5, 6]])})
    np.testing.assert_allclose(served, fitted.module(torch.tensor([[4, 5, 6]])).detach(), atol=1e-5)


def test_a_few_damaged_rows_of_ids_can_still_be_skipped(spark):
    df = table(spark, features=[[1], *([int(i), 3] for i in IDS)], label=[0, *(IDS % 2).tolist()])
    assert estimator(model_fn=lambda: MeanOfIds(20, 2), on_bad_rows="skip").fit(df).summary.skipped_rows == 1


def test_wide_vectors_are_never_made_dense(spark):
    """A dense batch would take 17 GB."""
    width = 1 << 22
    df = table(
        spark,
        features=[Vectors.sparse(width, {int(i) * 20011: 1.0}) for i in np.tile(IDS, 4)],
        label=np.tile(IDS % 2, 4),
    )
    fitted = estimator(
        model_fn=lambda: nn.Linear(width, 1, bias=False), loss_fn=None, task="binary", batch_size=1024
    ).fit(df)
    assert accuracy(fitted.transform(df)) == 1
    with pytest.raises(Exception, match=f"a row has 5 values, the model was trained on {width}"):
        fitted.transform(table(spark, features=[Vectors.sparse(5, {})])).collect()
