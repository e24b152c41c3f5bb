"""Spark's Python daemon, with the tests' framework imported before it forks. Spark replaces a worker after each error
that a test provokes, and each would otherwise take seconds to import that."""

import gc
import importlib
import os

from pyspark.daemon import manager

if __name__ == "__main__":
    gc.disable()
    for name in "pandas", "pyspark.ml", *os.environ["WARM_FRAMEWORKS"].split():
        importlib.import_module(name)
    if os.environ.get("SECOND_DEVICE"):
        importlib.import_module("second_device").install()
    gc.freeze()  # the daemon collects after every task
    gc.enable()
    manager()
