"""Which of Spark's failures a fit outlives, in each kind of session."""

import json
import os
import sys
from pathlib import Path

import pytest
from processes import eventually

SCRIPT = Path(__file__).with_name("failures.py")
FLAGS = [
    "--master=local-cluster[1,1,1024]",
    "--conf=spark.task.maxFailures=2",
    "--conf=spark.ui.enabled=false",
    f"--conf=spark.pyspark.python={sys.executable}",
]
NEVER = {"nobody advances": 0, "the other advances": 0, "it advances": 0}


def expected(lost):
    return {
        "a fault of the data": NEVER,
        "an exception": NEVER,
        "a transient fault": {"nobody advances": 2, "the other advances": 2, "it advances": "always"},
        "a crashed Python": lost,
        "a lost executor": lost,
        "cancelled after a loss": NEVER,
    }


def outcome(daemon, folder, *launcher, env):
    with daemon(*launcher, SCRIPT, folder, env=env) as says:
        assert says.process.wait(250) == 0, says.log.read_text()[-5000:]
    return json.loads((folder / "result.json").read_text())


def environment(home):
    scala = next(home.glob("jars/spark-core_*")).name.removeprefix("spark-core_")[:4]
    return os.environ | {"SPARK_HOME": str(home), "SPARK_SCALA_VERSION": scala}


@pytest.mark.parametrize("version", ["3.5", "4"])
def test_a_classic_session_counts_each_ranks_attempts(version, daemon, tools, spark_home, tmp_path):
    home = next(tools.glob("spark-3.5.*/pyspark")) if version == "3.5" else spark_home
    result = outcome(daemon, tmp_path, home / "bin/spark-submit", *FLAGS, env=environment(home))
    assert result == expected({"nobody advances": 1, "the other advances": 1, "it advances": "always"})


def test_spark_connect_does_not_say_which_task_was_lost(daemon, free_port, spark_home, tmp_path):
    server = ["spark-submit", "--class", "org.apache.spark.sql.connect.service.SparkConnectServer", *FLAGS]
    port = free_port()
    address = ["--conf=spark.connect.grpc.binding.address=127.0.0.1", f"--conf=spark.connect.grpc.binding.port={port}"]
    with daemon(*server, *address, env=environment(spark_home)) as says:
        eventually(lambda: says("Spark Connect server started"), seconds=100)
        result = outcome(daemon, tmp_path, sys.executable, env=os.environ | {"SPARK_REMOTE": f"sc://127.0.0.1:{port}"})
    assert result == expected({"nobody advances": 2, "the other advances": "always", "it advances": "always"})
