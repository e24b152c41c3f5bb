"""Job and Worker, on dicts of NumPy arrays."""

import contextlib
import pickle
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sparsewire as sw


def zeros(n=50_000, dtype=np.float32):
    return {"w": np.zeros(n, dtype), "b": np.zeros((2, 3), dtype)}


def descend(ticket, rank, target, steps=1600):
    model = zeros()
    with sw.Worker(ticket, model, rank, wait_for=ticket.settings["workers"]) as worker:
        for _ in range(steps):
            error = target - model["w"]
            model["w"] += 0.01 * error
            worker.step(float(error[0] ** 2), samples=4)


@pytest.mark.parametrize(
    ("settings", "least_reduction", "most_reduction"),
    [
        ({}, 100, 200),
        ({"shards": 2, "staleness": 0}, 100, 200),
        ({"rule": "pruned"}, 3, 100),
        ({"rule": "easgd"}, 0.9, 1.1),
    ],
)
def test_workers_train_the_centre(settings, least_reduction, most_reduction):
    model, target = zeros(), np.random.default_rng(0).standard_normal(50_000, np.float32)
    with sw.Job(model, workers=2, **settings) as job, ThreadPoolExecutor() as pool:
        ticket = pickle.loads(pickle.dumps(job.ticket))
        list(pool.map(lambda rank: descend(ticket, rank, target), range(2)))
        job.pull(model)
    assert np.abs(model["w"] - target).mean() < 0.02
    assert (job.summary.steps, job.summary.samples) == (3200, 12800)
    assert least_reduction < job.summary.reduction < most_reduction


def test_standing_servers_hold_one_shard_each(standing):
    model = zeros()
    with sw.Job(model, servers=[standing(), standing()]) as job:
        local = zeros()
        with sw.Worker(job.ticket, local):
            local["w"] += 2
        job.pull(model)
    assert job.ticket.settings["shards"] == 2
    assert (model["w"] == 2).all()


def test_a_ticket_is_small_and_keeps_its_secret():
    with sw.Job(zeros(5_000_000)) as job:
        assert len(pickle.dumps(job.ticket)) < 2000
        assert job.ticket.token not in repr(job.ticket)


def test_joining_loads_the_centre_and_keeps_float64_digits():
    start = {"w": np.random.default_rng(0).random(100)}
    same, other = {"w": start["w"].copy()}, {"w": np.ones(100)}
    with sw.Job(start, workers=2) as job, sw.Worker(job.ticket, same, 0), sw.Worker(job.ticket, other, 1):
        assert (same["w"] == start["w"]).all()
        assert (other["w"] == start["w"].astype(np.float32)).all()


def test_arrays_of_any_order_and_rank_are_updated_in_place():
    def make():
        return {
            "fortran": np.zeros((3, 4), order="F"),
            "strided": np.zeros(10)[::2],
            "scalar": np.zeros(()),
            "none": np.zeros(0),
        }

    result, local = make(), make()
    with sw.Job(result, period=1) as job:
        with sw.Worker(job.ticket, local) as worker:
            for _ in range(3):
                for array in local.values():
                    array += np.arange(1, array.size + 1).reshape(array.shape)
                worker.step()
        job.pull(result)
    for array in result.values():
        assert (array.ravel() == 3 * np.arange(1, array.size + 1)).all()


def test_float16_weights_gather_corrections_below_their_precision():
    mover, watcher = {"w": np.ones(4, np.float32)}, {"w": np.ones(4, np.float16)}
    with sw.Job(mover, workers=2, period=1, density=1) as job:
        with sw.Worker(job.ticket, mover, 0) as a, sw.Worker(job.ticket, watcher, 1) as b:
            for _ in range(500):
                mover["w"] += 2e-4  # float16 steps by 1e-3 here
                a.step()
                b.step()
    assert watcher["w"] == pytest.approx(1.05, abs=0.003)


