"""The model that comes back is the one that was trained."""

import copy
import dataclasses
import sys
import warnings

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from models import SIGN, X, accuracy, column, estimator, frame, mlp, table
from pyspark import cloudpickle
from sklearn.datasets import load_digits
from torch import nn

import sparsewire as sw

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # as if this were a notebook


def half_frozen():
    model = mlp()
    model[0].requires_grad_(False)
    return model


@pytest.mark.parametrize(
    "change",
    [lambda w: w.requires_grad_(True), lambda w: w.add_(1), lambda w: w.data.add_(1)],
    ids=["unfrozen", "written to", "written to unseen"],
)
def test_a_frozen_tensor_that_is_trained_is_named(change):
    model = half_frozen()
    with sw.Job(model) as job:
        worker = sw.Worker(job.ticket, model)
        change(model[0].weight)
        with pytest.raises(
            sw.SparsewireError, match=r'tensor "0.weight" was frozen.*build the model with it trainable'
        ):
            worker.close()


def test_an_array_that_becomes_writeable_is_named():
    model = {"w": np.zeros(4, np.float32), "fixed": np.zeros(4, np.float32)}
    model["fixed"].flags.writeable = False
    with sw.Job(model, period=1) as job:
        worker = sw.Worker(job.ticket, model)
        model["fixed"].flags.writeable = True
        with pytest.raises(sw.SparsewireError, match='tensor "fixed" was frozen'):
            worker.step()


def test_a_layer_that_starts_trainable_may_be_frozen_for_a_while(spark):
    def step(module, optimizer, batch):
        module.steps = getattr(module, "steps", 0) + 1
        module[0].requires_grad_(module.steps > 30)
        optimizer.zero_grad()
        F.cross_entropy(module(*batch.inputs), batch.label).backward()
        optimizer.step()

    torch.manual_seed(0)
    start, fitted = mlp(), estimator(model_fn=mlp, step_fn=step).fit(frame(spark))
    assert (fitted.module[0].weight - start[0].weight).abs().mean() > 0.01
    with pytest.raises(sw.WorkerError, match=r'tensor "0\.weight" was frozen'):
        estimator(model_fn=half_frozen, step_fn=step).fit(frame(spark))


class Observer(nn.Linear):
    """Notes the range of its inputs, and counts its batches in state that is no tensor."""

    def __init__(self):
        super().__init__(4, 2)
        self.register_buffer("range", torch.tensor([[torch.inf] * 5, [-torch.inf] * 5], dtype=torch.float64))
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))
        self.notes = {"batches": 0, "shift": torch.zeros(2), 7: ("text", b"bytes", {1.5}, np.arange(2))}

    def forward(self, x):
        if self.training:
            self.range[0, :4] = torch.minimum(self.range[0, :4], x.min(0).values)
            self.range[1, :4] = torch.maximum(self.range[1, :4], x.max(0).values)
            self.notes |= {"batches": self.notes["batches"] + 1, "shift": torch.full((2,), 100.0)}
        return super().forward(x) + self.notes["shift"]

    def get_extra_state(self):
        return self.notes

    def set_extra_state(self, state):
        self.notes = dict(state)


def assert_whole(module, x, batches):
    x = torch.tensor(x).float()
    assert module.range.tolist() == [[*x.min(0).values.tolist(), np.inf], [*x.max(0).values.tolist(), -np.inf]]
    assert module.mask.tolist() == [0, -np.inf]
    assert (module.notes["batches"], module.notes["shift"].tolist()) == (batches, [100, 100])
    assert (*module.notes[7][:3], module.notes[7][3].tolist()) == ("text", b"bytes", {1.5}, [0, 1])


def observing(model_fn, **settings):
    """In lockstep, so that no worker ends an epoch before the other has joined and would then inherit its count."""
    return estimator(model_fn=model_fn, batch_size=30, staleness=0, period=4, **settings)


def test_running_extremes_and_extra_state_come_back_and_are_saved(spark, tmp_path):
    df = table(spark, features=X, label=SIGN)
    fitted = observing(Observer).fit(df)
    fitted.save(str(tmp_path / "model"))
    loaded = sw.TorchModel.load(str(tmp_path / "model"))
    for module in fitted.module, loaded.module:
        assert_whole(module, X, 60)
    assert column(loaded.transform(df), "output").mean() > 90
    again = observing(Observer, epochs=1, init_from=loaded).fit(table(spark, features=-X, label=SIGN))
    assert_whole(again.module, np.vstack([X, -X]), 70)


