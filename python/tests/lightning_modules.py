"""What the tests of Lightning share."""

import pickle
import sys

import lightning
import numpy as np
import torch
import torch.nn.functional as F
from models import estimator
from pyspark import cloudpickle
from torch import nn

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # as if this were a notebook


HELD = np.arange(600) % 5 == 0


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


class Patient(Lit):
    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 1)
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", patience=0)
        return {"optimizer": optimizer, "lr_scheduler": scheduler, "monitor": "val_loss"}


def as_it_is(model_fn, **settings):
    return estimator(**{"model_fn": model_fn, "loss_fn": None, "optimizer_fn": None} | settings)


def note(path, *entry):
    with path.open("ab") as file:
        file.write(pickle.dumps(entry))


def noted(path):
    entries = []
    with path.open("rb") as file:
        while file.peek():
            entries.append(pickle.load(file))
    return entries
