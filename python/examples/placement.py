"""Goes from run records to a plan on one Linux machine, whose first two CPUs stand for two hosts.

    python python/examples/placement.py

A "busy" job computes all the time. A "waiting" one mostly waits, as if for its data. They run alone and in pairs,
which leaves run records. Then one of each runs, and a second busy job is placed: both hosts look equally loaded.
"""

from __future__ import annotations

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import sparsewire as sw

SECONDS = 3
SHAPES = {"busy": (500, 200), "waiting": (20, 10)}


def train(kind: str, cpu: int) -> float:
    """Fits a linear map for some seconds, and returns its samples a second."""
    os.sched_setaffinity(0, {cpu})
    os.environ["SPARSEWIRE_HOST"], sys.argv[0] = f"cpu{cpu}", kind  # the record's names for its host and for it
    rng = np.random.default_rng(0)
    truth, model = rng.normal(size=SHAPES[kind]), {"w": np.zeros(SHAPES[kind])}
    with sw.Job(model, batch_size=64) as job, sw.Worker(job.ticket, model) as worker:
        start = time.monotonic()
        while time.monotonic() < start + SECONDS:
            x = rng.normal(size=(64, len(truth)))
            error = x @ model["w"] - x @ truth
            model["w"] -= 1e-3 * x.T @ error
            time.sleep(0.005 if kind == "waiting" else 0)
            worker.step(np.mean(error**2))
        return worker.samples / SECONDS


def together(*jobs: tuple[str, int]) -> list[float]:
    with ProcessPoolExecutor(len(jobs), multiprocessing.get_context("spawn")) as pool:
        return list(pool.map(train, *zip(*jobs, strict=True)))


def main() -> None:
    first, second, *_ = sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as scratch:
        hosts, jobs = Path(scratch, "hosts.json"), Path(scratch, "jobs.json")
        os.environ |= {"SPARSEWIRE_HISTORY": f"{scratch}/runs", "OPENBLAS_NUM_THREADS": "1"}
        for a, b in (first, second), (second, first):
            together(("busy", a), ("waiting", b))
            together(("busy", a), ("busy", a), ("waiting", b), ("waiting", b))
            together(("busy", a), ("waiting", a), ("busy", b))

        hosts.write_text(json.dumps([{"name": f"cpu{cpu}", "slots": 4} for cpu in (first, second)]))
        running = [("busy", first), ("waiting", second)]
        listed = [{"name": kind, "servers": 1, "hosts": [f"cpu{cpu}"] * 2} for kind, cpu in running]
        jobs.write_text(json.dumps([*listed, {"name": "new", "model": "busy", "workers": 1, "servers": 1}]))
        place = [str(Path(sys.executable).with_name("sparsewire")), "place"]
        subprocess.run([*place, "history", "--hosts", hosts], check=True, timeout=60)
        subprocess.run([*place, "plan", "--hosts", hosts, "--jobs", jobs, "--manager", "yarn"], check=True, timeout=60)
        for cpu in first, second:
            print(f"measured with the new job on cpu{cpu}: {together(*running, ('busy', cpu))[-1]:.0f} samples/s")


if __name__ == "__main__":
    main()
