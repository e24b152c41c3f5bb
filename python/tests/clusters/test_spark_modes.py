"""A standalone master, dynamic allocation, Spark Connect and Spark 3.5."""

import os
import subprocess
import sys

import pytest
from processes import eventually


def test_a_standalone_cluster_with_dynamic_allocation(daemon, free_port, bare_python, run_job, tmp_path):
    def spark_class(name, *arguments):
        flags = ["--host", "127.0.0.1", "--webui-port", free_port()]
        environment = os.environ | {"SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"}
        return daemon("spark-class", f"org.apache.spark.deploy.{name}", *flags, *arguments, env=environment)

    def worker(name):
        return spark_class("worker.Worker", "--cores", 1, "--memory", "1g", "--work-dir", tmp_path / name, url)

    url = f"spark://127.0.0.1:{(port := free_port())}"
    settings = {
        "spark.dynamicAllocation.enabled": "true",
        "spark.dynamicAllocation.maxExecutors": 2,
        "spark.executor.cores": 1,
        "spark.ui.enabled": "false",
        "spark.pyspark.python": bare_python,
        "spark.pyspark.driver.python": sys.executable,
    }
    with spark_class("master.Master", "--port", port) as says:
        eventually(lambda: says("ALIVE"), seconds=100)
        with worker("a"), worker("b"):
            result = run_job("spark-submit", "--master", url, *(f"--conf={k}={v}" for k, v in settings.items()))
    assert (result.workers, result.shuffle_bytes) == (2, 0)
    assert [file.stat().st_size for file in tmp_path.glob("[ab]/app-*/*/sparsewire-*.zip")] == [
        result.package_bytes
    ] * 2


def test_spark_connect_with_standing_servers(daemon, free_port, bare_python, standing, run_job):
    settings = {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": (port := free_port()),
        "spark.sql.artifact.copyFromLocalToFs.allowDestLocal": "true",  # this cluster's file system is the local one
        "spark.ui.enabled": "false",
    }
    server = ["spark-submit", "--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    flags = ["--master", "local[2]", *(f"--conf={k}={v}" for k, v in settings.items())]
    with daemon(*server, *flags, env=os.environ | {"PYSPARK_PYTHON": str(bare_python)}) as says:
        eventually(lambda: says("Spark Connect server started"), seconds=100)
        remote = {"SPARK_REMOTE": f"sc://127.0.0.1:{port}"}
        result = run_job(sys.executable, env=remote, servers=[standing(), standing()], sort=True, raw_ids=True)
    assert result.raw_ids == pytest.approx([1199, 1150], abs=50)
    assert result.workers == 2
    assert result.shuffle_bytes > 10_000


def test_spark_3_5(tools, bare_python, run_job):
    (home,) = tools.glob("spark-3.5.*/pyspark")
    flags = ["--master", "local[3]", "--conf=spark.ui.enabled=false", f"--conf=spark.pyspark.python={bare_python}"]
    launcher = ["sparsewire", "submit", "--no-runtime", *flags, f"--conf=spark.pyspark.driver.python={sys.executable}"]
    result = run_job(*launcher, env={"SPARK_HOME": str(home)}, sort=True, shards_on="executors", raw_ids=True)
    assert result.raw_ids == pytest.approx([1199, 1150], abs=50)
    assert result.spark.startswith("3.5.")
    assert result.workers == 2
    assert result.shuffle_bytes > 10_000


UNFIT = """if True:
    import sys, torch, sparsewire as sw
    from pyspark.sql import SparkSession
    from sparsewire.spark.cluster import session, shipping

    spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
    df = spark.createDataFrame([(1.0, 1.0)], "features float, label float")
    stage = sw.TorchEstimator(model_fn=lambda: torch.nn.Linear(1, 1), step_fn=print, optimizer_fn=torch.optim.SGD)
    for attempt in lambda: shipping.prepare(session.session_of(spark), ["keras"]), lambda: stage.fit(df):
        try:
            attempt()
        except sw.SparsewireError as error:
            print(error)
"""


def test_a_missing_package_and_a_wrong_cpu_are_named_before_training(bare_python, tmp_path):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nexec setarch linux32 "{bare_python}" "$@"\n')  # it says that its CPU has 32 bits
    python.chmod(0o700)
    environment = os.environ | {"PYSPARK_PYTHON": str(python)}
    output = subprocess.check_output([sys.executable, "-c", UNFIT], env=environment, text=True, timeout=200)
    assert f"on host {os.uname().nodename} lacks keras: install it there" in output
    assert f"but the binary to be sent is for linux/{os.uname().machine}" in output
