"""A LightningModule's batches add up to one, though their rows count unequally."""

import sys

import lightning
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from lightning_modules import HELD, as_it_is
from models import SIGN, X, table
from pyspark import cloudpickle
from torch import nn

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # as if this were a notebook


TOKENS = np.where(np.arange(6) < np.arange(600)[:, None] ** 2 % 7, X[:, :1] > 0, -100)


class Tagger(lightning.LightningModule):
    """Its loss is a mean over the labels that count, of which a row has from none to four, plus one over rows."""

    def __init__(self, divides):
        super().__init__()
        self.net, self.divides = nn.Linear(4, 12), divides

    def forward(self, x):
        return self.net(x).reshape(-1, 2, 6)

    def training_step(self, batch):
        z, y = self(batch[0]), batch[1]
        if self.divides:
            return F.cross_entropy(z, y, reduction="sum") / (y != -100).sum() + 0.1 * z.square().mean()
        return F.cross_entropy(z, y) + 0.1 * z.square().mean()

    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1)


@pytest.mark.parametrize("divides", [False, True])
def test_rows_that_count_unequally_give_the_gradient_and_the_loss_of_one_batch(spark, divides):
    module, df = Tagger(divides), table(spark, features=X, label=TOKENS, held=HELD)
    settings = {"num_workers": 1, "epochs": 1, "batch_size": 2, "accumulate": 240, "validation": "held"}
    fitted = as_it_is(lambda: Tagger(divides), init_from=module, **settings).fit(df)
    x, y = torch.tensor(X).float(), torch.tensor(TOKENS)
    (loss := module.training_step((x[~HELD], y[~HELD]))).backward()
    module.configure_optimizers().step()
    torch.testing.assert_close(fitted.module.net.weight, module.net.weight, atol=1e-5, rtol=0)
    assert fitted.summary.history[0]["loss"] == pytest.approx(loss.item(), abs=1e-4)
    assert fitted.summary.validation_loss == pytest.approx(module.training_step((x[HELD], y[HELD])).item(), abs=1e-4)


def test_a_batch_with_nothing_to_count_does_no_harm(spark):
    stage = as_it_is(lambda: Tagger(divides=True), batch_size=1, epochs=1, learning_rate=0.1)
    module = stage.fit(table(spark, features=X, label=TOKENS)).module
    assert (module(torch.tensor(X).float()).argmax(1)[:, 0].numpy() == SIGN).mean() > 0.85
