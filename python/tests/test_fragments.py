"""Large models, whose weights pass between a loop and its agent one fragment at a time."""

import math
import time

import numpy as np
import psutil
import pytest
import torch
from torch import nn

import sparsewire as sw
from sparsewire.core.pieces import cut
from sparsewire.frameworks.numpy import NumpyAdapter


def test_pieces_select_any_ranges_of_tensors_of_any_strides():
    rng, shapes = np.random.default_rng(0), [(3, 4, 5), (), (0, 2), (7,), (2, 1, 3, 2)]
    flat = np.arange(sum(map(math.prod, shapes)), dtype=np.float32)
    parts = np.split(flat, np.cumsum([math.prod(shape) for shape in shapes]))
    tensors = [np.array(part.reshape(shape), order="F") for part, shape in zip(parts, shapes, strict=False)]
    for _ in range(200):
        a, b, c, d = sorted(rng.integers(len(flat) + 1, size=4).tolist())
        for piece in cut(shapes, [(a, b - a), (c, d - c)], window := np.full(b - a + d - c, -1, np.float32)):
            piece.view[...] = tensors[piece.place][piece.where]
            assert piece.last == (piece.view.max() == tensors[piece.place].max())
        assert window.tolist() == [*range(a, b), *range(c, d)]


class Large(nn.Module):
    """Has 4.6M dense weights in tensors of several kinds, among a table and buffers."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.wide, self.norm = nn.Parameter(torch.randn(700, 3000)), nn.BatchNorm1d(2)
        self.table = nn.Embedding(100, 4, sparse=True)
        self.kernel = nn.Parameter(torch.randn(300, 500, 3, 3).to(memory_format=torch.channels_last))
        self.narrow = nn.Parameter(torch.randn(1100, 1000).bfloat16())

    @torch.no_grad()
    def shrink(self):
        for weight in self.wide, self.kernel, self.narrow:
            weight.mul_(0.95)
        self.norm.running_mean += 1


def equal(first, second):
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))


def test_a_lone_worker_trains_as_a_plain_loop_and_its_successor_goes_on_from_its_weights():
    model, plain, pulled = Large(), Large(), Large()
    with sw.Job(model, period=3, shards=2) as job:
        with sw.Worker(job.ticket, model) as worker:
            assert len(worker._staging._fragments) >= 14
            for _ in range(30):
                model.shrink(), plain.shrink()
                worker.step()
        job.pull(pulled)
        sw.Worker(job.ticket, successor := Large(), attempt=1).close()
    assert [equal(plain, other) for other in (model, pulled, successor)] == [True] * 3


@pytest.mark.parametrize("settings", [{}, {"shards": 2, "staleness": 2}], ids=["defaults", "two shards"])
def test_what_one_worker_learns_reaches_every_fragment_of_another(settings):
    def most_left(model):
        lengths = ([getattr(m, name).float().flatten(1).norm(dim=1) for m in (model, start)] for name in names)
        return max((now / first).max() for now, first in lengths)

    busy, idle, pulled, start = Large(), Large(), Large(), Large()
    names = "wide", "kernel", "narrow"
    with sw.Job(busy, 2, **settings) as job:
        with sw.Worker(job.ticket, busy, 0) as first, sw.Worker(job.ticket, idle, 1) as second:
            deadline = time.monotonic() + 120
            while job.summary.exchanges < 16 or most_left(idle) > 0.3:
                assert time.monotonic() < deadline
                for _ in range(4):
                    busy.shrink()
                    first.step(), second.step()
            own = [weight.clone() for weight in busy.parameters()]
            with first.center():
                assert not torch.equal(own[0], busy.wide)
                before = [weight.clone() for weight in (busy.wide, busy.kernel)]
            with first.center():
                assert all(map(torch.equal, before, (busy.wide, busy.kernel)))
        job.pull(pulled)
    assert most_left(pulled) < 0.4


def test_the_shared_memory_of_a_worker_holds_a_fragment_and_not_the_model():
    model = {"w": np.ones((4000, 4000), np.float32)}
    with sw.Job(model, 2) as job, sw.Worker(job.ticket, model) as worker:
        model["w"] += 1
        worker.end_epoch()
        with worker.center():
            maps = psutil.Process(worker._agent._process.pid).memory_maps()
    assert 0 < sum(part.rss for part in maps if "memfd:sparsewire" in part.path) < model["w"].nbytes / 10


def test_a_fragment_that_is_not_finite_is_named():
    model = Large()
    with sw.Job(model, 2) as job:
        worker = sw.Worker(job.ticket, model)
        model.kernel.data[200, 7, 1, 1] = math.nan
        worker.end_epoch()
        with pytest.raises(sw.SparsewireError, match=r'diverged.*tensor "kernel"'):
            worker.close()


def test_a_worker_that_lacks_the_weights_downloads_under_half_a_model():
    def model(seed):
        return {"w": np.random.default_rng(seed).standard_normal((2100, 2100), np.float32)}

    with sw.Job(start := model(0), 2) as job:
        with sw.Worker(job.ticket, late := model(1)):
            assert np.allclose(late["w"], start["w"], 2**-12, 0)
        job.pull(late)
        assert job.summary.bytes_down < 0.47 * start["w"].nbytes
    assert np.array_equal(late["w"], start["w"])


@pytest.mark.parametrize("make", [Large, lambda: nn.Linear(300, 300)], ids=["in fragments", "whole"])
def test_a_worker_that_has_the_first_weights_downloads_none(make):
    with sw.Job(model := make(), 2) as job, sw.Worker(job.ticket, model):
        assert job.summary.bytes_down < 20_000


def test_each_exchange_carries_a_share_of_the_model_and_a_period_carries_all():
    rng = np.random.default_rng(0)
    models = [{"w": np.zeros((2304, 2048), np.float32)} for _ in range(2)]
    noise, sizes = rng.standard_normal((2304, 2048), np.float32), []
    with sw.Job(models[0], 2, period=96) as job:
        with sw.Worker(job.ticket, models[0], 0) as busy, sw.Worker(job.ticket, models[1], 1) as idle:
            while not (models[1]["w"] != 0).any(axis=1).all():
                assert busy.steps < 1000
                models[0]["w"] += noise
                busy.step(), idle.step()
                time.sleep(0.02)
                sizes.append(job.summary.bytes_up)
        whole = noise.size * 1.3 / 8
    assert sizes[-1] > whole / 2
    assert np.diff(sizes).max() < whole / 2


def test_training_goes_on_while_a_fragment_comes_from_its_device(monkeypatch):
    steps_meanwhile = []

    def start_storing(adapter, pieces):
        adapter.store_pieces(pieces)
        began = worker.steps

        def arrival(until):
            if arrived := until == math.inf or worker.steps >= began + 2:
                steps_meanwhile.append(worker.steps - began)
            return arrived

        return arrival

    model, pulled = ({"w": np.ones((2304, 2048), np.float32)} for _ in range(2))
    monkeypatch.setattr(NumpyAdapter, "start_storing", start_storing)
    with sw.Job(model, period=96) as job:
        with sw.Worker(job.ticket, model) as worker:
            while steps_meanwhile.count(2) < 10:
                assert worker.steps < 2000
                model["w"] += 1
                worker.step()
        job.pull(pulled)
    assert np.array_equal(pulled["w"], model["w"])


def test_a_model_that_passes_through_files_is_restored_with_its_best_epoch(tmp_path):
    model = {"w": np.ones((2304, 2048), np.float32)}
    for epoch in 1, 2:
        with sw.Job(model, checkpoint_dir=tmp_path, patience=5) as job:
            with sw.Worker(job.ticket, model) as worker:
                model["w"][0] += 1
                worker.step()
                worker.end_epoch(validation_loss=epoch)
            job._checkpoint()
            job.pull(model, best=True)
            assert model["w"][:2, 0].tolist() == [2, 1]
