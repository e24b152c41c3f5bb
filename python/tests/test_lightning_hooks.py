"""One worker calls a LightningModule's hooks as the Trainer does, and ends with its weights."""

import itertools
import sys
import warnings

import lightning
import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch import callbacks
from lightning_modules import HELD, as_it_is, note, noted
from models import SIGN, X, table
from pyspark import cloudpickle
from torch import nn
from torch.optim import lr_scheduler

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # as if this were a notebook


HOOKS = [name for name in vars(lightning.pytorch.core.hooks.ModelHooks) if name.startswith("on_")]


class Hooked(lightning.LightningModule):
    """Has a frozen backbone, hooks that change the result, and two schedulers. It notes its batches and hooks."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.backbone = nn.BatchNorm1d(4).requires_grad_(False).eval()
        body = nn.Sequential(nn.Linear(4, 128), nn.Tanh(), nn.Linear(128, 128))  # large enough to be pruned
        self.net = nn.Sequential(body, nn.BatchNorm1d(128), nn.Tanh(), nn.Linear(128, 2))

    def forward(self, x):
        return self.net(self.backbone(x))

    def on_before_batch_transfer(self, batch, index):
        if self.trainer.training:
            note(self.folder / "batches", self.current_epoch, batch)
        return [batch[0] + 1, batch[1]]

    def training_step(self, batch, batch_idx):
        loss = F.cross_entropy(self(batch[0]), batch[1]) * (1 + self.global_step / 50)
        self.log("train_loss", loss, on_step=False, on_epoch=True)
        return None if batch_idx == 2 else loss

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", F.cross_entropy(self(batch[0]), batch[1]))

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.net.parameters(), 0.1, momentum=0.5)
        steps = lr_scheduler.CosineAnnealingLR(optimizer, self.trainer.estimated_stepping_batches)
        plateau = lr_scheduler.ReduceLROnPlateau(optimizer, "max", 0.7, patience=0)
        return [optimizer], [
            {"scheduler": steps, "interval": "step", "frequency": 2},
            lr_scheduler.ExponentialLR(optimizer, 0.8),
            {"scheduler": plateau, "monitor": "train_loss"},
        ]

    def configure_callbacks(self):
        def noting(name):
            def hook(trainer, module, *_, **__):
                if trainer.state.fn == "fit":
                    rate = round(trainer.optimizers[0].param_groups[0]["lr"], 9)
                    note(self.folder / "hooks", name, trainer.current_epoch, trainer.global_step, rate)

            return hook

        hooks = {name: noting(name) for name in HOOKS if hasattr(lightning.Callback, name)}
        return [callbacks.LambdaCallback(**hooks)]

    @torch.no_grad()
    def on_train_batch_end(self, *_):
        self.net[3].weight.clamp_(-0.08, 0.08)

    @torch.no_grad()
    def on_train_end(self):
        self.net[3].bias.add_(1)


class HookedManual(Hooked):
    automatic_optimization = False

    def training_step(self, batch, batch_idx):
        for optimizer in self.optimizers():
            optimizer.zero_grad()
            self.manual_backward(F.cross_entropy(self(batch[0]), batch[1]) * (1 + self.global_step / 50))
            optimizer.step()
        self.lr_schedulers()[0].step()

    def on_train_epoch_end(self):
        self.lr_schedulers()[1].step()

    def configure_optimizers(self):
        body, head = (torch.optim.SGD(part.parameters(), 0.1) for part in (self.net[:2], self.net[3]))
        return [body, head], [lr_scheduler.ExponentialLR(body, 0.97), lr_scheduler.ExponentialLR(head, 0.5)]


class Replay:
    """Gives a Trainer the batches that a fit had."""

    def __init__(self, entries):
        epochs = [[batch for _, batch in group] for _, group in itertools.groupby(entries, lambda entry: entry[0])]
        self.length, self.batches = len(epochs[0]), itertools.chain(*epochs)

    def __len__(self):
        return self.length

    def __iter__(self):
        return self.batches


@pytest.mark.parametrize(
    ("kind", "settings", "options"),
    [
        (Hooked, {"clip_grad_norm": 0.5}, {"gradient_clip_val": 0.5}),
        (Hooked, {"precision": "bf16"}, {"precision": "bf16-mixed"}),
        (HookedManual, {}, {}),
    ],
)
def test_one_worker_gives_the_trainers_weights_by_the_same_hooks(spark, tmp_path, kind, settings, options):
    (ours := tmp_path / "ours").mkdir()
    torch.manual_seed(0)
    module, df = kind(tmp_path), table(spark, features=X, label=SIGN, held=HELD)
    stage = as_it_is(lambda: kind(ours), num_workers=1, epochs=3, batch_size=70, validation="held", **settings)
    fitted = stage.setParams(init_from=module).fit(df)

    held = torch.utils.data.TensorDataset(torch.tensor(X[HELD]).float(), torch.tensor(SIGN[HELD]).long())
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "num_sanity_val_steps": 0}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=3, default_root_dir=tmp_path, **quiet, **options)
        trainer.fit(module, Replay(noted(ours / "batches")), torch.utils.data.DataLoader(held, 70))
    assert noted(ours / "hooks") == noted(tmp_path / "hooks")
    for name in "backbone.running_mean", *dict(module.named_parameters()):
        torch.testing.assert_close(fitted.module.state_dict()[name], module.state_dict()[name], atol=1e-4, rtol=0)
