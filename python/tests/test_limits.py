"""A model at the limit of tensors, with long names, on its whole way from a job to an exported file."""

import subprocess

import numpy as np
import safetensors.numpy

import sparsewire as sw
from sparsewire.core import binary


def zeros():
    return {f"{'encoder.' * 40}{i}": np.zeros(2, np.float32) for i in range(20_000)}


def test_many_tensors_with_long_names_are_trained_resumed_and_exported(tmp_path):
    for _ in range(2):
        with (
            sw.Job(zeros(), shards=2, checkpoint_dir=tmp_path) as job,
            sw.Worker(job.ticket, local := zeros()) as worker,
        ):
            for i, values in enumerate(local.values()):
                values += i
            worker.step(1.0)
    assert job.summary.steps == 2
    subprocess.run([binary.path(), "export", tmp_path, tmp_path / "model"], check=True, timeout=100)
    exported = safetensors.numpy.load_file(tmp_path / "model")
    assert [exported[name].tolist() for name in zeros()] == [[2 * i] * 2 for i in range(20_000)]
