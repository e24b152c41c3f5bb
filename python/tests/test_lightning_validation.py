"""What a LightningModule logs in validation, and the ways in which its fit stops early."""

import sys

import pytest
import pytorch_lightning
import torch
import torchmetrics
from lightning.pytorch import callbacks
from lightning_modules import HELD, Lit, Patient, as_it_is
from models import SIGN, X, table
from pyspark import cloudpickle
from torch import nn

import sparsewire as sw

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # as if this were a notebook


class Measuring(pytorch_lightning.LightningModule):
    """Never changes, so each epoch has the same figures."""

    def __init__(self):
        super().__init__()
        self.net = nn.Linear(4, 1)
        self.loss, self.auc = torchmetrics.MeanMetric(), torchmetrics.AUROC("binary")
        self.pearson = torchmetrics.PearsonCorrCoef()
        self.both = torchmetrics.MetricCollection(
            {"f": torchmetrics.F1Score("binary"), "p": torchmetrics.Precision("binary")}
        )

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch):
        return 0 * self(batch[0]).sum()

    def validation_step(self, batch):
        x, y = batch[0], batch[1].reshape(-1)
        score, positive = x[:, :2].sum(1).sigmoid(), x[y > 0, 1]
        self.loss.update((score - y) ** 2)
        self.auc(score, y.long())
        self.pearson.update(score, y)
        self.both.update(score, y.long())
        self.log_dict({"val/loss": self.loss, "area": self.auc})
        self.log("rows", float(len(x)), reduce_fx="sum")
        self.log("top", x.max(), reduce_fx=torch.max)
        self.log("bottom", x.min(), reduce_fx="min")
        if len(positive):
            self.log("of_positive", positive.mean(), batch_size=len(positive))

    def on_validation_epoch_end(self):
        self.log_dict({"r": self.pearson.compute(), "constant": 3.0, **self.both.compute()})
        self.pearson.reset()
        self.both.reset()


def test_logged_figures_are_those_of_all_workers_rows(spark):
    df = table(spark, features=X, label=SIGN, held=HELD)
    summary = as_it_is(Measuring, task="binary", validation="held", monitor="max:area", epochs=2).fit(df).summary
    x, y = torch.tensor(X[HELD]).float(), torch.tensor(SIGN[HELD]).long()
    score, of = x[:, :2].sum(1).sigmoid(), torchmetrics.functional
    expected = {"rows": 120, "top": x.max(), "bottom": x.min(), "of_positive": x[y > 0, 1].mean(), "constant": 3}
    expected |= {"area": of.auroc(score, y, "binary"), "r": of.pearson_corrcoef(score, y.float())}
    expected |= {"f": of.f1_score(score, y, "binary"), "p": of.precision(score, y, "binary")}
    expected = {name: float(value) for name, value in (expected | {"val/loss": ((score - y) ** 2).mean()}).items()}
    for found in summary.metrics, *summary.history:
        assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    assert summary.validation_loss == pytest.approx(expected["val/loss"], abs=1e-5)


def test_eval_fn_replaces_the_modules_validation_and_patience_stops_the_trainer(spark):
    def rising(module, batch):
        return {"loss": module.net.weight.norm(), "val_loss": -module.net.weight.norm()}

    stage = as_it_is(Patient, eval_fn=rising, validation=0.2, patience=1, epochs=200, num_workers=1)
    summary = stage.fit(table(spark, features=X, label=SIGN)).summary
    assert summary.stopped_early
    assert summary.best_epoch == 1
    assert summary.metrics["val_loss"] == pytest.approx(-summary.validation_loss)


def test_a_callback_of_the_fit_stops_every_trainer(spark):
    class Enough(sw.Callback):
        def on_epoch(self, epoch):
            raise sw.StopFit

    stage = as_it_is(Patient, validation=0.2, epochs=2000, callbacks=[Enough()])
    assert 1 <= len(stage.fit(table(spark, features=X, label=SIGN)).summary.history) < 1000


def test_the_modules_own_early_stopping_ends_the_fit(spark):
    class Stopping(Lit):
        def configure_callbacks(self):
            return callbacks.EarlyStopping("val_loss", min_delta=10, patience=2)

    summary = as_it_is(Stopping, validation=0.2).fit(table(spark, features=X, label=SIGN)).summary
    assert len(summary.history) == 3
