"""What has been trained is kept through restarts, resumed runs and failures."""

import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from models import accuracy, estimator, frame
from processes import eventually, sparsewire_children

import sparsewire as sw


def zeros():
    return {"w": np.zeros(20_000, np.float32)}


def kill_a_shard():
    next(p for p in sparsewire_children() if "private-server" in p.cmdline()).kill()


def run_epochs(worker, model, losses):
    """Each epoch adds 1 to every weight."""
    while worker.epochs < len(losses) and not worker.should_stop:
        model["w"] += 1
        worker.step(1.0)
        worker.end_epoch(losses[worker.epochs])
        with worker.center():  # waits for the exchange
            pass


def test_the_best_epoch_outlives_restarts_and_each_is_counted():
    with sw.Job(model := zeros(), patience=10, shards=2, density=1) as job:
        with sw.Worker(job.ticket, local := zeros()) as worker:
            for epochs in 3, 4, 5:
                run_epochs(worker, local, [3, 1, 2, 2, 2][:epochs])
                kill_a_shard()
                eventually(lambda restarts=epochs - 2: job.summary.restarts == restarts)
        job.pull(model, best=True)
    assert (job.summary.best_epoch, set(model["w"])) == (2, {2})
    assert [epoch["validation_loss"] for epoch in job.summary.history] == [3, 1, 2, 2, 2]


def test_a_stopped_run_keeps_its_best_and_goes_on_with_more_patience(tmp_path):
    def run(patience, shards):
        with sw.Job(model := zeros(), patience=patience, shards=shards, density=1, checkpoint_dir=tmp_path) as job:
            with sw.Worker(job.ticket, local := zeros()) as worker:
                run_epochs(worker, local, [3, 1, 2, 2, 2, 0.5, 2])
            job.pull(model, best=True)
        return len(job.summary.history), job.summary.best_epoch, set(model["w"])

    assert [run(1, 1), run(1, 1), run(3, 2), run(9, 1), run(9, 3)] == [
        *[(3, 2, {2})] * 2,
        (5, 2, {2}),
        *[(7, 6, {6})] * 2,
    ]


def test_a_worker_that_dies_with_its_shard_goes_on_from_its_step():
    with sw.Job(zeros(), 2, period=1) as job, sw.Worker(job.ticket, zeros(), 0) as survivor:
        victim = sw.Worker(job.ticket, zeros(), 1)
        for _ in range(50):
            survivor.step()
            victim.step()
        (journal,) = eventually(lambda: list(Path(tempfile.gettempdir()).glob(f"*/{job.ticket.job}/journal.json")))
        eventually(lambda: journal.read_text().count('"steps":50,') == 2)
        victim._abandon()
        kill_a_shard()
        survivor.step()  # which finds the shard gone
        with sw.Worker(job.ticket, zeros(), 1, attempt=1) as retry:
            assert retry.steps == 50


def test_the_last_checkpoint_may_outlast_the_deadline_while_it_advances(tmp_path):
    """A slow reader of a named pipe stands in for a slow disk."""
    draft, read = tmp_path / "checkpoint-0000000001.safetensors.partial", []

    def drain():
        with draft.open("rb") as pipe:
            while data := pipe.read(1 << 18):
                read.append(len(data))
                time.sleep(0.2)

    model = {"w": np.zeros(2_500_000, np.float32)}
    with sw.Job(model, checkpoint_dir=tmp_path) as job:
        sw.Worker(job.ticket, model).close()
        subprocess.run(["mkfifo", draft], check=True, timeout=10)
        (reader := threading.Thread(target=drain, daemon=True)).start()
        job._agent.deadline = 4
        with pytest.raises(sw.SparsewireError, match=r"sync .*invalid argument"):  # as any pipe does, at the very end
            job._checkpoint()
        reader.join(30)
    assert sum(read) > 10_000_000


@pytest.mark.parametrize("named", [False, True], ids=["no checkpoint_dir", "a checkpoint_dir"])
def test_a_fit_that_fails_late_keeps_its_model_and_says_where(spark, tmp_path, named):
    def step(module, optimizer, batch):
        from pyspark import TaskContext

        module.steps = getattr(module, "steps", 0) + 1
        if TaskContext.get().partitionId() == 1 and module.steps == 100:
            raise OSError("this host's disk has gone")
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(module(*batch.inputs), batch.label).backward()
        optimizer.step()

    with pytest.raises(sw.WorkerError, match=r"^OSError: this host's disk has gone") as caught:
        estimator(step_fn=step, checkpoint_dir=tmp_path if named else None).fit(frame(spark))
    folder = re.search(r"The model after \d+ steps is kept in (\S+?):? ", str(caught.value))[1]
    start = {"init_from": str(max(Path(folder).glob("checkpoint-*")))} if named else {"checkpoint_dir": folder}
    fitted = estimator(**start, learning_rate=1e-9).fit(frame(spark))
    assert (folder == str(tmp_path)) == named
    assert accuracy(fitted.transform(frame(spark))) > 0.9
    shutil.rmtree(folder)


def test_a_full_disk_under_the_row_cache_names_the_folder(tmp_path):
    code = "import test_task; test_task.filled(10_000, width=100)"
    script = 'mount -t tmpfs -o size=64k none "$1" && SPARK_LOCAL_DIRS="$1" exec "$0" -c "$2"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, sys.executable, tmp_path, code]
    last = subprocess.run(command, capture_output=True, text=True, timeout=60).stderr.splitlines()[-1]
    assert re.search(f"SparsewireError: a worker cannot cache its rows in {tmp_path} .*No space.*spark.local.dir", last)
