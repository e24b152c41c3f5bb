"""Jobs on real HDFS and YARN daemons."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from processes import eventually

import sparsewire as sw

NODES = ["127.0.0.2", "127.0.0.3"]


@pytest.fixture(scope="module")
def hadoop(daemon, tools, spark_home, tmp_path_factory, request):
    root = tmp_path_factory.mktemp("hadoop")
    classpath = f"{tools}/hadoop/*:{spark_home}/jars/*"
    java = ["java", "--add-opens=java.base/java.lang=ALL-UNNAMED", "-cp", classpath]
    with daemon(*java, request.path.with_name("MiniCluster.java"), root, *NODES) as says:
        eventually(lambda: says("\nready\n"), seconds=200)
        site = (root / "conf/core-site.xml").read_text()
        manager = re.search(r"webapp.address</name><value>(.*?)<", site)[1]
        yield SimpleNamespace(env={"HADOOP_CONF_DIR": str(root / "conf")}, manager=f"http://{manager}", root=root)


@pytest.fixture
def yarn(spark_home, bare_python, tmp_path):
    """The flags of a job whose containers have no Sparsewire."""
    settings = {
        "spark.yarn.jars": f"local:{spark_home}/jars/*",
        "spark.pyspark.python": bare_python,
        "spark.ui.enabled": "false",
        "spark.yarn.appMasterEnv.RESULT": tmp_path / "result.json",
    }
    for variable in "SPARK_LOCAL_IP", "JAVA_TOOL_OPTIONS":
        settings[f"spark.yarn.appMasterEnv.{variable}"] = settings[f"spark.executorEnv.{variable}"] = os.environ[
            variable
        ]
    return ["--master", "yarn", "--num-executors", 2, *(f"--conf={key}={value}" for key, value in settings.items())]


def exported(hadoop, location, tmp_path):
    command = ["sparsewire", "export", location, tmp_path / "exported"]
    subprocess.run(command, env=os.environ | hadoop.env, check=True, timeout=60)
    return safetensors.numpy.load_file(tmp_path / "exported")


def test_client_mode_with_plain_spark_submit(hadoop, yarn, run_job, tmp_path):
    flags = [
        *yarn,
        "--conf",
        f"spark.pyspark.driver.python={sys.executable}",
        "--conf=spark.executor.memoryOverhead=2g",
    ]
    checkpoints = "hdfs:///client/checkpoints"
    result = run_job("spark-submit", *flags, folder="hdfs:///client", env=hadoop.env, checkpoint_dir=checkpoints)
    assert (result.workers, result.shuffle_bytes) == (2, 0)
    assert exported(hadoop, checkpoints, tmp_path)["0.weight"].shape == (32, 4)


def test_cluster_mode_with_sparsewire_submit(hadoop, yarn, run_job, tmp_path):
    launcher, checkpoints = ["sparsewire", "submit", *yarn, "--deploy-mode", "cluster"], "hdfs:///cluster/checkpoints"
    result = run_job(*launcher, folder="hdfs:///cluster", env=hadoop.env, checkpoint_dir=checkpoints)
    assert result.driver.startswith(str(hadoop.root))
    assert ".zip/" in result.driver
    assert exported(hadoop, checkpoints, tmp_path)["0.weight"].shape == (32, 4)


def test_a_job_goes_on_from_checkpoints_in_hdfs(hadoop, monkeypatch):
    monkeypatch.setenv("HADOOP_CONF_DIR", hadoop.env["HADOOP_CONF_DIR"])
    for runs in 1, 2, 3, 4:
        model = {"w": np.zeros(100_000, np.float32)}
        with sw.Job(model, checkpoint_dir="hdfs:///a folder/run") as job, sw.Worker(job.ticket, model):
            model["w"] += 1
        assert model["w"] == pytest.approx(runs, abs=0.01)

    monkeypatch.setenv("HADOOP_USER_NAME", "stranger")
    with pytest.raises(ValueError, match=r"checkpoint_dir: .*permission denied"):
        sw.Job(model, checkpoint_dir="hdfs:///a folder/run")
