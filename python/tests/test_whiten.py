"""The rule whiten, through real servers: when it is chosen, what it costs, and how it fits a link."""

import time

import models
import numpy as np
import psutil
import pytest
import torch

import sparsewire as sw
from sparsewire.core.tensors import adapt
from sparsewire.frameworks.numpy import NumpyAdapter

TARGET = np.random.default_rng(0).standard_normal((300, 200), np.float32)


def zeros(shape=TARGET.shape):
    return {"w": np.zeros(shape, np.float32)}


def descend(members, steps, pause=0.0):
    for _ in range(steps):
        for local, worker in members:
            local["w"] += 0.05 * (TARGET - local["w"])
            time.sleep(pause)
            worker.step()


@pytest.mark.parametrize(
    ("shape", "settings", "used"),
    [
        ((300, 200), {}, ("whiten", 12, 0.3)),
        ((300, 200), {"period": 24, "density": 0.095}, ("whiten", 24, 0.095)),
        ((300, 200), {"density": 1}, ("follow", 24, 1)),
        ((300, 200), {"density": 0.01}, ("follow", 24, 0.01)),
        ((300, 200), {"rule": "follow"}, ("follow", 24, 0.095)),
        ((1, 60_000), {}, ("follow", 24, 0.095)),
        ((20_000, 16), {}, ("follow", 24, 0.095)),
        ((20, 20), {}, ("follow", 24, 0.095)),
        ((20, 20), {"bandwidth": "1gbit"}, ("whiten", 12, 0.3)),
    ],
)
def test_the_summary_says_what_a_job_chose(shape, settings, used):
    with sw.Job(zeros(shape), 2, **settings) as job:
        assert (job.summary.rule, job.summary.period, job.summary.density) == used


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"bandwidth": "fast"}, "bandwidth must be a rate from 100kbit to 100gbit, such as 50mbit"),
        ({"bandwidth": "50MB"}, "bandwidth must be a rate"),
        ({"bandwidth": 50}, "bandwidth must be a string"),
        ({"bandwidth": "50mbit", "period": 8}, "bandwidth chooses period and density"),
        ({"bandwidth": "50mbit", "rule": "easgd"}, 'bandwidth needs rule "whiten"'),
        ({"rule": ""}, "rule must be"),
    ],
)
def test_bad_settings_are_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        sw.Job(zeros(), **settings)


# The rule converges by rounds. These steps are far faster than an exchange, so a round may take a hundred of them.
@pytest.mark.parametrize(
    ("settings", "steps"),
    [({}, 5000), ({"shards": 3}, 5000), ({"staleness": 0}, 600), ({"staleness": 1, "period": 1}, 600)],
)
def test_a_convex_problem_converges(settings, steps):
    with sw.Job(model := zeros(), 2, **settings) as job:
        with sw.Worker(job.ticket, local := zeros()) as worker:
            descend([(local, worker)], steps)
        job.pull(model)
    assert job.summary.rule == "whiten"
    assert np.linalg.norm(model["w"] - TARGET) < 0.03 * np.linalg.norm(TARGET)


def test_a_rejoin_gets_the_published_centre_exactly_in_under_five_bytes_a_weight():
    # In lockstep no publication is under way between two steps.
    with sw.Job(zeros(), 2, staleness=0) as job, sw.Worker(job.ticket, local := zeros()) as worker:
        descend([(local, worker)], 400)
        with worker.center():
            before = job.summary.bytes_down
            with sw.Worker(job.ticket, joiner := zeros(), 1):
                assert 0 < job.summary.bytes_down - before < 5 * TARGET.size
                assert np.array_equal(joiner["w"], local["w"])


def test_a_narrow_link_gets_a_longer_period_and_fewer_bytes():
    def run(bandwidth):
        with sw.Job(zeros(), 2, bandwidth=bandwidth) as job, sw.Worker(job.ticket, local := zeros()) as worker:
            descend([(local, worker)], 400, pause=0.001)
        return job.summary

    narrow, wide = run("100kbit"), run("100gbit")
    assert (wide.period, wide.density, narrow.density) == (12, 0.3, 0.095)
    assert narrow.period > 24
    assert narrow.bytes_down < wide.bytes_down / 2


def test_a_model_on_an_accelerator_trains_on_while_its_exchange_is_under_way(monkeypatch):
    monkeypatch.setattr(NumpyAdapter, "on_accelerator", lambda _: True)
    with sw.Job(zeros(), 2) as job, sw.Worker(job.ticket, local := zeros()) as worker:
        (server,) = psutil.Process(job._agent._process.pid).children()
        server.suspend()
        try:
            descend([(local, worker)], 200)  # far beyond the longest period
            assert worker._due_step > 1 << 60
        finally:
            server.resume()
    assert (job.summary.steps, job.summary.exchanges) == (200, 2)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, torch.bfloat16, torch.float32, torch.float64])
def test_an_adapter_moves_a_share_of_the_way_to_a_target(dtype):
    if isinstance(dtype, torch.dtype):
        torch.nn.init.ones_((model := torch.nn.Linear(2, 1, bias=False).to(dtype)).weight)
    else:
        model = {"w": np.ones(2, dtype)}
    adapter, flat = adapt(model), np.empty(2, np.float32)
    adapter.bind(flat)
    for _ in range(2):
        flat[:] = 1, 1.001  # a narrow type rounds the second away, and must carry it
        adapter.add(0.25)
    adapter.store()
    assert flat.tolist() == [1, pytest.approx(1 + 0.001 * (1 - 0.75**2), abs=1e-6)]


def test_a_fit_takes_a_bandwidth(spark):
    fitted = models.estimator(bandwidth="100kbit").fit(df := models.frame(spark))
    assert (fitted.summary.rule, fitted.summary.density) == ("whiten", 0.095)
    assert fitted.summary.period > 24
    assert models.accuracy(fitted.transform(df)) > 0.9
