"""The fitted module, `transform` and a loaded stage are one function, and a warm start goes on from it."""

import gc
import random
import subprocess
import sys
import time

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from models import SIGN, X, column, table
from pyspark import cloudpickle
from pyspark.ml import Pipeline
from pyspark.ml.feature import OneHotEncoder, StringIndexer
from pyspark.sql import functions as S
from sklearn import metrics
from torch import nn
from torchmetrics.classification import BinaryAUROC, BinaryF1Score

import sparsewire as sw
from sparsewire.core import binary
from sparsewire.spark.cluster import parcels
from sparsewire.spark.cluster.session import session_of

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # as if this were a notebook
INPUT = torch.tensor(X).float()


def stage(model_fn, **settings):
    return sw.TorchEstimator(**{"model_fn": model_fn, "task": "binary", "num_workers": 1, "verbose": False} | settings)


class Drawn(nn.Linear):
    """Computes with constants that no seed of ours fixes, and that no state dict holds."""

    def __init__(self):
        super().__init__(4, 1)
        rng = np.random.default_rng()
        self.order, self.scale, self.shift = rng.permutation(4).tolist(), random.SystemRandom().random(), rng.random(4)
        self.mixing = torch.tensor(rng.random((4, 4))).float().to_sparse()

    def forward(self, x):
        return super().forward((self.mixing @ x[:, self.order].T).T * self.scale + torch.tensor(self.shift).float())


def test_constants_are_the_drivers_everywhere(spark, tmp_path):
    df = table(spark, features=X, label=SIGN)
    fitted = stage(Drawn, validation=df, num_workers=2).fit(df)
    own = fitted.module(INPUT).detach()
    loss = F.binary_cross_entropy_with_logits(own[:, 0], torch.tensor(SIGN).float())
    assert fitted.summary.validation_loss == pytest.approx(loss.item(), rel=1e-5)
    fitted.save(str(tmp_path / "model"))
    loaded = sw.TorchModel.load(str(tmp_path / "model"))
    assert torch.equal(loaded.module(INPUT), own)
    assert column(loaded.transform(df), "output") == pytest.approx(own.numpy(), abs=1e-5)
    again = stage(Drawn, init_from=tmp_path / "model", learning_rate=1e-9).fit(df)
    assert again.module(INPUT).detach().numpy() == pytest.approx(own.numpy(), abs=1e-5)


def test_a_constant_that_cannot_be_reached_is_refused(spark):
    def model_fn():
        shift = torch.tensor(np.random.default_rng().random(4)).float()
        (model := nn.Linear(4, 50)).register_forward_pre_hook(lambda _, inputs: inputs[0] + shift)
        return model

    with pytest.raises(sw.DataError, match="model_fn builds another function each time"):
        stage(model_fn, task="multiclass").fit(table(spark, features=X, label=SIGN))


def test_a_row_has_one_prediction_or_none(spark):
    def noisy(rows):
        return torch.tensor(rows) + torch.randn(len(rows), 4)

    df = table(spark, features=X, label=SIGN)
    fitted = stage(lambda: nn.Linear(4, 1), decode_fn=noisy).fit(df)
    with pytest.raises(sw.DataError, match="decode_fn gives a row other values each time"):
        fitted.transform(df)
    with pytest.raises(Exception, match="decode_fn gives a row other values each time"):
        fitted.transform(df, {fitted.decode_fn: lambda rows: noisy(rows)}).collect()
    out = fitted.transform(df, {fitted.decode_fn: torch.tensor})
    assert column(out, "output") == pytest.approx(fitted.module(INPUT).detach().numpy(), abs=1e-5)

    mixing = stage(lambda: nn.Sequential(nn.BatchNorm1d(4, track_running_stats=False), nn.Linear(4, 1))).fit(df)
    with pytest.raises(sw.DataError, match="a row's output depends on the other rows of its batch"):
        mixing.transform(df)


