import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest

from sparsewire.core import binary

# Executors need this interpreter and the tests' own modules, and traffic stays on loopback.
os.environ["PYSPARK_PYTHON"] = sys.executable
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
# Spark's short jobs here end before the JVM's second compiler or its concurrent collector pays for itself. Without that
# compiler the JVM keeps only 48 MB of code, which Spark outgrows.
os.environ["SPARK_SUBMIT_OPTS"] = os.environ["SPARK_LAUNCHER_OPTS"] = (
    "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseSerialGC -XX:MetaspaceSize=256m"
)
# Idle threads that spin would take the cores from the other processes.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
os.environ["SPARSEWIRE_HISTORY"] = "off"
os.environ["DO_NOT_TRACK"] = os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


def pytest_addoption(parser):
    parser.addoption("--seeds", default="0:24", help="the first:last seeds of test_differential.py")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Spares the garbage collector the frameworks' own objects, which live as long as the process."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_unconfigure():
    gc.unfreeze()  # or libraries report their objects as leaked


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    from pyspark.sql import SparkSession

    frameworks = ["torch._dynamo" if "torch" in sys.modules else "keras", *{"lightning"} & sys.modules.keys()]
    session = (
        SparkSession.builder.master("local[2]")
        .config("spark.python.daemon.module", "warm_daemon")
        .config("spark.executorEnv.WARM_FRAMEWORKS", " ".join(frameworks))
        # Spark sets this for queries but not for RDDs, and starts a daemon for each environment that differs.
        .config("spark.executorEnv.SPARK_SIMPLIFIED_TRACEBACK", "1")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .config("spark.python.sql.dataFrameDebugging.enabled", "false")
        .config("spark.sql.ui.explainMode", "simple")
        .config("spark.sql.codegen.cache.maxEntries", "2000")
        .config("spark.sql.shuffle.partitions", "2")
        .config("spark.sql.warehouse.dir", str(tmp_path_factory.mktemp("warehouse")))
        .getOrCreate()
    )
    yield session
    session.stop()


class Standing:
    """Starts `sparsewire serve` with the given flags, and returns its address."""

    def __init__(self):
        self.processes = []

    def __call__(self, *flags, listen="127.0.0.1:0", **options):
        command = [binary.path(), "serve", "--listen", listen, *flags]
        self.processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options))
        return self.processes[-1].stdout.readline().split()[-1]


@pytest.fixture
def standing(monkeypatch):
    monkeypatch.setenv("SPARSEWIRE_TOKEN", "a secret for the tests")
    servers = Standing()
    yield servers
    for server in servers.processes:
        running = server.poll() is None
        server.terminate()
        server.communicate(timeout=30)
        assert server.returncode == 0 or not running
