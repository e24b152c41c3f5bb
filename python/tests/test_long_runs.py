"""The period that a job chooses for itself, and what a long one must not cost."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import sparsewire as sw
from sparsewire.core.tensors import adapt

TARGET = np.random.default_rng(0).standard_normal((64, 64), np.float32)


def zeros():
    return {"w": np.zeros_like(TARGET)}


def together(job, build, train):
    """Runs `train(model, worker, rank)` for each of the job's workers at once."""
    workers = job.ticket.settings["workers"]

    def work(rank, model):
        with sw.Worker(job.ticket, model, rank, wait_for=workers) as worker:
            return train(model, worker, rank)

    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(work, range(workers), [build() for _ in range(workers)]))


def descend(model, worker, steps, pause=0.0):
    for _ in range(steps):
        model["w"] += 0.05 * (TARGET - model["w"])
        time.sleep(pause)
        worker.step(1.0, samples=1)


@pytest.mark.parametrize(
    ("plan", "settings", "period"),
    [(1000, {}, 14), (8000, {}, 80), (0, {}, 25), (8000, {"patience": 3}, 25), (8000, {"period": 7}, 7)],
)
def test_the_period_after_1000_steps_follows_the_length_of_the_run(plan, settings, period):
    def train(model, worker, _):
        worker.plan(plan)
        descend(model, worker, 1000)

    with sw.Job(zeros(), 2, staleness=0, **settings) as job:
        together(job, zeros, train)
    assert (job.summary.period, job.summary.density) == (pytest.approx(period, rel=0.05), 0.3)


def test_short_epochs_enter_the_history_without_an_exchange_each():
    def train(model, worker, _):
        worker.plan(1200)
        for _ in range(400):
            descend(model, worker, 3)
            worker.end_epoch()

    with sw.Job(zeros(), 2, staleness=0) as job:
        together(job, zeros, train)
    assert [epoch["samples"] for epoch in job.summary.history] == [6] * 400
    assert job.summary.exchanges / 2 < 100


def grow(model, worker):
    """Leaves a worker at the start of a period of hundreds of steps."""
    worker.plan(10**6)
    descend(model, worker, 8000)
    worker.end_epoch()


def test_progress_and_a_stop_do_not_wait_for_the_end_of_a_long_period():
    with sw.Job(zeros(), 2, staleness=0) as job, sw.Worker(job.ticket, model := zeros()) as worker:
        grow(model, worker)
        before = job.summary
        job._stop()
        while not worker.should_stop:
            descend(model, worker, 1, pause=0.05)
        assert before.period > 400
        assert before.steps < job.summary.steps <= worker.steps < before.steps + 50
        assert job.summary.exchanges == before.exchanges


def test_a_replacement_repeats_the_steps_that_were_reported_but_not_pushed():
    with sw.Job(zeros(), 2, staleness=0) as job:
        sw.Worker(job.ticket, zeros(), 1).close()  # or no epoch would end
        first = sw.Worker(job.ticket, model := zeros())
        grow(model, first)
        while job.summary.steps == 8000:
            descend(model, first, 1, pause=0.05)
        first._abandon()
        with sw.Worker(job.ticket, model := zeros(), attempt=1) as second:
            assert second.steps == 8000
            descend(model, second, 100)
            second.end_epoch()
    assert [epoch["samples"] for epoch in job.summary.history] == [8000, 100]


@pytest.mark.parametrize(("inputs", "outputs", "rule"), [(128, 48, "whiten"), (20, 3, "follow")])
def test_least_squares_ends_within_a_thousandth_of_its_optimum(inputs, outputs, rule):
    rng, steps = np.random.default_rng(1), 2000
    x = rng.standard_normal((20_480, inputs), np.float32) * np.linspace(1, 1 / 3, inputs, dtype=np.float32)
    y = x @ rng.standard_normal((inputs, outputs), np.float32) / 5 + rng.standard_normal((len(x), outputs), np.float32)

    def build():
        return {"w": np.zeros((inputs, outputs), np.float32)}

    def train(model, worker, rank):
        own = np.arange(rank, len(x), 4)
        rows = np.concatenate([np.random.default_rng([rank, epoch]).permutation(own) for epoch in range(13)])
        worker.plan(steps)
        for batch in rows.reshape(-1, 32)[:steps]:
            model["w"] -= 0.05 * (1 - worker.progress) * x[batch].T @ (x[batch] @ model["w"] - y[batch]) / 32
            time.sleep(0.001)  # so that a round is not over before its exchange
            worker.step(samples=1)

    with sw.Job(model := build(), 4) as job:
        together(job, build, train)
        job.pull(model)
    loss, least = (np.square(x @ w - y).mean() for w in (model["w"], np.linalg.lstsq(x, y)[0]))
    assert job.summary.rule == rule
    assert loss < 1.001 * least