def test_the_best_epoch_is_kept_and_patience_runs_out():
    model = zeros(4)
    with sw.Job(model, patience=2) as job:
        local = zeros(4)
        with sw.Worker(job.ticket, local) as worker:
            while not worker.should_stop:
                local["w"] += 1
                worker.step(1.0)
                worker.end_epoch(validation_loss=abs(worker.epochs - 2))
        job.pull(model, best=True)
    assert (model["w"] == 3).all()
    assert (job.summary.best_epoch, job.summary.stopped_early) == (3, True)
    assert [epoch["validation_loss"] for epoch in job.summary.history] == [2, 1, 0, 1, 2]


def test_center_lends_the_published_weights():
    local = zeros(4)
    with sw.Job(local, 2) as job, sw.Worker(job.ticket, local) as worker:
        local["w"] += 5
        with worker.center():
            assert (local["w"] == 0).all()
        assert (local["w"] == 5).all()


def test_a_failed_worker_sends_nothing_more():
    model, local = zeros(), zeros()
    with sw.Job(model) as job:
        with contextlib.suppress(KeyError), sw.Worker(job.ticket, local):
            local["w"] += 1
            raise KeyError
        with (
            pytest.raises(sw.SparsewireError, match=r'worker 0 has diverged.*tensor "b"'),
            sw.Worker(job.ticket, local),
        ):
            local["b"][1, 1] = np.nan
        job.pull(model)
    assert not model["w"].any()
    assert not model["b"].any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"workers": 0}, "workers must be from 1"),
        ({"density": 1.5}, "density must be above 0 and at most 1, got 1.5"),
        ({"density": float("nan")}, "density cannot be nan"),
        ({"period": "8"}, "period must be a whole number"),
        ({"rule": "sync"}, "rule must be"),
        ({"servers": "host:1"}, "servers must be a list"),
        ({"servers": ["host"]}, "servers must be host:port"),
        ({"servers": ["127.0.0.1:1"]}, "SPARSEWIRE_TOKEN"),
        ({"servers": ["127.0.0.1:1"], "shards": 2}, "shards is 2, but servers lists 1"),
        ({"port": (9, 1)}, "port must be"),
    ],
)
def test_a_bad_setting_is_named(settings, message, monkeypatch):
    monkeypatch.delenv("SPARSEWIRE_TOKEN", raising=False)
    with pytest.raises(ValueError, match=message):
        sw.Job(zeros(), **settings)


def test_a_bad_model_or_rank_is_named():
    with pytest.raises(TypeError, match='tensor "w" must be a NumPy array'):
        sw.Job({"w": [1.0]})
    with pytest.raises(ValueError, match="no trainable weights"):
        sw.Job({})
    with pytest.raises(sw.SparsewireError, match='tensor "w": a value is NaN'):
        sw.Job({"w": np.array([np.inf])})
    with sw.Job(zeros(), workers=np.int64(2)) as job:
        with pytest.raises(ValueError, match="rank must be from 0 to 1, got 2"):
            sw.Worker(job.ticket, zeros(), 2)
        for use in (job.pull, lambda model: sw.Worker(job.ticket, model)):
            with pytest.raises(sw.SparsewireError, match=r'tensor "w" has shape \[7\]'):
                use(zeros(7))


def test_a_port_range_skips_ports_in_use():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(sw.SparsewireError, match="address already in use"):
            sw.Job(zeros(), port=port)
        with sw.Job(zeros(), port=range(port, port + 50)) as job:
            assert port < int(job.ticket.servers[0].split(":")[1]) < port + 50


def test_importing_needs_numpy_alone():
    code = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["torch", "pyspark", "pyarrow", "pandas", "tqdm", "safetensors"]))
        import numpy, sparsewire
        sparsewire.Job({"w": numpy.zeros(3)}).close()
        sparsewire.TorchEstimator
    """
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert "install Sparsewire with the extras [spark,torch]" in result.stderr.splitlines()[-1]
