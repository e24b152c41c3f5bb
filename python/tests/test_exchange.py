"""The exchange gives the right result, on models that are large enough to be pruned."""

import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy
import torch
from processes import eventually

import sparsewire as sw


def zeros(n=20_000):
    return {"w": np.zeros(n, np.float32)}


def normal(n, seed=0):
    return np.random.default_rng(seed).standard_normal(n, np.float32)


def settle(worker):
    with worker.center():
        pass


def states(job):
    return [worker["state"] for worker in job._status()["workers"]]


def test_a_worker_keeps_its_lease_through_a_step_that_is_far_longer(capfd):
    with sw.Job(zeros(), 2, lease=2, period=1) as job:
        with sw.Worker(job.ticket, zeros(), 0) as slow, sw.Worker(job.ticket, zeros(), 1) as quick:
            for worker in slow, quick:
                worker.step()
            for _ in range(50):
                quick.step()
                time.sleep(0.1)
            assert states(job) == ["live", "live"]
    assert "lost its lease" not in capfd.readouterr().err


def test_a_loop_that_is_stuck_loses_its_lease_and_may_come_back():
    with sw.Job(model := zeros(), lease=0.2, timeout=2) as job:
        with sw.Worker(job.ticket, local := zeros()):
            eventually(lambda: states(job) == ["expired"])
            local["w"] += 1
        job.pull(model)
    assert model["w"] == pytest.approx(1)


@pytest.mark.parametrize("workers", [2, 16])
def test_workers_that_finish_one_after_another_count_equally(workers):
    model, moves = zeros(), [normal(20_000, rank) for rank in range(workers)]
    with sw.Job(model, workers, density=1) as job:
        members = [(local := zeros(), sw.Worker(job.ticket, local, rank)) for rank in range(workers)]
        for (local, worker), move in zip(members, moves, strict=True):
            local["w"] += move
            worker.step()
            worker.end_epoch()
            worker.close()
        job.pull(model)
    assert model["w"] == pytest.approx(np.mean(moves, 0), abs=1e-5)


def drifted(move, *, close):
    """Returns the centre after one worker has made `move` over 40 periods."""
    local, center = ({name: np.zeros_like(values) for name, values in move.items()} for _ in range(2))
    with sw.Job(center, 2) as job, sw.Worker(job.ticket, local) as worker:
        for _ in range(40):
            for name in local:
                local[name] += move[name] / 40
            for _ in range(24):
                worker.step()
            settle(worker)
        if close:
            worker.close()
        job.pull(center)
    return center