def test_a_row_that_cannot_be_decoded_is_a_bad_row(spark):
    def decode(files):
        return [np.frombuffer(file, np.float32).copy() for file in files]

    files = [b"odd", np.float32([1, 2]).tobytes(), *(row.tobytes() for row in np.float32(X[2:]))]
    df = table(spark, features=files, label=SIGN)
    fitted = stage(lambda: nn.Linear(4, 1), decode_fn=decode, on_bad_rows="skip").fit(df)
    assert (fitted.summary.skipped_rows, fitted.summary.samples) == (2, 598)
    assert [row.prediction is None for row in fitted.transform(df).collect()] == [True] * 2 + [False] * 598


@pytest.mark.parametrize("arrow_udfs", [True, False], ids=["Spark 4.1", "earlier"])
def test_decode_fn_sees_the_same_values_in_transform(spark, monkeypatch, arrow_udfs):
    def decode(users):
        first = [user["visits"][0] for user in users]
        return torch.tensor([[float(u["age"] is None), t.hour if t else -1] for u, t in zip(users, first, strict=True)])

    def model_fn():
        return type("Through", (nn.Linear,), {"forward": lambda self, x: x + 0 * self.bias})(2, 2)

    if not arrow_udfs:
        monkeypatch.delattr(S, "arrow_udf", raising=False)
    user = "named_struct('age', nullif(id % 2, 0), 'visits', array(if(id % 2 = 0, null, timestamp_seconds(43200))))"
    df = spark.range(4).selectExpr(f"{user} AS features", "array(0d, 0d) AS label")
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    try:
        fitted = stage(model_fn, task="regression", decode_fn=decode).fit(df)
    finally:
        spark.conf.unset("spark.sql.session.timeZone")
    assert column(fitted.transform(df), "output").tolist() == [[1, -1], [0, 21]] * 2


@pytest.mark.parametrize("early", [False, True], ids=["the last epoch", "the best epoch"])
def test_batch_norm_fits_the_weights_that_several_workers_return(spark, tmp_path, early):
    def model_fn():
        frozen = nn.BatchNorm1d(4).eval()
        return nn.Sequential(frozen, nn.Linear(4, 80), nn.Linear(80, 80), nn.BatchNorm1d(80), nn.Linear(80, 1))

    settings = {"num_workers": 2, "learning_rate": 0.05, "checkpoint_dir": tmp_path / "run"}
    if early:  # all learning makes these rows' loss worse
        settings |= {"validation": table(spark, features=X + 3, label=1 - SIGN), "patience": 2, "epochs": 50}
    whole = stage(model_fn, **settings).fit(table(spark, features=X + 3, label=SIGN))
    assert whole.summary.stopped_early == early
    fitted = whole.module
    subprocess.run([binary.path(), "export", tmp_path / "run", tmp_path / "m.safetensors"], check=True, timeout=60)
    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "m.safetensors"), dict(fitted.state_dict()))
    seen = fitted[:3](INPUT + 3).detach()
    assert fitted[3].running_mean.numpy() == pytest.approx(seen.mean(0).numpy(), abs=1e-3)
    assert fitted[3].running_var.numpy() == pytest.approx(seen.var(0).numpy(), rel=0.2)
    assert not fitted[0].running_mean.any()


def test_every_metric_honours_the_weights_and_the_threshold_or_is_refused(spark):
    def recall(label, score, sample_weight, threshold):
        return metrics.recall_score(label, score > threshold, sample_weight=sample_weight)

    weight = np.random.default_rng(0).random(600) * (1 + 5 * SIGN)
    df = table(spark, features=X, label=SIGN, w=weight)
    settings = {"weight_col": "w", "threshold": 0.4, "validation": df}
    fitted = stage(lambda: nn.Linear(4, 1), metrics={"f": BinaryF1Score(), "r": recall}, **settings).fit(df)
    found = fitted.module(INPUT).sigmoid()[:, 0].detach().numpy() > 0.4
    want = {"f": metrics.f1_score, "r": metrics.recall_score}
    assert fitted.summary.metrics == pytest.approx({n: f(SIGN, found, sample_weight=weight) for n, f in want.items()})
    for metric in BinaryAUROC(), lambda label, score: 0:
        with pytest.raises(ValueError, match="cannot honour weight_col"):
            stage(lambda: nn.Linear(4, 1), metrics=[metric], **settings).fit(df)


