"""What TorchEstimator offers for training."""

import io
import threading
import time

import numpy as np
import pytest
import torch
from models import accuracy, estimator, frame, mlp, points
from PIL import Image
from processes import eventually, sparsewire_children
from pyspark.sql import functions as F
from torch import nn

import sparsewire as sw


def test_fit_and_transform(spark, capfd):
    df = frame(spark)
    fitted = estimator(verbose=True).fit(df)
    predictions = fitted.transform(df)

    assert predictions.dtypes[2:] == [("output", "array<float>"), ("prediction", "double")]
    assert accuracy(predictions) > 0.97
    row = predictions.first()
    assert row.output == pytest.approx(fitted.module(torch.tensor(row.features)).tolist(), abs=1e-4)
    summary = fitted.summary
    assert [(epoch["epoch"], epoch["samples"]) for epoch in summary.history] == [(i, 600) for i in range(1, 7)]
    assert summary.history[-1]["loss"] < summary.history[0]["loss"]
    assert min(summary.bytes_up, summary.bytes_down, summary.dense_bytes, summary.seconds) > 0
    assert summary.reduction > 10  # so it was pruned
    bar = capfd.readouterr().err
    assert all(text in bar for text in ("100%", "loss", "samples/s", "saved"))
    assert not sparsewire_children()


@pytest.mark.parametrize(
    "layout",
    [
        lambda df: df.coalesce(1),
        lambda df: df.repartition(7).cache(),
        lambda df: df.filter(F.spark_partition_id() == 0),
        lambda df: df.groupBy("features", "label").count(),
    ],
    ids=["fewer partitions", "more partitions", "an empty partition", "after a shuffle"],
)
def test_any_partitioning_trains_on_every_row(spark, layout):
    df = layout(frame(spark))
    fitted = estimator().fit(df)
    assert [epoch["samples"] for epoch in fitted.summary.history] == [df.count()] * 6
    assert accuracy(fitted.transform(df)) > 0.95


def test_more_workers_than_slots_run_in_waves(spark):
    fitted = estimator(num_workers=5).fit(frame(spark))
    assert fitted.summary.samples == 3600
    assert accuracy(fitted.transform(frame(spark))) > 0.95


def test_early_stopping_returns_the_best_epoch(spark):
    """The validation rows have the opposite labels, so all learning makes their loss worse."""
    df = frame(spark).withColumn("held out", F.rand(1) < 0.2)
    df = df.withColumn("label", F.when(F.col("held out"), 1 - F.col("label")).otherwise(F.col("label"))).cache()
    fitted = estimator(validation="held out", patience=5, epochs=500, staleness=1).fit(df)

    summary, held_out = fitted.summary, df.filter("`held out`").collect()
    assert summary.stopped_early
    assert len(summary.history) == summary.best_epoch + 5
    assert summary.history[0]["samples"] == 600 - len(held_out)
    x, y = torch.tensor([row.features for row in held_out]), torch.tensor([row.label for row in held_out])
    assert nn.functional.cross_entropy(fitted.module(x), y) < summary.history[-1]["validation_loss"]


def test_a_share_of_the_rows_can_be_held_out(spark):
    history = estimator(validation=0.25).fit(frame(spark)).summary.history
    assert 400 < history[0]["samples"] < 500
    assert 0 <= history[-1]["validation_loss"] < 0.15  # an untrained model has 0.69


@pytest.mark.parametrize("loss_fn", [nn.functional.cross_entropy, nn.CrossEntropyLoss()])
def test_rows_count_by_their_weight(spark, loss_fn):
    truth = frame(spark).withColumn("w", F.lit(1.0))
    lies = truth.withColumn("label", 1 - F.col("label")).withColumn("w", F.lit(0.01))
    fitted = estimator(weight_col="w", loss_fn=loss_fn).fit(truth.union(lies).union(lies).repartition(2))
    assert accuracy(fitted.transform(truth)) > 0.95


@pytest.mark.parametrize(("schedule", "mean_factor"), [(None, 1), ("linear", 0.5), (lambda done: 3 * done**2, 1)])
def test_a_custom_step_sees_the_schedule_and_the_tasks_threads(spark, schedule, mean_factor):
    def step(module, optimizer, batch):
        assert (batch.inputs[0].shape, batch.label.shape) == ((batch.size, 4), (batch.size,))
        module(*batch.inputs).sum().backward()
        return optimizer.param_groups[0]["lr"] / 0.02 * torch.get_num_threads()

    history = estimator(step_fn=step, loss_fn=None, lr_schedule=schedule).fit(frame(spark)).summary.history
    losses = [epoch["loss"] for epoch in history]
    assert np.mean(losses) == pytest.approx(mean_factor, abs=0.02)
    assert (losses[0] == losses[-1]) == (schedule is None)


