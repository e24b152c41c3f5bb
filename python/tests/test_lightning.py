"""A LightningModule trains as it is, in a Trainer that leaves its task alone."""

import os
import signal
import sys
from pathlib import Path

import lightning
import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch import callbacks
from lightning_modules import Lit, as_it_is
from models import SIGN, X, accuracy, table
from pyspark import cloudpickle
from torch import nn

import sparsewire as sw

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # as if this were a notebook


def test_a_lightning_module_is_validated_and_takes_a_learning_rate(spark, tmp_path):
    df = table(spark, features=X, label=SIGN)
    fitted = as_it_is(Lit, validation=0.2, monitor="max:val_acc", learning_rate=0.4).fit(df)
    assert fitted.module.rate.item() == pytest.approx(0.1)
    assert min(fitted.summary.history[-1]["val_acc"], fitted.summary.metrics["val_acc"]) > 0.9
    fitted.save(str(tmp_path / "model"))
    assert accuracy(sw.TorchModel.load(str(tmp_path / "model")).transform(df)) > 0.95
    fitted.export(tmp_path / "model.pt2")
    assert torch.export.load(tmp_path / "model.pt2").module()(torch.zeros(5, 4)).shape == (5, 1)


class Bare(lightning.LightningModule):
    """Has only a training step, and a table whose default optimizer is not that of its other weights."""

    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(2, 4, sparse=True), nn.Linear(4, 2)

    def forward(self, ids):
        return self.head(self.table(ids).flatten(1))

    def training_step(self, batch):
        self.log("train_loss", loss := F.cross_entropy(self(batch[0]), batch[1]))
        return loss


def test_a_module_with_only_a_training_step_gets_the_estimators_optimizers_and_validation(spark):
    module, df = Bare(), table(spark, features=SIGN.astype(int), label=SIGN)
    settings = {"learning_rate": 0.05, "warmup": 0.1, "lr_schedule": "linear", "validation": 0.2, "metrics": "accuracy"}
    fitted = as_it_is(Bare, init_from=module, **settings).fit(df)
    assert fitted.summary.metrics == {"accuracy": 1}
    assert fitted.summary.validation_loss < 0.05
    assert (fitted.module.table.weight - module.table.weight).abs().max() > 0.1
    assert (fitted.module.head.weight - module.head.weight).abs().max() > 0.1


def test_the_trainer_leaves_files_signals_and_clusters_alone(spark, tmp_path):
    cluster = {"SLURM_NTASKS": "4", "SLURM_JOB_NAME": "spark", "SLURM_PROCID": "3", "TORCHELASTIC_RUN_ID": "1"}

    class Guest(Lit):
        def configure_callbacks(self):
            return [callbacks.ModelCheckpoint(tmp_path), callbacks.LearningRateMonitor()]

        def on_fit_start(self):
            self.handler = signal.getsignal(signal.SIGTERM)

        def on_train_start(self):
            assert signal.getsignal(signal.SIGTERM) is self.handler
            assert (self.trainer.world_size, self.global_rank) == (1, 0)
            assert not Path(self.trainer.default_root_dir).exists()

        def on_fit_end(self):
            for name in cluster:
                del os.environ[name]

    def make():
        from pyspark import TaskContext

        os.environ.update(cluster if TaskContext.get() else {})
        return Guest()

    fitted = as_it_is(make, epochs=2).fit(table(spark, features=X, label=SIGN))
    assert len(fitted.summary.history) == 2
    assert not list(tmp_path.iterdir())


def test_a_compiled_module_trains(spark):
    df = table(spark, features=X, label=SIGN)
    fitted = as_it_is(lambda: torch.compile(Lit(), backend="eager"), epochs=2, num_workers=1, validation=0.2).fit(df)
    assert accuracy(fitted.transform(df)) > 0.9


def test_weights_that_a_hook_makes_are_refused(spark):
    class Late(Lit):
        def setup(self, stage):
            self.net = nn.Linear(4, 1)

    with pytest.raises((ValueError, sw.WorkerError), match=r'makes "net\.weight" in setup or configure_model'):
        as_it_is(Late).fit(table(spark, features=X, label=SIGN))