def test_looking_at_the_output_leaves_no_trace_in_a_module_that_always_observes(spark):
    class Always(Observer):
        def train(self, mode=True):
            return self

    assert_whole(observing(Always).fit(table(spark, features=X, label=SIGN)).module, X, 60)


def test_they_outlive_a_worker_a_job_and_a_change_of_workers(tmp_path):
    for parts in np.split(X[:400], 2), [X[400:]]:
        with sw.Job(model := Observer(), len(parts), checkpoint_dir=tmp_path) as job:
            for rank, rows in enumerate(parts):
                for attempt in np.split(rows, 2):
                    worker = sw.Worker(job.ticket, local := Observer(), rank)
                    local(torch.tensor(attempt).float())
                    worker.end_epoch()  # and then it is displaced
                worker.close()
            job.pull(model)
    assert_whole(model, X, 6)


def test_a_model_may_be_its_jobs_and_its_workers_at_once():
    with sw.Job(model := Observer()) as job:
        with sw.Worker(job.ticket, model):
            model(torch.tensor(X).float())
        job.pull(model)
    assert_whole(model, X, 1)


def test_extra_state_of_a_users_class_is_named_if_it_changes():
    @dataclasses.dataclass
    class Counter:
        count: int = 0

    model = Observer()
    model.notes["counter"] = Counter()
    with sw.Job(model) as job:
        sw.Worker(job.ticket, model).close()
        worker = sw.Worker(job.ticket, model)
        model.notes["counter"].count += 1
        with pytest.raises(sw.SparsewireError, match='"_extra_state" has changed in training, but cannot be sent'):
            worker.close()


@pytest.mark.parametrize("whole", [True, False], ids=["the module", "a part of it"])
def test_a_compiled_module_comes_back(spark, tmp_path, whole):
    def plain():
        return nn.Sequential(nn.Sequential(nn.Linear(2, 1), nn.Sigmoid()))

    def compiled():
        return (
            torch.compile(plain(), backend="aot_eager")
            if whole
            else nn.Sequential(torch.compile(plain()[0], backend="aot_eager"))
        )

    df = table(spark, a=X[:, 0], b=X[:, 1], label=SIGN)
    settings = {"task": "binary", "loss_fn": None, "features_col": ["a", "b"], "learning_rate": 0.1}
    fitted = estimator(model_fn=compiled, **settings).fit(df)
    fitted.save(str(tmp_path / "model"))
    out = sw.TorchModel.load(str(tmp_path / "model")).transform(df).cache()
    assert type(fitted.module) is nn.Sequential
    assert accuracy(out) > 0.95
    (stock := plain()).load_state_dict(safetensors.torch.load_file(tmp_path / "model" / "weights.safetensors"))
    assert column(out, "probability")[:, 1] == pytest.approx(
        stock(torch.tensor(X[:, :2]).float())[:, 0].tolist(), abs=1e-5
    )


def test_a_used_checkpoint_folder_never_answers_silently(spark, tmp_path):
    stage = estimator(checkpoint_dir=tmp_path, model_fn=lambda: nn.Linear(4, 1), loss_fn=nn.BCEWithLogitsLoss())
    stage.setParams(learning_rate=0.2)
    first, second = table(spark, features=X, label=SIGN), table(spark, features=X, label=(X[:, 1] > 0).astype(float))
    night = stage.fit(first)
    with pytest.warns(UserWarning, match=f"{tmp_path} holds a finished run, so this fit trained nothing"):
        same = stage.fit(first.repartition(3))
    assert torch.equal(same.module.weight, night.module.weight)
    assert accuracy(same.transform(first)) > 0.95
    other = stage.fit(second)
    assert (other.summary.samples, len(other.summary.history)) == (3600, 6)
    assert accuracy(other.transform(second)) > 0.9
    with warnings.catch_warnings():
        warnings.filterwarnings("error", module="sparsewire")
        assert stage.fit(second, {stage.epochs: 7}).summary.samples == 4200
    restarted = stage.fit(first, {stage.init_from: night, stage.learning_rate: 1e-9})
    assert torch.allclose(restarted.module.weight, night.module.weight)


