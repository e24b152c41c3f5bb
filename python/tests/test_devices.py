"""Tasks on a device that is not the CPU. `make test-device` runs these, and the estimator's, on a simulated one."""

import os

import psutil
import pytest
import torch
import towers
from models import accuracy, estimator, frame, table
from pyspark import TaskContext
from torch import nn

import sparsewire as sw

DEVICE = "sim" if os.environ.get("SECOND_DEVICE") else "cpu"


class CachedMask(nn.Module):
    """Makes a tensor on its first input's device, and keeps it."""

    def __init__(self):
        super().__init__()
        self.table, self.head, self.mask = nn.Embedding(5, 8), nn.Linear(24, 2), None

    def forward(self, ids):
        assert ids.device.type == (DEVICE if TaskContext.get() else "cpu")
        if self.mask is None:
            self.mask = torch.ones(3, 3, device=ids.device).tril()
        return self.head((self.mask @ self.table(ids)).flatten(1))


def test_a_tensor_that_is_cached_on_first_use_follows_the_module_from_device_to_device(spark):
    ids = [[i % 5, i % 3, i % 4] for i in range(240)]
    df = table(spark, features=ids, label=[int(row[0] > 2) for row in ids])
    fitted = estimator(model_fn=CachedMask, validation=0.2).fit(df)
    assert fitted.module(torch.tensor(ids[3:5])).argmax(1).tolist() == [1, 1]
    assert accuracy(fitted.transform(df)) == 1


def test_the_rows_of_raw_ids_reach_the_device_and_their_gradients_come_back(spark):
    fitted = towers.estimator(validation=0.1).fit(rows := towers.clicks(spark))
    assert accuracy(fitted.transform(rows)) > 0.97


def test_a_python_worker_whose_kernel_has_asserted_is_not_used_again(spark, tmp_path):
    def step(module, optimizer, batch):
        if TaskContext.get():
            (tmp_path / str(os.getpid())).touch()
            raise RuntimeError("CUDA error: device-side assert triggered")

    with pytest.raises(sw.WorkerError, match=r"^RuntimeError: CUDA error: device-side assert"):
        estimator(step_fn=step, num_workers=1).fit(frame(spark))
    (broken,) = (int(file.name) for file in tmp_path.iterdir())
    if psutil.pid_exists(broken):
        psutil.Process(broken).wait(30)