def test_metrics_leave_out_the_labels_that_the_loss_ignores(spark):
    df = table(spark, features=X, label=np.where(np.arange(600) % 5, -100, SIGN))
    settings = {"task": None, "loss_fn": F.cross_entropy, "validation": df, "metrics": "accuracy", "batch_size": 4}
    fitted = stage(lambda: nn.Linear(4, 2), **settings).fit(df)
    assert fitted.summary.metrics["accuracy"] == pytest.approx(
        (fitted.module(INPUT).argmax(1).numpy() == SIGN)[::5].mean()
    )
    assert np.isfinite(fitted.summary.history[0]["loss"])


def night(spark, users, rows, *encoders, **settings):
    """The commonest user gets the id 0."""
    names = [user for count, user in enumerate(reversed(users), 1) for _ in range(count)]
    kind = nn.Linear if encoders else nn.Embedding
    net = stage(lambda: kind(rows, 1), **{"features_col": "id"} | settings)
    df = table(spark, user=names, label=[ord(name) % 2 for name in names])
    return Pipeline(stages=[StringIndexer(inputCol="user", outputCol="id"), *encoders, net]).fit(df)


def test_a_warm_start_keeps_each_ids_row(spark, tmp_path):
    first = night(spark, "abc", 3)
    first.stages[-1].save(str(tmp_path / "model"))
    old = first.stages[-1].module.weight[:, 0].tolist()
    torch.manual_seed(5)
    fresh = nn.Embedding(4, 1).weight[:, 0].tolist()
    for users, start, want in [
        ("cdab", first, [old[2], fresh[1], old[0], old[1]]),
        ("cb", tmp_path / "model", [old[2], old[1]]),
        ("abcd", first.stages[-1].module, [*old, fresh[3]]),
    ]:
        second = night(spark, users, len(users), init_from=start, learning_rate=1e-9, seed=5)
        assert second.stages[-1].module.weight[:, 0].tolist() == pytest.approx(want, abs=1e-6)


def test_new_numbers_that_reach_no_table_are_refused(spark):
    encoder = OneHotEncoder(inputCol="id", outputCol="hot", dropLast=False)
    first = night(spark, "abc", 3, encoder, features_col="hot")
    with pytest.raises(sw.DataError, match=r'column "hot" is numbered otherwise.*StringIndexer'):
        night(spark, "cab", 3, encoder, features_col="hot", init_from=first)


def test_weights_stay_while_a_query_needs_them_and_no_longer(spark):
    def files():
        gc.collect()
        spark._jvm.System.gc()
        parcels.sweep()
        return set(session_of(spark).folder.glob("*.weights")) - earlier

    earlier, df = set(session_of(spark).folder.glob("*.weights")), table(spark, features=X[:9], label=SIGN[:9])
    large = stage(lambda: nn.Sequential(nn.Linear(4, 1 << 16), nn.Linear(1 << 16, 1)), validation=df)
    large.fit(df)
    assert not files()
    scored = large.fit(df).transform(df).select("prediction")
    assert len(files()) == 1
    assert len(scored.collect()) == 9
    del scored
    deadline = time.monotonic() + 60
    while files() and time.monotonic() < deadline:
        df.count()  # Spark remembers its last query
    assert not files()
    assert not [
        file
        for file in spark.sparkContext.listFiles
        if file.endswith(".weights") and not any(e.name in file for e in earlier)
    ]
