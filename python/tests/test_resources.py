"""What Spark gives to tasks: shares of cores, GPUs from a discovery script, and a binary for the executors."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sparsewire.core import binary

pytestmark = pytest.mark.long

# The GPUs do not exist, so the model stays on the CPU and each step notes what it would have taken.
SCRIPT = """if True:
    import json, os, sys, psutil
    from pathlib import Path
    from pyspark import TaskContext
    from pyspark.sql import SparkSession
    from models import estimator, frame
    from sparsewire.spark.cluster import resources, session

    notes = Path(sys.argv[1])

    def step(module, optimizer, batch):
        (agent,) = psutil.Process().children()
        with open(agent.exe(), "rb") as program:
            program.seek(-6, os.SEEK_END)
            note = [resources.claim(None)[1], os.environ["CUDA_DEVICE_ORDER"], program.read() == b"marked"]
        (notes / f"note-{TaskContext.get().partitionId()}").write_text(json.dumps(note))

    spark = SparkSession.builder.getOrCreate()
    estimator(step_fn=step, device="cpu", epochs=1).fit(frame(spark))
    print("slots", (own := session.session_of(spark)).slots(), own.most_slots())
    spark.stop()
"""


def submit(launcher, script, folder, gpus, settings):
    """Runs a script on one executor that has so many GPUs, and returns what it prints."""
    (folder / "job.py").write_text(script)
    found = json.dumps({"name": "gpu", "addresses": ["2", "5"][:gpus]})
    (discover := folder / "discover").write_text(f"#!/bin/sh\necho '{found}'\n")
    discover.chmod(0o700)
    settings = settings | {
        "worker.resource.gpu.amount": gpus,
        "worker.resource.gpu.discoveryScript": discover,
        "executor.resource.gpu.amount": gpus,
        "executor.instances": 1,
        "ui.enabled": "false",
        "log.level": "WARN",
    }
    master = f"local-cluster[1,{settings['executor.cores']},1024]"
    command = [*launcher, "--master", master, *(f"--conf=spark.{k}={v}" for k, v in settings.items())]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "XDG_CACHE_HOME": str(folder)}
    environment.pop("CUDA_VISIBLE_DEVICES", None)
    return subprocess.check_output([*command, "job.py", folder], cwd=folder, env=environment, timeout=200)


@pytest.mark.parametrize(
    ("launcher", "gpus", "share", "devices"),
    [
        (["sparsewire", "submit"], 2, "1", ["cuda:2", "cuda:5"]),
        (["spark-submit"], 1, "0.4", ["cuda:2", "cuda:2"]),
    ],
)
def test_slots_follow_the_gpus_and_executors_run_the_binary_that_is_set(launcher, gpus, share, devices, tmp_path):
    with Path(marked := shutil.copy(binary.path(), tmp_path / "marked")).open("ab") as file:
        file.write(b"marked")
    settings = {"task.resource.gpu.amount": share, "executor.cores": 2, "task.cpus": 0.5, "sparsewire.binary": marked}
    output = submit(launcher, SCRIPT, tmp_path, gpus, settings)
    assert b"slots 2 2\n" in output
    notes = sorted(json.loads(note.read_text()) for note in tmp_path.glob("note-*"))
    assert notes == [[device, "PCI_BUS_ID", True] for device in devices]


PROFILED = """if True:
    import json, sys
    from pathlib import Path
    from pyspark import TaskContext
    from pyspark.sql import SparkSession
    from models import estimator, frame

    def held(_=None):
        context = TaskContext.get()
        return json.dumps([context.cpus(), context.resources()["gpu"].addresses if context.resources() else []])

    def step(module, optimizer, batch, notes=Path(sys.argv[1])):
        if TaskContext.get():
            (notes / f"note-{TaskContext.get().partitionId()}").write_text(held())

    spark = SparkSession.builder.getOrCreate()
    estimator(step_fn=step, epochs=1).fit(frame(spark))
    print("before and after", set(spark.sparkContext.parallelize(range(4), 4).map(held).collect()))
    spark.stop()
"""


def test_workers_ask_for_a_gpu_and_its_share_of_the_cores_and_other_tasks_do_not(tmp_path):
    settings = {"executor.cores": 4, "python.daemon.module": "warm_daemon"}
    settings |= {"executorEnv.WARM_FRAMEWORKS": "torch._dynamo", "executorEnv.SECOND_DEVICE": "1"}
    output = submit(["spark-submit"], PROFILED, tmp_path, 2, settings)
    assert b"before and after {'[1, []]'}" in output
    assert sorted(json.loads(note.read_text()) for note in tmp_path.glob("note-*")) == [[2, ["2"]], [2, ["5"]]]
