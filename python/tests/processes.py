"""Looks at the processes that a test started."""

import time

import psutil


def sparsewire_children(pid=None):
    return [p for p in psutil.Process(pid).children(recursive=True) if alive(p) and p.name() == "sparsewire"]


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result
