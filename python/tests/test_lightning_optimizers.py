"""A LightningModule's optimizers and schedulers follow the job."""

import sys
import time

import pytest
import torch
import torch.nn.functional as F
from lightning_modules import Lit, Patient, as_it_is, note, noted
from models import SIGN, X, accuracy, table
from pyspark import cloudpickle
from torch.optim import lr_scheduler

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # as if this were a notebook


class Cycling(Lit):
    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 1)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1, self.trainer.estimated_stepping_batches)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


class Manual(Lit):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch):
        for optimizer in self.optimizers():
            with self.toggled_optimizer(optimizer):
                optimizer.zero_grad()
                self.manual_backward(F.binary_cross_entropy_with_logits(self(batch[0]), batch[1]))
                self.clip_gradients(optimizer, 1.0)
                optimizer.step()

    def configure_optimizers(self):
        return [torch.optim.SGD([p], 0.5) for p in self.parameters()]


@pytest.mark.parametrize("model_fn", [Cycling, Patient, Manual])
def test_lightnings_other_ways_to_optimize(spark, model_fn):
    df = table(spark, features=X, label=SIGN)
    fitted = as_it_is(model_fn, validation=0.2, balance=None).fit(df)
    assert fitted.module.rate < 0.11
    assert accuracy(fitted.transform(df)) > 0.95


class Counting(Lit):
    """Notes the Trainer's counts and the rate at each step."""

    def __init__(self, path, automatic=True):
        super().__init__()
        self.path, self.automatic_optimization = path, automatic

    def training_step(self, batch, batch_idx):
        optimizer, loss = self.optimizers(), F.binary_cross_entropy_with_logits(self(batch[0]), batch[1])
        if self.trainer.training:
            note(self.path, self.current_epoch, batch_idx, self.global_step, optimizer.param_groups[0]["lr"])
        if not self.automatic_optimization:
            optimizer.zero_grad()
            self.manual_backward(loss)
            optimizer.step()
            self.lr_schedulers().step()
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 1)
        return [optimizer], [{"scheduler": lr_scheduler.ExponentialLR(optimizer, 0.9), "interval": "step"}]


@pytest.mark.parametrize("automatic", [True, False])
def test_the_counts_and_the_schedulers_go_on_from_a_checkpoint(spark, tmp_path, automatic):
    df, path = table(spark, features=X, label=SIGN), tmp_path / "steps"
    settings = {"num_workers": 1, "batch_size": 128, "checkpoint_dir": str(tmp_path / "checkpoints")}
    for epochs in 2, 3:
        as_it_is(lambda: Counting(path, automatic), epochs=epochs, **settings).fit(df)
    found, expected = noted(path), [(step // 5, step % 5, step, pytest.approx(0.9**step)) for step in range(15)]
    if not automatic:  # its first step after the checkpoint shows how often it steps its scheduler
        del found[10], expected[10]
    assert found == expected


def test_the_estimators_schedule_multiplies_the_modules(spark, tmp_path):
    settings = {"num_workers": 1, "batch_size": 150, "epochs": 2, "learning_rate": 0.5, "lr_schedule": "linear"}
    as_it_is(lambda: Counting(tmp_path / "steps"), **settings).fit(table(spark, features=X, label=SIGN))
    rates = [entry[3] for entry in noted(tmp_path / "steps")]
    assert rates == pytest.approx([0.5 * (1 - step / 8) * 0.9**step for step in range(8)])


class Uneven(Counting):
    def __init__(self, folder, automatic):
        super().__init__(None, automatic)
        self.folder = folder

    def on_train_start(self):
        from pyspark import TaskContext

        self.rank = TaskContext.get().partitionId()
        self.path = self.folder / str(self.rank)

    def on_train_batch_start(self, batch, batch_idx):
        time.sleep(0.03 if self.rank else 0.002)

    configure_optimizers = Cycling.configure_optimizers


@pytest.mark.parametrize("automatic", [True, False])
def test_a_cycle_of_fixed_length_serves_a_worker_that_takes_more_steps(spark, tmp_path, automatic):
    stage = as_it_is(lambda: Uneven(tmp_path, automatic), balance=None, epochs=10, period=4, validation=0.2)
    fitted = stage.fit(table(spark, features=X, label=SIGN))
    fast, slow = noted(tmp_path / "0"), noted(tmp_path / "1")
    assert len(fast) > len(slow) + 20
    assert len(fitted.summary.history) == 10
    for rates in ([entry[3] for entry in steps] for steps in ((fast, slow) if automatic else (fast,))):
        assert max(rates) > 0.8
        assert 0 < rates[-1] < 0.1
