"""Keeps a task to the cores and the GPU that Spark gave it."""

from __future__ import annotations

import os

import torch
from pyspark import TaskContext


def claim(device: str | None) -> torch.device:
    """Sets PyTorch's threads, and returns the device to compute on."""
    context = TaskContext.get()
    assert context is not None
    torch.set_num_threads(max(1, int(context.cpus())))
    gpu = context.resources().get("gpu")
    chosen = choose_device(device, gpu.addresses if gpu else [], os.environ.get("CUDA_VISIBLE_DEVICES"))
    if chosen.type == "cuda":
        if not torch.cuda.is_available():
            raise RuntimeError(f'the task is to run on {chosen}, but PyTorch finds no GPU here; device="cpu" avoids it')
        torch.cuda.set_device(chosen.index or 0)
    return chosen


def choose_device(setting: str | None, assigned: list[str], visible: str | None) -> torch.device:
    """Spark names GPUs as the host does. CUDA numbers only the visible ones, from 0."""
    if setting not in (None, "cuda") or not assigned:
        return torch.device(setting or "cpu")
    listed = [name.strip() for name in (visible or "").split(",")]
    if assigned[0] in listed:
        return torch.device("cuda", listed.index(assigned[0]))
    if not assigned[0].isdigit():
        raise RuntimeError(f"Spark assigned GPU {assigned[0]}, which CUDA_VISIBLE_DEVICES={visible} does not list")
    return torch.device("cuda", int(assigned[0]))
