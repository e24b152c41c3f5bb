"""A checkpoint folder resumes only the same run, and a fit that diverges returns no model."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.torch
import torch
from models import SIGN, X, estimator, mlp, table
from pyspark import cloudpickle
from torch import nn

import sparsewire as sw
from sparsewire.core import binary

cloudpickle.register_pickle_by_value(sys.modules[__name__])


def sgd(rate):
    return lambda params: torch.optim.SGD(params, rate)


def exported(source, folder):
    subprocess.run([binary.path(), "export", source, folder / "m.safetensors"], check=True, timeout=60)
    return safetensors.torch.load_file(folder / "m.safetensors")


def test_other_fits_start_afresh_and_the_first_goes_on(spark, tmp_path):
    def fit(df, **settings):
        usual = {"model_fn": mlp, "optimizer_fn": sgd(0.1), "epochs": 2, "num_workers": 1, "batch_size": 600}
        return estimator(**usual | {"checkpoint_dir": tmp_path / "run"} | settings).fit(df)

    df = table(spark, features=X, label=SIGN)
    first = fit(df)
    others = [
        (table(spark, features=X, label=1 - SIGN), {}),
        (df, {"model_fn": lambda: nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 2))}),
        (df, {"init_from": first}),
        (df, {"validation": 0.2}),
    ]
    with ThreadPoolExecutor(2) as pool:
        fitted = list(pool.map(lambda other: fit(other[0], epochs=3, **other[1]), others))
    assert all(model.summary.history[0]["loss"] != first.summary.history[0]["loss"] for model in fitted)
    shorter = fit(df, epochs=1)
    assert shorter.summary.steps == 1
    torch.testing.assert_close(exported(tmp_path / "run", tmp_path), dict(shorter.module.state_dict()))

    with pytest.warns(UserWarning, match="holds a finished run"):
        fit(df.repartition(3), timeout=99, shards=2, lease=30)
    longer = fit(df, epochs=4)
    assert longer.summary.history[:2] == first.summary.history
    torch.testing.assert_close(longer.module.state_dict(), fit(df, epochs=4, checkpoint_dir=None).module.state_dict())


def test_an_export_is_the_best_epoch_if_the_fit_returned_that(spark, tmp_path):
    df = table(
        spark,
        features=[*X.tolist(), *X.tolist()],
        label=[*SIGN.tolist(), *(1 - SIGN).tolist()],
        held=[False] * 600 + [True] * 600,
    )
    fitted = estimator(validation="held", patience=2, checkpoint_dir=tmp_path / "run", num_workers=1).fit(df)
    assert fitted.summary.best_epoch < len(fitted.summary.history)
    torch.testing.assert_close(exported(tmp_path / "run", tmp_path), dict(fitted.module.state_dict()), rtol=0, atol=0)


def regression(**settings):
    return estimator(**{"model_fn": lambda: mlp(4, 1), "task": "regression", "loss_fn": None, "epochs": 2} | settings)


@pytest.mark.parametrize("workers", [1, 2])
def test_unscaled_features_that_blow_up_at_once_give_no_model(spark, workers):
    def saturating():
        """Its weights blow up in the first steps, and then stay finite."""
        (model := nn.Linear(4, 1)).weight.register_hook(lambda gradient: gradient.clamp(-1e9, 1e9))
        model.bias.requires_grad_(False)
        return model

    df = table(spark, features=1000 * X, label=10 * X[:, 0])
    with pytest.raises(sw.SparsewireError, match=r"^training has diverged.*\n\nIt has no sound checkpoint"):
        regression(model_fn=saturating, optimizer_fn=sgd(0.01), num_workers=workers).fit(df)


@pytest.mark.parametrize("rate", [1.3, 1e6], ids=["finite", "overflowing"])
def test_a_diverged_fit_names_its_last_sound_checkpoint(spark, tmp_path, rate):
    def step(module, optimizer, batch):
        optimizer.param_groups[0]["lr"] = rate if (tmp_path / "wild").exists() else 0.05
        optimizer.zero_grad()
        (loss := (module(*batch.inputs)[:, 0] - batch.label.reshape(-1)).square().mean()).backward()
        optimizer.step()
        return loss

    settings = {"model_fn": lambda: nn.Linear(4, 1), "step_fn": step, "checkpoint_dir": tmp_path, "num_workers": 1}
    settings["optimizer_fn"] = sgd(0)
    df = table(spark, features=X, label=X[:, 0])
    sound = regression(**settings, epochs=1).fit(df)
    (tmp_path / "wild").touch()
    with pytest.raises(sw.SparsewireError, match=r"^.*diverged") as caught:
        regression(**settings).fit(df)
    file = re.search(r"last sound checkpoint is (\S+),", str(caught.value))[1]
    torch.testing.assert_close(exported(file, tmp_path), dict(sound.module.state_dict()))


@pytest.mark.parametrize(
    "optimizer_fn", [lambda params: torch.optim.Adam(params, 0.05), sgd(0.01)], ids=["Adam", "SGD"]
)
def test_rare_and_large_labels_are_no_divergence(optimizer_fn):
    torch.manual_seed(0)
    optimizer = optimizer_fn((model := nn.Linear(4, 1)).parameters())
    with sw.Job(model) as job, sw.Worker(job.ticket, model) as worker:
        for step, x in enumerate(torch.randn(400, 4, 4), 1):
            optimizer.zero_grad()
            (loss := (model(x)[:, 0] - torch.tensor([1e4 * (step % 70 == 0), 0, 0, 0])).square().mean()).backward()
            optimizer.step()
            worker.step(loss)
            assert step % 24 or not job.summary.diverged
    assert not job.summary.diverged
