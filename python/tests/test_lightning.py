"""A LightningModule trains as it does under Lightning's Trainer."""

import sys

import lightning
import pytest
import torch
import torch.nn.functional as F
from models import SIGN, X, accuracy, estimator, table
from pyspark import cloudpickle
from torch import nn

import sparsewire as sw

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # as if this were a notebook


class Lit(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Linear(4, 1)
        self.register_buffer("rate", torch.zeros(()))

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch, batch_idx):
        x, y = batch
        self.log("train_loss", loss := F.binary_cross_entropy_with_logits(self(x), y), prog_bar=True)
        self.rate.fill_(self.optimizers().param_groups[0]["lr"])
        return loss

    def validation_step(self, batch, batch_idx):
        x, y = batch
        z = self(x)[:, 0]
        self.log_dict({"val_loss": F.binary_cross_entropy_with_logits(z, y), "val_acc": ((z > 0) == y).float().mean()})

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.8)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)]


def as_it_is(model_fn, **settings):
    return estimator(**{"model_fn": model_fn, "loss_fn": None, "optimizer_fn": None} | settings)


def test_a_lightning_module_ends_where_its_own_trainer_does(spark, tmp_path):
    torch.manual_seed(0)
    rows = torch.utils.data.TensorDataset(torch.tensor(X).float(), torch.tensor(SIGN).float()[:, None])
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "limit_val_batches": 0}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=6, default_root_dir=tmp_path, **quiet)
    trainer.fit(theirs := Lit(), torch.utils.data.DataLoader(rows, 600))
    ours = as_it_is(Lit, batch_size=600, num_workers=1).fit(table(spark, features=X, label=SIGN)).module
    assert ours.net.weight.tolist() == [pytest.approx(theirs.net.weight[0].tolist(), abs=1e-5)]


def test_a_lightning_module_is_validated_and_takes_a_learning_rate(spark, tmp_path):
    df = table(spark, features=X, label=SIGN)
    fitted = as_it_is(Lit, validation=0.2, monitor="max:val_acc", learning_rate=0.4).fit(df)
    assert fitted.module.rate.item() == pytest.approx(0.1)
    assert min(fitted.summary.history[-1]["val_acc"], fitted.summary.metrics["val_acc"]) > 0.9
    fitted.save(str(tmp_path / "model"))
    assert accuracy(sw.TorchModel.load(str(tmp_path / "model")).transform(df)) > 0.95
    fitted.export(tmp_path / "model.pt2")
    assert torch.export.load(tmp_path / "model.pt2").module()(torch.zeros(5, 4)).shape == (5, 1)


class Cycling(Lit):
    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 1)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1, self.trainer.estimated_stepping_batches)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


class Patient(Lit):
    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 1)
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", patience=0)
        return {"optimizer": optimizer, "lr_scheduler": scheduler, "monitor": "val_loss"}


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


def test_a_lightning_hook_that_is_not_called_is_named(spark):
    class Hooked(Lit):
        def on_after_batch_transfer(self, batch, index):
            return batch

    with pytest.warns(UserWarning, match="does not call the LightningModule's on_after_batch_transfer"):
        as_it_is(Hooked, epochs=1).fit(table(spark, features=X, label=SIGN))
