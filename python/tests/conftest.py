import os
import subprocess
import sys
from pathlib import Path

import pytest

from sparsewire import _binary

# Executors need this interpreter and the tests' own modules, and traffic stays on loopback.
os.environ["PYSPARK_PYTHON"] = sys.executable
os.environ["PYTHONPATH"] = str(Path(__file__).parent)
os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    from pyspark.sql import SparkSession

    session = (
        SparkSession.builder.master("local[2]")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .config("spark.sql.shuffle.partitions", "2")
        .config("spark.sql.warehouse.dir", str(tmp_path_factory.mktemp("warehouse")))
        .getOrCreate()
    )
    yield session
    session.stop()


@pytest.fixture
def standing(monkeypatch):
    """Starts `sparsewire serve` with the given flags, and returns its address."""
    monkeypatch.setenv("SPARSEWIRE_TOKEN", "a secret for the tests")
    servers = []

    def start(*flags):
        command = [_binary.path(), "serve", "--listen", "127.0.0.1:0", *flags]
        servers.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return servers[-1].stdout.readline().split()[-1]

    yield start
    for server in servers:
        server.terminate()
        server.communicate(timeout=30)
        assert server.returncode == 0
