"""A LightningModule trains as it does under Lightning's Trainer."""

import itertools
import os
import pickle
import signal
import sys
import time
import warnings
from pathlib import Path

import lightning
import numpy as np
import pytest
import pytorch_lightning
import torch
import torch.nn.functional as F
import torchmetrics
import transformers
from lightning.pytorch import callbacks
from models import SIGN, X, accuracy, estimator, table
from pyspark import cloudpickle
from torch import nn
from torch.optim import lr_scheduler

import sparsewire as sw
from sparsewire.frameworks.pytorch import modes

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


def note(path, *entry):
    with path.open("ab") as file:
        file.write(pickle.dumps(entry))


def noted(path):
    entries = []
    with path.open("rb") as file:
        while file.peek():
            entries.append(pickle.load(file))
    return entries


HELD = np.arange(600) % 5 == 0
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


def test_the_estimators_schedule_multiplies_the_modules(spark, tmp_path):
    settings = {"num_workers": 1, "batch_size": 150, "epochs": 2, "learning_rate": 0.5, "lr_schedule": "linear"}
    as_it_is(lambda: Counting(tmp_path / "steps"), **settings).fit(table(spark, features=X, label=SIGN))
    rates = [entry[3] for entry in noted(tmp_path / "steps")]
    assert rates == pytest.approx([0.5 * (1 - step / 8) * 0.9**step for step in range(8)])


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


def modes_in_training(module):
    modes.remember(module)
    modes.set_mode(module.eval(), True)
    return [part.training for part in module]


def test_a_plain_modules_parts_keep_their_modes_unless_they_were_only_loaded_so():
    def pretrained():
        return transformers.GPT2Model(transformers.GPT2Config(vocab_size=8, n_embd=4, n_layer=1, n_head=1)).eval()

    assert modes_in_training(nn.Sequential(nn.BatchNorm1d(4).eval(), nn.Dropout())) == [False, True]
    assert modes_in_training(nn.Sequential(nn.BatchNorm1d(4), nn.Dropout()).eval()) == [True, True]
    assert modes_in_training(nn.Sequential(pretrained(), pretrained().requires_grad_(False))) == [True, False]
