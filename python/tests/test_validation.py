"""Metrics, early stopping, and the figures of the model that is returned."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchmetrics
from models import SIGN, X, estimator, mlp, table
from sklearn import metrics as sk
from torch import nn

import sparsewire as sw
from sparsewire.frameworks.figures import Figures
from sparsewire.frameworks.meaning import Meaning
from sparsewire.spark.fit import metrics

RNG = np.random.default_rng(1)
NOISY = (X[:, 0] + RNG.standard_normal(600) > 0).astype(float)
HELD = np.arange(600) % 3 == 0
BINARY = {"model_fn": lambda: nn.Linear(4, 1), "loss_fn": None, "task": "binary"}


def gathered(names, meaning, output, label, weight, threshold=None):
    """Scores rows as four workers would, one of which has none."""
    notes, wanted = [], {name: name for name in names}
    for rows in np.split(np.argsort(output[:, 0]), [0, 7, 90]):
        scores = Figures()
        for batch in np.array_split(rows, 2) if len(rows) else []:
            parts = {"output": output[batch], "label": label[batch].reshape(len(batch), -1), "weight": weight[batch]}
            metrics.add_outputs(scores, wanted, meaning, threshold, parts)
        notes.append(scores.to_bytes())
    return metrics.reported(metrics.compute(Figures.merged(notes), wanted, meaning))


@pytest.mark.parametrize("seed", range(3))
def test_the_built_in_metrics_equal_scikit_learns_on_all_rows(seed):
    rng, names = np.random.default_rng(seed), ["accuracy", "f1", "auc"]
    z, weight = rng.standard_normal((300, 3)).round(1), rng.random(300)  # rounding makes ties
    noisy, by = z + rng.standard_normal(z.shape), {"sample_weight": weight}

    label, found = noisy[:, 0] > 0, z[:, 0] > 0.85
    assert list(
        gathered(names, Meaning("binary", "logits", 1), z[:, :1], label, weight, 0.7).values()
    ) == pytest.approx(
        [sk.accuracy_score(label, found, **by), sk.f1_score(label, found, **by), sk.roc_auc_score(label, z[:, 0], **by)]
    )
    label, found, meaning = noisy.argmax(1), z.argmax(1), Meaning("multiclass", "logits", 3)
    area = sk.roc_auc_score(label, meaning.probability(z), multi_class="ovr", **by)
    assert list(gathered(names, meaning, z, label, weight).values()) == pytest.approx(
        [sk.accuracy_score(label, found, **by), sk.f1_score(label, found, average="weighted", **by), area]
    )
    label, found = noisy > 0, z > 0
    right, f1 = 1 - sk.hamming_loss(label, found, **by), sk.f1_score(label, found, average="weighted", **by)
    assert list(gathered(names, Meaning("multilabel", "logits", 3), z, label, weight).values()) == pytest.approx(
        [right, f1, sk.roc_auc_score(label, z, **by)]
    )
    assert list(
        gathered(["mae", "rmse"], Meaning("regression", "logits", 3), z, noisy, weight).values()
    ) == pytest.approx([sk.mean_absolute_error(noisy, z, **by), sk.mean_squared_error(noisy, z, **by) ** 0.5])


def test_auc_has_no_value_for_one_class():
    assert gathered(["auc"], Meaning("binary", "logits", 1), X[:, :1], np.ones(600), np.ones(600)) == {}


def truth(module):
    z, y = module(torch.tensor(X[HELD]).float())[:, 0].detach(), NOISY[HELD]
    figures = {
        "auc": sk.roc_auc_score(y, z),
        "f1": sk.f1_score(y, z > 0),
        "median": np.median(abs(y - z.sigmoid().numpy())),
    }
    return F.binary_cross_entropy_with_logits(z.double(), torch.tensor(y)).item(), figures


@pytest.mark.parametrize("workers", [2, 3], ids=["side by side", "in waves"])
def test_each_epochs_metrics_cover_all_workers_rows(spark, workers):
    """The model cannot move, so every epoch must show its figures exactly."""
    metrics = {
        "auc": "AUC",
        "f1": "f1",
        "median": lambda y, p: np.median(abs(y - p)),
        "theirs": torchmetrics.AUROC("binary"),
    }
    settings = {"validation": "held", "metrics": metrics, "learning_rate": 1e-12, "num_workers": workers, "shards": 2}
    fitted = estimator(**BINARY | settings).fit(table(spark, features=X, label=NOISY, held=HELD))
    loss, figures = truth(fitted.module)
    figures |= {"theirs": figures["auc"], "validation_loss": loss}
    assert len(fitted.summary.history) == 6
    for epoch in fitted.summary.history:
        assert {name: epoch[name] for name in figures} == pytest.approx(figures, abs=1e-5)


@pytest.mark.parametrize("given_as", ["a column", "a DataFrame", "partitions of their own"])
def test_the_summary_has_the_figures_of_the_returned_model(spark, given_as):
    df = table(spark, features=X, label=NOISY, held=HELD)
    train, validation = {
        "a column": (df, "held"),
        "a DataFrame": (df.where("not held"), df.where("held")),
        "partitions of their own": (df.where("not held").union(df.where("held")), "held"),
    }[given_as]
    fitted = estimator(**BINARY, validation=validation, metrics=["auc", "f1"], epochs=2).fit(train)
    (loss, figures), summary = truth(fitted.module), fitted.summary
    assert summary.validation_loss == pytest.approx(loss, abs=1e-5)
    assert summary.metrics == pytest.approx({"auc": figures["auc"], "f1": figures["f1"]})
    assert summary.history[0]["samples"] == 400
    assert summary.history[-1]["validation_loss"] == pytest.approx(loss, abs=0.1)


def test_a_share_is_the_same_rows_in_the_last_validation(spark):
    df = table(spark, features=X, label=NOISY)
    settings = {"validation": 0.3, "learning_rate": 1e-12, "epochs": 1, "shuffle": True}
    summary = estimator(**BINARY | settings).fit(df).summary
    assert summary.validation_loss == pytest.approx(summary.history[0]["validation_loss"], abs=1e-6)


@pytest.mark.parametrize("monitor", ["accuracy", "min:error"])
def test_early_stopping_follows_the_monitored_metric(spark, monitor):
    """Accuracy soon stops rising, while the loss would go on falling."""
    metrics = {"error": lambda y, p: np.mean(y != (p > 0.5)), "accuracy": "accuracy"}
    settings = {"validation": "held", "metrics": metrics, "monitor": monitor, "patience": 4, "staleness": 1}
    summary = estimator(**BINARY | settings, epochs=500).fit(table(spark, features=X, label=SIGN, held=HELD)).summary
    shown = [epoch["accuracy"] for epoch in summary.history]
    assert summary.stopped_early
    assert (summary.best_epoch, len(shown)) == (1 + np.argmax(shown), summary.best_epoch + 4)
    assert summary.history[-1]["validation_loss"] < summary.history[summary.best_epoch - 1]["validation_loss"]
    assert summary.metrics["accuracy"] == pytest.approx(max(shown), abs=0.05)


def test_a_custom_evaluation_step_gives_the_loss_and_figures_of_its_own(spark):
    def step(module, optimizer, batch):
        optimizer.zero_grad()
        F.cross_entropy(module(*batch.inputs), batch.label.long()).backward()
        optimizer.step()

    def evaluate(module, batch):
        assert not module.training
        assert not torch.is_grad_enabled()
        return {"loss": F.cross_entropy(module(*batch.inputs), batch.label.long()), "ones": batch.label.mean()}

    df, settings = (
        table(spark, features=X, label=NOISY, held=HELD),
        {"step_fn": step, "loss_fn": None, "validation": "held"},
    )
    summary = estimator(**settings, eval_fn=evaluate, monitor="max:ones").fit(df).summary
    assert [summary.history[0]["ones"], summary.metrics["ones"]] == pytest.approx([NOISY[HELD].mean()] * 2)
    assert 0.3 < summary.validation_loss < 0.7
    with pytest.raises(sw.WorkerError, match=r"monitor is \"twos\", but validation gives only \['loss', 'ones'\]"):
        estimator(**settings, eval_fn=evaluate, monitor="max:twos").fit(df)


def test_a_metric_of_another_task_is_named(spark):
    with pytest.raises(ValueError, match=r'metrics has "mae", which is for regression, but the task is "multiclass"'):
        estimator(model_fn=mlp, validation=0.2, metrics="mae").fit(table(spark, features=X, label=SIGN))


def test_a_validation_frame_is_checked_and_is_not_saved(spark, tmp_path):
    df = table(spark, features=X, label=SIGN)
    with pytest.raises(sw.DataError, match='in the validation DataFrame, column "label"'):
        estimator(validation=df.drop("label")).fit(df)
    with pytest.warns(UserWarning, match="a validation DataFrame is not saved"):
        estimator(validation=df, metrics=["auc", sk.log_loss]).save(str(tmp_path / "stage"))
    assert sw.TorchEstimator.load(str(tmp_path / "stage")).getOrDefault("metrics") == ["auc", sk.log_loss]
