"""Batches that follow the workers' speeds. A clock that the tests move stands in for slow hardware."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from models import accuracy, estimator, frame, points
from processes import work_for

import sparsewire as sw
from sparsewire.core import binary


@pytest.mark.parametrize(("balance", "staleness"), [("proportional", 0), ("minmax", None), ("off", None)])
def test_a_custom_loop_follows_its_batch_size_and_status_says_who_is_slow(standing, balance, staleness):
    def work(rank, seconds_a_row):
        sizes = []
        with sw.Worker(job.ticket, {"w": np.zeros(10)}, rank, wait_for=2) as worker:
            worker.plan(2000, rows=400)
            while size := min(worker.batch_size, worker.samples_left):
                work_for(size * seconds_a_row)
                worker.step(samples=size)
                sizes.append(size)
            assert worker.progress == 1
        return sizes

    settings = {"batch_size": 20, "balance": balance, "staleness": staleness, "period": 4, "servers": [standing()]}
    with sw.Job({"w": np.zeros(10)}, workers=2, **settings) as job, ThreadPoolExecutor() as pool:
        slow, fast = pool.map(work, (0, 1), (0.002, 0.0005))
        command = [binary.path(), "status", "--servers", *settings["servers"]]
        table = subprocess.check_output(command, text=True, timeout=60)

    assert re.findall(r" (\d) +\S+ +finished .* slow$", table, re.M) == ["0"]
    assert sum(slow) + sum(fast) == job.summary.samples == 4000
    assert job.summary.passes == [sum(slow) / 400, sum(fast) / 400]
    if balance == "off":
        assert set(slow + fast) == {20}
    else:
        assert np.median(fast) > 2.5 * np.median(slow)
        assert sum(fast) > 2 * sum(slow) >= 800
        assert [sizes[0][1] for sizes in job.summary.batch_sizes] == [20, 20]
        assert max(size for _, size in job.summary.batch_sizes[1]) == max(fast)


def test_an_estimator_balances_within_memory_and_sees_every_row(spark, tmp_path):
    def step(module, optimizer, batch):
        from pyspark import TaskContext

        rank, (x,) = TaskContext.get().partitionId(), batch.inputs
        if batch.size > 23:
            raise torch.cuda.OutOfMemoryError
        work_for(batch.size * (0.0016 if rank == 0 else 0.0002))
        with (tmp_path / str(rank)).open("a") as seen:
            print(*x[:, 4].int().tolist(), file=seen)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(module(x), batch.label).backward()
        optimizer.step()

    class Model(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x[:, :4])

    df = frame(spark, [([*x, float(i)], y) for i, (x, y) in enumerate(points(1200))])
    fitted = estimator(model_fn=lambda: Model(4, 2), step_fn=step, balance=None, period=6, epochs=8).fit(df)

    summary, seen = fitted.summary, np.concatenate([np.array(f.read_text().split(), int) for f in tmp_path.iterdir()])
    assert accuracy(fitted.transform(df)) > 0.97
    assert len(seen) == summary.samples == pytest.approx(8 * 1200, abs=20)
    assert np.bincount(seen, minlength=1200).min() >= 1
    assert np.ptp(np.unique((tmp_path / "1").read_text().split(), return_counts=True)[1]) <= 1
    assert summary.passes[1] > 1.5 * summary.passes[0]
    assert max(size for _, size in summary.batch_sizes[1]) in range(17, 24)
    assert len(summary.history) == 8


def test_a_batch_that_was_never_enlarged_cannot_shrink(spark):
    def step(module, optimizer, batch):
        raise MemoryError("no room")

    with pytest.raises(sw.WorkerError, match=r"^MemoryError: no room"):
        estimator(step_fn=step, balance=None).fit(frame(spark))
