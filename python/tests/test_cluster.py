"""Fits whose executors, tasks and driver are real processes that come to harm."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
from models import accuracy, estimator, frame
from processes import alive, eventually, sparsewire_children

import sparsewire as sw

pytestmark = pytest.mark.long

# Worker 1 is killed, then its retry is frozen, and then the next one's executor is killed.
SCRIPT = """if True:
    import json, os, signal, sys, psutil, torch
    from pathlib import Path
    from pyspark import TaskContext
    from pyspark.sql import SparkSession
    from models import accuracy, estimator, frame

    class Notebook(torch.nn.Linear):  # exists only in the driver's __main__
        pass

    notes, rates = Path(sys.argv[1]), []

    def step(module, optimizer, batch):
        rank, attempt = TaskContext.get().partitionId(), TaskContext.get().attemptNumber()
        executor = next(p for p in psutil.Process().parents() if p.name() == "java")
        rates.append(optimizer.param_groups[0]["lr"])
        note = {"rate": rates[0], "threads": torch.get_num_threads(), "executor": executor.pid}
        (notes / f"{rank}-{attempt}").write_text(json.dumps(note))
        if rank == 1 and attempt < 3 and len(rates) == 50:
            assert "CoarseGrainedExecutorBackend" in " ".join(executor.cmdline())
            os.kill(executor.pid if attempt == 2 else os.getpid(), signal.SIGSTOP if attempt == 1 else signal.SIGKILL)
            if attempt == 2:
                signal.pause()  # until Spark's daemon notices
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(module(*batch.inputs), batch.label)
        loss.backward()
        optimizer.step()
        return loss

    spark = SparkSession.builder.getOrCreate()
    df = frame(spark)
    settings = {"model_fn": lambda: Notebook(4, 2), "lr_schedule": "linear", "epochs": 20, "shards": 2}
    fits = [estimator(**settings).fit(df), estimator(**settings, step_fn=step, lease=2, timeout=8).fit(df)]
    print(json.dumps({"accuracy": [accuracy(f.transform(df)) for f in fits], "samples": fits[1].summary.samples}))
    spark.stop()
"""


def test_two_executors_train_through_a_killed_task_a_frozen_task_and_a_killed_executor(tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT)
    tools = Path(sys.executable).parent
    command = [tools / "spark-submit", "--master", "local-cluster[2,2,1024]", "--conf", "spark.task.cpus=2"]
    command += ["--conf", "spark.ui.enabled=false", "--conf", "spark.log.level=WARN", "job.py", tmp_path]
    environment = os.environ | {"PATH": f"{tools}:{os.environ['PATH']}"}
    output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True, timeout=280)

    result = json.loads(next(line for line in output.splitlines() if line.startswith('{"accuracy"')))
    undisturbed, disturbed = result["accuracy"]
    assert disturbed >= undisturbed - 0.01 > 0.96
    assert result["samples"] == 20 * 600
    assert "worker 1 on host" in output
    steady, *attempts = (json.loads((tmp_path / name).read_text()) for name in ("0-0", "1-0", "1-1", "1-2", "1-3"))
    assert steady["executor"] != attempts[0]["executor"]
    assert steady["threads"] == 2
    rates = [attempt["rate"] for attempt in attempts]
    assert rates == sorted(set(rates), reverse=True)


def slow_step(module, optimizer, batch):
    import time

    from torch.nn.functional import cross_entropy

    optimizer.zero_grad()
    cross_entropy(module(*batch.inputs), batch.label).backward()
    optimizer.step()
    time.sleep(0.02)


DRIVER = """if True:
    import sys
    from pyspark.sql import SparkSession
    from models import estimator, frame
    from test_cluster import slow_step

    df = frame(SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false").getOrCreate())
    estimator(step_fn=slow_step, epochs=30, checkpoint_dir=sys.argv[1], checkpoint_seconds=0.5).fit(df)
"""


def test_a_fit_goes_on_after_its_drivers_death(spark, tmp_path, capfd):
    with subprocess.Popen([sys.executable, "-c", DRIVER, tmp_path]) as driver:
        eventually(lambda: len(list(tmp_path.glob("checkpoint-*.safetensors"))) > 1, seconds=200)
        everyone = psutil.Process(driver.pid).children(recursive=True)
        driver.kill()
    eventually(lambda: not any(map(alive, everyone)), seconds=60)

    fitted = estimator(step_fn=slow_step, epochs=30, checkpoint_dir=tmp_path, verbose=True).fit(frame(spark))
    assert "going on from step" in capfd.readouterr().err
    assert [epoch["samples"] for epoch in fitted.summary.history] == [600] * 30
    assert (
        accuracy(fitted.transform(frame(spark)))
        >= accuracy(estimator(epochs=30).fit(frame(spark)).transform(frame(spark))) - 0.01
    )


def test_a_cancelled_fit_leaves_no_process(spark):
    def cancel():
        eventually(lambda: len(sparsewire_children()) == 4, seconds=200)  # three agents and a server
        spark.sparkContext.cancelAllJobs()

    threading.Thread(target=cancel).start()
    with pytest.raises(sw.WorkerError, match="cancel"):
        estimator(step_fn=slow_step, epochs=1000).fit(frame(spark))
    eventually(lambda: not sparsewire_children())