def test_a_small_table_learns_as_a_plain_loop_does(spark):
    x, y = (values[:1024] for values in load_digits(return_X_y=True))
    x, df = torch.tensor(x / 16).float(), table(spark, features=x / 16, label=y).repartition(8)
    torch.manual_seed(0)
    model = mlp(64, 10)
    optimizer = torch.optim.AdamW(model.parameters())
    for rows in torch.cat([torch.randperm(1024) for _ in range(6)]).split(32):
        optimizer.zero_grad()
        F.cross_entropy(model(x[rows]), torch.tensor(y)[rows]).backward()
        optimizer.step()
    fitted = sw.TorchEstimator(model_fn=lambda: mlp(64, 10), task="multiclass", epochs=6, verbose=False).fit(df)
    ours, plain = (F.cross_entropy(m(x), torch.tensor(y)).item() for m in (fitted.module, model))
    assert ours < 1.05 * plain


@pytest.mark.parametrize(
    ("settings", "workers", "period"),
    [
        ({"epochs": 54}, 2, 24),
        ({"epochs": 53}, 1, 24),
        ({"num_workers": 2}, 2, 14),
        ({"num_workers": 2, "period": 50}, 2, 50),
    ],
)
def test_the_work_decides_the_workers_and_the_period(spark, settings, workers, period):
    summary = estimator(**{"num_workers": None, "rule": "follow"} | settings).fit(frame(spark)).summary
    steps, epochs = -(-600 // 16 // workers), len(summary.history)
    young = min(epochs, 8)  # these end with an exchange
    exchanges = young * (steps // period + 1) + (epochs - young) * steps // period + 1
    assert (len(summary.passes), summary.period, summary.exchanges) == (workers, period, workers * exchanges)


def test_little_work_shortens_the_default_rules_period_too(spark):
    summary = estimator(epochs=3).fit(frame(spark)).summary
    assert (summary.rule, summary.period, summary.density) == ("whiten", 7, 0.3)


@pytest.fixture(scope="module")
def trained(spark, tmp_path_factory):
    fitted, folder = estimator(model_fn=mlp).fit(frame(spark)), tmp_path_factory.mktemp("start")
    fitted.save(str(folder / "saved.pt"))
    torch.save(fitted.module.state_dict(), folder / "weights.pt")
    torch.save({"state_dict": fitted.module.state_dict(), "epoch": 3}, folder / "last.ckpt")
    (folder / "torn.safetensors").write_bytes((folder / "saved.pt" / "weights.safetensors").read_bytes()[:-9])
    return fitted, folder


@pytest.mark.parametrize(
    "source", ["fitted", "module", "saved.pt", "saved.pt/weights.safetensors", "weights.pt", "last.ckpt"]
)
def test_a_fit_starts_from_a_model_or_a_file(spark, trained, source):
    fitted, folder = trained
    before = copy.deepcopy(fitted.module.state_dict())
    start = {"fitted": fitted, "module": fitted.module, "weights.pt": f"file://{folder}/weights.pt"}.get(
        source, folder / source
    )
    again = estimator(model_fn=half_frozen, init_from=start, learning_rate=1e-5, epochs=1).fit(frame(spark))
    assert torch.equal(again.module[0].weight, before["0.weight"])
    assert 0 < (again.module[2].weight - before["2.weight"]).abs().max() < 1e-3
    assert all(torch.equal(before[name], value) for name, value in fitted.module.state_dict().items())
    assert again.summary.shipped_bytes > 4 * 226


def test_an_estimator_saves_the_model_that_it_starts_from(spark, trained, tmp_path):
    estimator(model_fn=mlp, init_from=trained[0], learning_rate=1e-9, epochs=1).save(str(tmp_path / "stage"))
    assert accuracy(sw.TorchEstimator.load(str(tmp_path / "stage")).fit(frame(spark)).transform(frame(spark))) > 0.97


def test_a_start_that_does_not_fit_is_named(spark, trained):
    fitted, folder = trained
    for settings, message in (
        ({"model_fn": lambda: mlp(4, 3)}, r'tensor "2.weight" has shape \(2, 32\) in init_from, but \(3, 32\)'),
        ({"model_fn": lambda: nn.Linear(4, 2)}, "init_from has none of the model's tensors"),
        ({"init_from": folder / "typo"}, "init_from is .*typo.*, where there is neither"),
        ({"init_from": folder / "torn.safetensors"}, "init_from: torn.safetensors is not a whole file"),
        ({"model_fn": lambda: sw.TorchModel.load(str(folder / "saved.pt")).module}, "set init_from to that path"),
    ):
        with pytest.raises(ValueError, match=message):
            estimator(**{"model_fn": mlp, "init_from": fitted} | settings).fit(frame(spark))
    with pytest.warns(UserWarning, match='init_from lacks "3.weight", "3.bias"'):
        estimator(model_fn=lambda: mlp().append(nn.Linear(2, 2)), init_from=fitted, epochs=1).fit(frame(spark))