def error(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize("scale", [1e-3, 1e-9])
@pytest.mark.parametrize("small", [slice(10_000, None), slice(None, None, 2), slice(70, 90)])
def test_weights_far_smaller_than_their_neighbours_arrive(small, scale):
    move = normal(20_000)
    move[small] *= scale
    assert error(drifted({"w": move}, close=True)["w"][small], move[small]) < 0.2


@pytest.mark.parametrize("size", [3, 100, 4096, 70_000])
def test_a_tensor_that_moves_little_is_sent_during_training(size):
    move = {"large": normal(100_000), "small": normal(size, 1) / 1000}
    assert error(drifted(move, close=False)["small"], move["small"]) < 0.5


@pytest.mark.parametrize(
    ("outliers", "settings"), [([1e4], {}), ([1e6, -1e3, 30], {"shards": 2}), ([1e4], {"density": 0.5})]
)
def test_outliers_move_no_other_weights(outliers, settings):
    model, n = zeros(), len(outliers)
    with sw.Job(model, 2, period=1, **{"density": 0.095} | settings) as job:
        members = [(local := zeros(), sw.Worker(job.ticket, local, rank)) for rank in range(2)]
        members[0][0]["w"][:n] = outliers
        for step in range(16):
            local, worker = members[step % 2]
            local["w"] += 1e-3 * normal(20_000, step)
            worker.step()
        job.pull(model)
    assert abs(model["w"][n:]).max() < 0.05
    assert model["w"][0] > outliers[0] / 4


@pytest.mark.parametrize("make", [np.array, torch.tensor])
def test_large_integers_are_exact_in_workers_checkpoints_and_means(make, tmp_path):
    def build(values):
        if make is np.array:
            return (model := zeros(4) | {"ids": np.array(values)}), model["ids"]
        (module := torch.nn.Linear(2, 2)).register_buffer("ids", torch.tensor(values))
        return module, module.ids

    start = [2**24 + 1, -123456789012345, 2**63 - 1, 2**40, 5]
    with sw.Job(build(start)[0], 2, checkpoint_dir=tmp_path) as job:
        for rank in range(2):
            local, ids = build([0] * 5)
            with sw.Worker(job.ticket, local, rank):
                assert ids.tolist() == [*start[:3], 2**40 + 2 * rank, 5]
                ids[3] += 2 + 2 * rank
    model, ids = build([0] * 5)
    with sw.Job(model, checkpoint_dir=tmp_path) as job:
        job.pull(model)
    assert ids.tolist() == [*start[:3], 2**40 + 4, 5]


def train_through(losses, growth, folder):
    """Checkpoints after each period, and returns the summary and the weight that the folder then gives."""
    model = {"w": np.ones(20_000, np.float32)}
    with sw.Job(model, checkpoint_dir=folder, period=1, density=1) as job, sw.Worker(job.ticket, model) as worker:
        for loss in losses:
            model["w"] *= growth if loss > losses[0] else 1
            worker.step(loss)
            settle(worker)
            try:
                job._checkpoint()
            except sw.SparsewireError:
                assert job.summary.diverged
    with sw.Job(model, checkpoint_dir=folder) as resumed:
        resumed.pull(model)
    return job.summary, resumed.resumed_steps, model["w"][0]


@pytest.mark.parametrize(
    "losses", [[1] * 3 + [1e6] * 20, [1] * 3 + [4.0**i for i in range(1, 21)]], ids=["at once", "gradually"]
)
def test_divergence_is_said_and_spares_the_good_checkpoints(losses, tmp_path):
    with pytest.warns(RuntimeWarning, match="training has diverged"):
        summary, _, weight = train_through(losses, 2, tmp_path)
    assert summary.diverged
    assert weight <= 32
    assert min(safetensors.numpy.load_file(file)["w"][0] for file in tmp_path.glob("checkpoint-*")) <= 2


def test_a_loss_that_merely_rises_is_saved(tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        summary, steps, weight = train_through([1, 1, *range(20, 220, 10)], 1.02, tmp_path)
    assert (summary.diverged, steps, weight) == (False, 22, pytest.approx(1.02**20))


def test_tiny_tensors_cost_at_most_twice_as_much_as_one():
    def pushed(shapes):
        model = {f"t{i}": np.zeros(size, np.float32) for i, size in enumerate(shapes)}
        with sw.Job(model, 2, period=1, density=0.095, shards=2) as job, sw.Worker(job.ticket, model) as worker:
            for step in range(10):
                for values, move in zip(model.values(), np.split(normal(50_000, step), len(shapes)), strict=True):
                    values += move
                worker.step()
            settle(worker)
            summary = job.summary
            worker.close()
            job.pull(center := {name: np.zeros_like(values) for name, values in model.items()})
        assert summary.tensors.keys() == model.keys()
        assert error(np.concatenate(list(center.values())), np.concatenate(list(model.values()))) < 0.2
        return summary.bytes_up

    assert pushed([10] * 5000) < 2 * pushed([50_000])


def test_a_jobs_end_writes_one_checkpoint(standing, tmp_path):
    def work(worker):
        worker.step()
        worker.close()

    with sw.Job(zeros(), 16, servers=[standing("--state-dir", tmp_path)]) as job, ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [sw.Worker(job.ticket, zeros(), rank) for rank in range(16)]))
        assert max(tmp_path.glob("*/checkpoint-*")).name == "checkpoint-0000000002.safetensors"
