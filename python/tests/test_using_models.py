"""Models without a fit, `predict_fn`, and labels that `decode_fn` makes."""

import numpy as np
import pytest
import torch
from models import SIGN, X, accuracy, column, estimator, mlp, table
from pyspark.ml import Pipeline, PipelineModel
from torch import nn

import sparsewire as sw


def scores(module, rows=X):
    return module(torch.tensor(rows, dtype=torch.float32)).detach().numpy()


def test_a_model_without_a_fit_transforms_is_saved_and_follows_its_settings(spark, tmp_path):
    stage, df = sw.TorchModel(model_fn=mlp), table(spark, features=X)
    assert (stage.summary, stage.transform(df).columns) == (None, ["features", "output"])
    stage.module[2].bias.data += 5
    assert column(stage.transform(df), "output") == pytest.approx(wanted := scores(stage.module), abs=1e-5)
    assert stage.transform(df.limit(0)).collect() == []

    Pipeline(stages=[stage]).fit(df).save(str(tmp_path / "pipeline"))
    (loaded,) = PipelineModel.load(str(tmp_path / "pipeline")).stages
    assert column(loaded.transform(df), "output") == pytest.approx(wanted, abs=1e-5)
    classified = loaded.setParams(task="multiclass").transform(df)
    assert column(classified, "probability") == pytest.approx(torch.tensor(wanted).softmax(1).numpy(), abs=1e-5)
    assert column(stage.setParams(model_fn=nn.Identity).transform(df), "output") == pytest.approx(X, abs=1e-6)


def test_a_model_without_a_fit_keeps_its_type_and_pads_its_ids(spark):
    stage = sw.TorchModel(model_fn=lambda: nn.EmbeddingBag(9, 2, padding_idx=0).bfloat16())
    found = column(stage.transform(table(spark, features=[[1], [2, 3], [4, 5, 6]])), "output")
    assert stage.module.weight.dtype == torch.bfloat16
    assert found[1].tolist() == stage.module(torch.tensor([[2, 3]]))[0].tolist()


def test_a_model_without_a_fit_is_refused_if_it_cannot_run_or_mixes_rows(spark):
    with pytest.raises(sw.WorkerError, match="shapes cannot be multiplied"):
        sw.TorchModel(model_fn=lambda: mlp(5)).transform(table(spark, features=X))
    with pytest.raises(sw.DataError, match="depends on the other rows"):
        sw.TorchModel(model_fn=lambda: nn.Softmax(0)).transform(table(spark, features=X))
    with pytest.raises(ValueError, match="model_fn must be set"):
        sw.TorchModel().transform(table(spark, features=X))


def describe(module, batch):
    assert (module.training, torch.is_grad_enabled()) == (False, False)
    output = module(*batch.inputs)
    best = output.argmax(1)
    return {
        "best": best,
        "a.word": [["no", "yes"][i] for i in best],
        "margin": output[:, 1] - output[:, 0],
        "grid": batch.inputs[0].reshape(-1, 2, 2).bfloat16(),
        "ragged": [["x"] * i for i in best.tolist()],
        "sure": (output.softmax(1).amax(1) > 0.9).cpu().numpy(),
    }


def test_what_predict_fn_returns_becomes_columns_also_in_a_stream(spark, tmp_path):
    fitted = estimator(predict_fn=describe, on_bad_rows="skip").fit(table(spark, features=X, label=SIGN))
    df = table(spark, features=[None, *X[:40].tolist()])
    bad, *rows = (found := fitted.transform(df)).collect()
    kinds = ["bigint", "string", "float", "array<array<float>>", "array<string>", "boolean"]
    assert found.dtypes[1:] == list(zip(["best", "a.word", "margin", "grid", "ragged", "sure"], kinds, strict=True))
    assert set(bad) == {None}
    for row, (no, yes) in zip(rows, scores(fitted.module), strict=False):
        assert row[1:4] == (yes > no, "yes" if yes > no else "no", pytest.approx(yes - no, abs=1e-4))
        assert (np.ravel(row.grid), row.ragged) == (pytest.approx(row.features, rel=0.01), ["x"] * row.best)

    fitted.save(str(tmp_path / "stage"))
    df.write.parquet(str(tmp_path / "rows"))
    stream = spark.readStream.schema(df.schema).parquet(str(tmp_path / "rows"))
    loaded = sw.TorchModel.load(str(tmp_path / "stage"))
    query = loaded.transform(stream).writeStream.format("memory").queryName("described").trigger(availableNow=True)
    assert query.start().awaitTermination(120)
    assert sorted(column(spark.table("described").where("best IS NOT NULL"), "best")) == sorted(
        row.best for row in rows
    )
    with pytest.raises(sw.DataError, match="a stream has no rows to try predict_fn on"):
        loaded.setParams(predict_fn=lambda module, batch: ["a"] * batch.size).transform(stream)
    assert loaded.transform(df).dtypes[1:] == [("output", "string")]
    assert loaded.setParams(predict_fn=None).transform(df).columns == ["features", "output", "prediction"]


@pytest.mark.parametrize(
    ("predict_fn", "message"),
    [
        (lambda module, batch: "text", "a value for each of the batch's 32 rows.* got a str"),
        (lambda module, batch: {"a": [1]}, 'got 1 values under "a"'),
        (lambda module, batch: [None] * batch.size, "its type is unknown"),
        (lambda module, batch: [1, "a"] * (batch.size // 2), "of one type"),
        (lambda module, batch: {"features": [1] * batch.size}, '"features" exists already'),
        (lambda module, batch: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_bad_predict_fn_is_refused_by_transform_itself(spark, predict_fn, message):
    with pytest.raises(sw.SparsewireError, match=message):
        sw.TorchModel(model_fn=mlp, predict_fn=predict_fn).transform(table(spark, features=X))


class Named(nn.Linear):
    def forward(self, x):
        return super().forward(x)


def by_word(rows, labels=None):
    return {"x": torch.tensor(rows), "labels": labels and [["no", "yes"].index(word) for word in labels]}


def test_decode_fn_makes_the_labels_for_a_loss_and_a_label_that_it_cannot_read_is_a_bad_row(spark):
    df = table(spark, features=X, label=["maybe", *np.where(SIGN, "yes", "no")[1:].tolist()], truth=SIGN)
    stage = estimator(model_fn=lambda: Named(4, 2), decode_fn=by_word, task="multiclass", on_bad_rows="skip")
    fitted = stage.fit(df)
    assert (fitted.summary.skipped_rows, fitted.labels) == (1, None)
    assert accuracy(fitted.transform(df.drop("label")), "truth") > 0.95
    with pytest.raises(ValueError, match="metrics cannot read labels that decode_fn makes"):
        stage.fit(df, {stage.metrics: "accuracy", stage.validation: 0.2})
    with pytest.raises(sw.DataError, match='must return a dict with "labels" in it'):
        stage.fit(df, {stage.decode_fn: lambda rows, labels: {"x": torch.tensor(rows)}})
