"""Keeps a task to the cores and the GPU that Spark gave it."""

from __future__ import annotations

import os
import re

from pyspark import TaskContext

_DEVICE_FAULT = re.compile(r"CUDA (driver )?error|CUDA_ERROR_|CU(BLAS|DNN)_STATUS_(EXECUTION|INTERNAL|NOT_INIT)")
_MODEL_FAULT = re.compile(r"device-side assert|CUDA_ERROR_ASSERT|invalid device ordinal|no kernel image")


def claim(device: str | None) -> tuple[int, str]:
    """Returns the task's threads, and the device to compute on."""
    context = TaskContext.get()
    assert context is not None
    gpu = context.resources().get("gpu")
    assigned = gpu.addresses if gpu else []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if assigned and visible is None:  # Spark's addresses are nvidia-smi's, and CUDA would put the fastest GPU first
        os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    return max(1, int(context.cpus())), choose_device(device, assigned, visible)


def choose_device(setting: str | None, assigned: list[str], visible: str | None) -> str:
    """An address is a place among the visible GPUs, as in Spark's own TorchDistributor, or else one of their names."""
    if setting not in (None, "cuda") or not assigned:
        return setting or "cpu"
    address, listed = assigned[0], [name.strip() for name in (visible or "").split(",") if name.strip()]
    if address.isdigit() and (visible is None or int(address) < len(listed)):
        return f"cuda:{int(address)}"
    if address not in listed:
        raise RuntimeError(f"Spark assigned GPU {address}, which CUDA_VISIBLE_DEVICES={visible} does not list")
    return f"cuda:{listed.index(address)}"


def breaks_device(error: Exception) -> bool:
    """Whether CUDA is unusable in this process from now on. A task must then raise, which ends its Python worker."""
    return bool(_DEVICE_FAULT.search(str(error)))


def is_device_fault(error: Exception) -> bool:
    """Whether a GPU or its driver has failed, so that a retry may fare better.

    The frameworks raise these as general errors. An assertion in a kernel is the model's fault, and would recur.
    """
    return breaks_device(error) and not _MODEL_FAULT.search(str(error))