def test_several_columns_are_separate_arguments(spark):
    class Towers(nn.Module):
        def __init__(self):
            super().__init__()
            self.sign, self.dense = nn.Embedding(2, 2), mlp()

        def forward(self, features, flip):
            return self.dense(features) * self.sign(flip)

    df = frame(spark).withColumn("flip", (F.rand(0) < 0.5).cast("int"))
    df = df.withColumn("label", F.col("label").bitwiseXOR(F.col("flip")))
    fitted = estimator(model_fn=Towers, features_col=["features", "flip"], epochs=15).fit(df)
    assert accuracy(fitted.transform(df)) > 0.95


def test_image_bytes_are_decoded(spark):
    def png(values):
        file = io.BytesIO()
        Image.fromarray(np.uint8(np.array(values).reshape(2, 2) + 5)).save(file, "png")
        return file.getvalue()

    def decode(files):
        return [np.asarray(Image.open(io.BytesIO(file))).ravel() - 5.0 for file in files]

    df = spark.createDataFrame([(png(x), y) for x, y in points()], "features binary, label int")
    assert accuracy(estimator(decode_fn=decode).fit(df).transform(df)) > 0.97


def test_ragged_tokens_are_padded_by_the_decoder(spark):
    class Bag(nn.Module):
        def __init__(self):
            super().__init__()
            self.votes = nn.Embedding(3, 2, padding_idx=0)

        def forward(self, ids):
            return self.votes(ids).sum(1)

    def pad(rows):
        return {"ids": nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True)}

    rows = [([1 + i % 2] * (1 + i % 7), i % 2) for i in range(200)]
    df = spark.createDataFrame(rows, "features array<int>, label int")
    assert accuracy(estimator(model_fn=Bag, decode_fn=pad, epochs=40).fit(df).transform(df)) == 1


def test_without_a_label_the_input_is_the_target(spark):
    settings = {"loss_fn": nn.functional.mse_loss, "label_col": None, "epochs": 12, "lr_schedule": "cosine"}
    fitted = estimator(model_fn=lambda: mlp(4, 4), **settings).fit(frame(spark))
    row = fitted.transform(frame(spark)).first()
    assert row.output == pytest.approx(row.features, abs=0.7)


def test_a_workers_own_exception_comes_first(spark):
    def step(module, optimizer, batch):
        from pyspark import TaskContext

        if TaskContext.get().partitionId() == 1:
            raise LookupError("no such thing")
        time.sleep(600)  # the failure must not wait for this worker

    with pytest.raises(sw.WorkerError) as caught:
        estimator(step_fn=step).fit(frame(spark))
    assert str(caught.value).splitlines()[0] == "LookupError: no such thing"
    assert "worker 1 on host" in str(caught.value)
    assert "in step" in str(caught.value)
    eventually(lambda: not sparsewire_children())


def test_divergence_names_the_worker_and_the_tensor(spark):
    with pytest.raises(sw.WorkerError, match=r'worker \d has diverged.*tensor "\d\.(weight|bias)"'):
        estimator(optimizer_fn=lambda params: torch.optim.SGD(params, 1e20)).fit(frame(spark))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batch_size": 0}, "batch_size must be a whole number from 1 up, got 0"),
        ({"epochs": 1.5}, "epochs must be a whole number"),
        ({"num_workers": -1}, "num_workers must be"),
        ({"density": 2}, "density must be above 0"),
        ({"model_fn": mlp()}, "model_fn must be a function that builds the module, got a Sequential"),
        ({"model_fn": lambda: 3}, "model_fn must return a torch.nn.Module, got int"),
        ({"model_fn": lambda lock=threading.Lock(): mlp()}, "model_fn cannot be pickled"),  # noqa: B008
        ({"loss_fn": None}, "loss_fn must be set"),
        ({"patience": 2}, "patience needs validation"),
        ({"lr_schedule": "steps"}, "lr_schedule must be a function or one of"),
        ({"on_bad_rows": "drop"}, "on_bad_rows must be"),
        ({"device": "gpu"}, "device must be"),
    ],
)
def test_a_bad_setting_is_named_on_the_driver(spark, settings, message):
    with pytest.raises(ValueError, match=message):
        estimator(**settings).fit(frame(spark))
