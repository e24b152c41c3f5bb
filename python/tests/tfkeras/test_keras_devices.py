"""A reused Python worker takes each task's own device. Two logical CPUs stand in for GPUs."""

import subprocess
import sys

SCRIPT = """if True:
    import keras, numpy as np, tensorflow as tf
    from sparsewire.frameworks.settings import Settings
    from sparsewire.frameworks.signature import Signature, Source
    from sparsewire.frameworks.keras import devices, framework

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    devices.claim = lambda threads, name: name.replace("cuda", "/CPU")
    settings = Settings(model_fn=lambda: keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]))
    for device in "cuda:1", "cuda:0", "cuda:1":
        local = framework.Keras(settings, Signature([Source("x", "feature")]), 1, device)
        (output,) = local._predict(local._collate.inputs([np.ones((2, 1))]))
        print(local.model.weights[0].value.device[-1], output.device[-1])
"""


def test_each_task_builds_and_runs_its_model_on_its_own_device():
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True, timeout=200)
    assert output.split() == list("110011")
