"""A job with one worker gives the weights of a plain loop, bit for bit."""

import contextlib
import copy

import numpy as np
import pytest
import torch
from torch import nn

import sparsewire as sw


class Net(nn.Module):
    """Large enough to be pruned, with buffers and a table that goes row by row."""

    def __init__(self, sparse=True):
        super().__init__()
        self.table = nn.Embedding(5000, 4, sparse=sparse)
        self.body = nn.Sequential(nn.Linear(4, 80), nn.BatchNorm1d(80), nn.Tanh(), nn.Linear(80, 80), nn.Linear(80, 1))

    def forward(self, ids):
        return self.body(self.table(ids))


def train(model, epochs, worker=None, optimizer=lambda params: torch.optim.SGD(params, 0.02), losses=None):
    step = optimizer(model.parameters())
    for epoch in epochs:
        for ids in torch.randint(5000, (30, 16), generator=torch.Generator().manual_seed(epoch)):
            step.zero_grad()
            (loss := (model(ids)[:, 0].float() - ids % 2).square().mean()).backward()
            step.step()
            if worker:
                worker.step(loss)
        if worker:
            worker.end_epoch(losses and losses[epoch])
    return model


def assert_same(ours, theirs):
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)


def copies(model):
    return [copy.deepcopy(model) for _ in range(3)]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"rule": "whiten", "shards": 2},
        {"rule": "easgd"},
        {"rule": "pruned"},
        {"density": 0.01, "period": 5},
        {"density": 1, "staleness": 0},
        {"bandwidth": "1mbit"},
    ],
    ids=str,
)
def test_no_setting_alters_its_steps(settings):
    plain, local, pulled = copies(Net())
    with sw.Job(pulled, **settings) as job:
        with sw.Worker(job.ticket, local) as worker:
            train(local, range(2), worker)
        job.pull(pulled)
    assert_same(local, train(plain, range(2)))
    assert_same(pulled, plain)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_narrow_weights_and_a_table_that_decays_come_back(dtype):
    plain, local, pulled = copies(Net(sparse=False).to(dtype))
    decaying = {"optimizer": lambda params: torch.optim.SGD(params, 0.01, 0.5, weight_decay=0.1)}
    with sw.Job(pulled) as job:
        with sw.Worker(job.ticket, local) as worker:
            train(local, range(2), worker, **decaying)
        job.pull(pulled)
    assert_same(pulled, train(plain, range(2), **decaying))


def test_it_goes_on_from_another_worker_and_from_a_checkpoint(tmp_path):
    start = Net()
    for epochs in (0, 1), (2,):
        with sw.Job(pulled := copy.deepcopy(start), checkpoint_dir=tmp_path) as job:
            for epoch in epochs:
                with sw.Worker(job.ticket, local := copy.deepcopy(start)) as worker:
                    train(local, [epoch], worker)
            job.pull(pulled)
    assert_same(pulled, train(start, range(3)))


def test_it_validates_its_own_weights_and_the_best_epoch_is_exact():
    plain, local, pulled = copies(Net())
    with sw.Job(pulled, patience=5) as job:
        with sw.Worker(job.ticket, local) as worker:
            train(local, range(2), worker, losses=[2, 1])
            best = copy.deepcopy(train(plain, range(2)))
            train(local, [2], worker, losses=[2, 1, 3])
            with worker.center():
                assert_same(local, train(plain, [2]))
        job.pull(pulled, best=True)
    assert_same(pulled, best)


def test_a_restarted_server_ends_with_its_weights(standing, tmp_path):
    plain, local, pulled = copies(Net())
    with sw.Job(pulled, servers=[address := standing("--state-dir", tmp_path)]) as job:
        with sw.Worker(job.ticket, local) as worker:
            train(local, [0], worker)
            standing.processes[0].kill()
            standing.processes[0].wait(30)
            standing("--state-dir", tmp_path, listen=address)
            train(local, [1], worker)
        job.pull(pulled)
    assert_same(pulled, train(plain, range(2)))


def test_it_sends_its_model_once_beside_a_pruned_copy_and_downloads_none():
    model, rng = {"w": np.zeros((300, 300), np.float32)}, np.random.default_rng(0)
    with sw.Job(model) as job, sw.Worker(job.ticket, model) as worker:
        for _ in range(240):
            model["w"] += rng.standard_normal((300, 300), np.float32)
            worker.step()
    assert job.summary.bytes_up < 1.3 * model["w"].nbytes
    assert job.summary.bytes_down < 0.05 * model["w"].nbytes


def test_the_centre_trails_a_worker_that_fails():
    with sw.Job(model := {"w": np.zeros(20_000, np.float32)}) as job:
        with contextlib.suppress(KeyError), sw.Worker(job.ticket, local := copy.deepcopy(model)) as worker:
            local["w"] += np.linspace(1, 2, 20_000)
            for _ in range(24 * 40):
                worker.step()
            raise KeyError
        job.pull(model)
    assert model["w"] == pytest.approx(local["w"], abs=0.2)


def test_a_batch_with_nothing_to_count_leaves_the_other_losses():
    with sw.Job(model := {"w": np.zeros(3)}) as job, sw.Worker(job.ticket, model) as worker:
        for loss in 1, float("nan"), 3:
            worker.step(loss)
        worker.end_epoch()
    assert job.summary.history[0]["loss"] == 2
