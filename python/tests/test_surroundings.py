"""Fits on a cluster that is busy, out of reach or short of memory, and of models that are large."""

import os
import signal
import time

import pytest
import torch
from models import estimator, frame, mlp
from processes import eventually

import sparsewire as sw
from sparsewire.frameworks.signature import Signature
from sparsewire.spark.cluster import shipping
from sparsewire.spark.cluster.query import Query
from sparsewire.spark.cluster.session import session_of
from sparsewire.spark.fit import driver


def test_a_fit_says_what_it_awaits_and_does_not_wait_for_ever(spark, tmp_path, monkeypatch, capfd):
    def occupy(batches):
        (tmp_path / str(os.getpid())).touch()
        time.sleep(100)
        yield from batches

    monkeypatch.setattr(shipping, "_packages", {})
    with Query(session_of(spark), spark.range(2, numPartitions=2).mapInArrow(occupy, "id long")):
        eventually(lambda: len(list(tmp_path.iterdir())) == 2, seconds=100)
        with pytest.raises(sw.SparsewireError, match="Spark ran no task in 1 s"):
            estimator(timeout=1).fit(frame(spark))
    assert "waiting for Spark to provide an executor" in capfd.readouterr().err


def test_servers_are_at_the_drivers_address_or_another_and_a_dead_one_names_both_ends(spark):
    model = mlp()
    with sw.Job(model) as job:
        assert job.ticket.servers[0].startswith(spark.conf.get("spark.driver.host") + ":")
    with sw.Job(model, host="127.0.0.1", timeout=1) as job:
        assert job.ticket.servers[0].startswith("127.0.0.1:")
    with pytest.raises(sw.SparsewireError, match=f"at {job.ticket.servers[0]} from host {os.uname().nodename}"):
        sw.Worker(job.ticket, model)


def test_a_worker_that_is_killed_for_good_is_the_first_line(spark):
    def step(module, optimizer, batch):
        os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(sw.WorkerError, match=r"^a Python worker was killed or crashed, most often for lack of memory"):
        estimator(step_fn=step, num_workers=1).fit(frame(spark))


@pytest.mark.long
def test_weights_do_not_pass_through_spark(spark, monkeypatch):
    def wide():  # larger than any message of Spark's
        return torch.nn.Sequential(torch.nn.Linear(4, 6000), torch.nn.Linear(6000, 6000), torch.nn.Linear(6000, 2))

    closures, run = [], driver.run_workers

    def spy(tasks, rows, job, plan, *arguments, **options):
        closures.append(len(shipping.cloudpickle.dumps(plan)))
        return run(tasks, rows, job, plan, *arguments, **options)

    monkeypatch.setattr(driver, "run_workers", spy)
    settings = {"model_fn": wide, "optimizer_fn": lambda params: torch.optim.SGD(params, 1e-5), "batch_size": 150}
    summary = estimator(epochs=1, **settings).fit(frame(spark)).summary
    assert closures[0] < 20_000
    assert summary.bytes_down < 2 * 6000 * 6000  # a download of the weights takes 4 bytes for each


def huge():
    return torch.nn.ParameterList([torch.empty(550_000_000)])


@pytest.mark.long
def test_a_model_over_2_gb_is_saved_and_loaded(spark, tmp_path):
    module = huge().requires_grad_(False)
    module[0][-1] = 7
    stage = sw.TorchModel._of(module, sw.Summary(), Signature(()))
    sw.TorchEstimator(model_fn=huge)._copyValues(stage).save(str(tmp_path / "model"))
    weights = tmp_path / "model" / "weights.safetensors"
    assert weights.stat().st_size > 2**31
    assert sw.TorchModel.load(str(tmp_path / "model")).module[0][-1] == 7
    weights.unlink()
