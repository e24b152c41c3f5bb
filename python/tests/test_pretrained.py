"""Frozen weights, and models whose source is a file."""

import numpy as np
import pytest
import torch
from models import SIGN, X, column, estimator, frame, table
from pyspark import TaskContext
from torch import nn

import sparsewire as sw

FROZEN_BYTES = 4 * 256 * 256


def headed(seed=None):
    if seed is not None:
        torch.manual_seed(seed)
    body = nn.Sequential(nn.Linear(4, 256), nn.Tanh(), nn.Linear(256, 256), nn.Tanh()).requires_grad_(False)
    return nn.Sequential(body, nn.Linear(256, 2))


def assert_predicts_as_its_module(fitted, df):
    wanted = fitted.module(torch.tensor(column(df, "features"), dtype=torch.float32)).detach()
    assert column(fitted.transform(df), "output") == pytest.approx(wanted.numpy(), abs=1e-4)


def test_frozen_tensors_are_shipped_only_once_they_differ_from_those_that_executors_build(spark):
    fitted = estimator(model_fn=headed, validation=0.2, epochs=1).fit(df := frame(spark))
    assert 0 < fitted.summary.shipped_bytes < FROZEN_BYTES / 20
    assert_predicts_as_its_module(fitted, df)
    assert fitted._delivery.shipped < FROZEN_BYTES / 10
    fitted.module[0][2].weight.data.mul_(2)  # as merging an adapter does
    assert_predicts_as_its_module(fitted, df)
    assert fitted._delivery.shipped > FROZEN_BYTES


def test_executors_that_build_other_frozen_tensors_get_the_drivers(spark):
    fitted = estimator(model_fn=lambda: headed(bool(TaskContext.get())), epochs=1).fit(df := frame(spark))
    assert torch.equal(fitted.module[0][2].weight, headed(0)[0][2].weight)
    assert_predicts_as_its_module(fitted, df)


def test_a_source_that_changes_under_a_query_is_an_error_and_shipping_always_avoids_it(spark, tmp_path):
    (seed := tmp_path / "seed").write_text("1")
    stage = sw.TorchModel(model_fn=lambda: headed(int(seed.read_text())))
    scored = stage.transform(frame(spark))
    spark.conf.set("spark.sparsewire.ship", "always")
    try:
        safe = sw.TorchModel(model_fn=stage.getOrDefault("model_fn")).transform(frame(spark))
    finally:
        spark.conf.unset("spark.sparsewire.ship")
    wanted = column(scored, "output")
    seed.write_text("2")
    with pytest.raises(Exception, match=r'builds tensor "0\.0\.weight" otherwise on host .*ship=always'):
        scored.collect()
    assert np.array_equal(column(safe, "output"), wanted)


def test_a_model_from_a_file_that_only_the_driver_has_keeps_its_modes_and_outlives_the_file(spark, tmp_path):
    torch.save(nn.BatchNorm1d(4).state_dict() | {"running_mean": torch.ones(4)}, file := tmp_path / "norm.pt")

    def make():
        norm = nn.BatchNorm1d(4)
        norm.load_state_dict(torch.load(tmp_path / "absent" if TaskContext.get() else file))
        return nn.Sequential(norm.eval().requires_grad_(False), headed())

    fitted = estimator(model_fn=make, epochs=2).fit(df := frame(spark))
    assert fitted.module[0].running_mean.tolist() == [1] * 4
    assert fitted.summary.history[1]["loss"] < fitted.summary.history[0]["loss"]
    fitted.save(str(tmp_path / "stage"))
    file.unlink()
    loaded = sw.TorchModel.load(str(tmp_path / "stage"))
    assert np.array_equal(column(loaded.transform(df), "output"), column(fitted.transform(df), "output"))


def test_frozen_weights_keep_their_type_and_a_narrow_head_takes_steps_below_its_precision(spark):
    def make():
        module = nn.Sequential(nn.Linear(4, 4, bias=False).requires_grad_(False), nn.Linear(4, 1, bias=False))
        nn.init.eye_(module[0].weight), nn.init.ones_(module[1].weight)
        return module.to(torch.bfloat16)

    settings = {"optimizer_fn": lambda p: torch.optim.Adam(p, 0.001), "loss_fn": nn.MSELoss(), "num_workers": 1}
    fitted = estimator(model_fn=make, **settings).fit(df := table(spark, features=X, label=2 * X.sum(1)))
    assert {p.dtype for p in fitted.module.parameters()} == {torch.bfloat16}
    assert fitted.module[1].weight.min() > 1.15  # bfloat16 has steps of 1/128 there
    wanted = fitted.module(torch.tensor(X).bfloat16()).float().detach().numpy()
    assert column(fitted.transform(df), "output") == pytest.approx(wanted, rel=0.02)


class Detached(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 2)

    def forward(self, x):
        return self.head(x).detach()


@pytest.mark.parametrize("epochs", [1, 100_000])
def test_a_fit_that_gives_no_tensor_a_gradient_names_them(spark, epochs):
    with pytest.raises(sw.DataError, match=r"no trainable tensor has had a gradient.* head\.weight, head\.bias"):
        estimator(model_fn=Detached, epochs=epochs).fit(table(spark, features=X, label=SIGN))


def test_a_step_may_change_weights_without_gradients(spark):
    def step(module, optimizer, batch):
        module.head.bias.data += 1
        return 1.0

    assert estimator(model_fn=Detached, step_fn=step, epochs=1).fit(frame(spark)).module.head.bias.min() > 10