class Quantizer(torch.nn.Module):
    """An autoencoder whose codebook is a moving average. A code that falls out of use restarts at some row."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.encoder, self.decoder = torch.nn.Linear(256, 16), torch.nn.Linear(16, 256)
        self.register_buffer("uses", torch.zeros(32))
        self.register_buffer("codes", torch.zeros(32, 16))

    def forward(self, x, rng=None):
        z = self.encoder(x)
        with torch.no_grad():
            if rng is not None:
                idle = self.uses < 0.2
                self.codes[idle], self.uses[idle] = z[torch.randint(len(z), (int(idle.sum()),), generator=rng)], 1.0
            chosen = torch.nn.functional.one_hot(torch.cdist(z, self.codes).argmin(1), 32).float()
            code = chosen @ self.codes
            if rng is not None:
                sums = 0.95 * self.uses[:, None] * self.codes + 0.05 * chosen.T @ z
                self.uses.lerp_(chosen.sum(0), 0.05)
                self.codes.copy_(sums / self.uses[:, None])
        return (self.decoder(z + (code - z).detach()) - x).square().mean() + 0.25 * (z - code).square().mean()


def test_a_moving_average_codebook_ends_as_well_as_in_one_process():
    centers = torch.randn(12, 256, generator=torch.Generator().manual_seed(1))

    def rows(n, rng):
        return centers[torch.randint(12, (n,), generator=rng)] + 0.5 * torch.randn(n, 256, generator=rng)

    def train(model, worker, rank):
        optimizer, rng = torch.optim.Adam(model.parameters(), 3e-3), torch.Generator().manual_seed(rank)
        for step in range(600):
            optimizer.param_groups[0]["lr"] = 3e-3 * (1 - step / 600)
            optimizer.zero_grad()
            model(rows(32 if worker else 96, rng), rng).backward()
            optimizer.step()
            if worker:
                worker.step()

    train(alone := Quantizer(), None, 0)
    with sw.Job(model := Quantizer(), 3) as job:
        together(job, Quantizer, train)
        job.pull(model)
    held_out = rows(2000, torch.Generator().manual_seed(9))
    assert model(held_out) < 1.02 * alone(held_out)


def test_workers_take_one_workers_buffers_but_keep_their_own_statistics():
    def build():
        (model := torch.nn.BatchNorm1d(2)).add_module("part", torch.nn.Module())
        model.part.register_buffer("queue", torch.zeros(3))
        return model

    def train(model, worker, rank):
        for buffer in model.running_mean, model.part.queue:
            buffer.fill_(rank + 1)
        for _ in range(200):
            worker.step()
        return float(model.running_mean[0]), float(model.part.queue[0])

    with sw.Job(model := build(), 3, staleness=0) as job:
        assert together(job, build, train) == [(1, 1), (2, 1), (3, 1)]
        job.pull(model)
    assert (model.running_mean.tolist(), model.part.queue.tolist()) == ([2, 2], [1, 1, 1])


@pytest.mark.parametrize(
    ("plan", "agree", "factor"), [(8000, False, 0.4), (8000, True, 1), (1000, False, 1), (2000, False, 0.75)]
)
def test_workers_that_disagree_in_a_long_run_step_at_a_share_of_their_rate(plan, agree, factor):
    def build():
        torch.manual_seed(0)
        return torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 64))

    def train(model, worker, rank):
        optimizer, other = torch.optim.SGD(model.parameters(), 1.0), torch.optim.SGD([torch.zeros(1)], 1.0)
        rng, seen = torch.Generator().manual_seed(0 if agree else rank), {}
        for each in optimizer, other:
            each.register_step_pre_hook(lambda o, *_: seen.update({o: o.param_groups[0]["lr"]}))
        worker.plan(plan)
        for _ in range(60):
            for weight in model.parameters():
                weight.grad = 0.01 * torch.randn(weight.shape, generator=rng)
            optimizer.step()
            other.step()
            worker.step(samples=1)
        during = seen[optimizer], seen[other], optimizer.param_groups[0]["lr"]
        worker.close()
        optimizer.step()
        return *during, seen[optimizer]

    with sw.Job(build(), 4, staleness=0) as job:
        assert together(job, build, train) == [(factor, 1, 1, 1)] * 4


def test_an_optimizer_that_steps_within_another_is_damped_once():
    class Wrapper(torch.optim.Optimizer):
        def step(self):
            inner.step()

    torch.nn.init.zeros_((model := torch.nn.Linear(1, 1, bias=False)).weight)
    outer, adapter = Wrapper((inner := torch.optim.SGD(model.parameters(), 1.0)).param_groups, {}), adapt(model)
    adapter.damp(0.5)
    model.weight.grad = torch.ones(1, 1)
    outer.step()
    outer.step()
    adapter.undamp()
    assert (model.weight.item(), inner.param_groups[0]["lr"]) == (-1, 1)
