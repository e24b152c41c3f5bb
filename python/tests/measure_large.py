"""Measures what a large model costs beside its training: the memory of each process, and the loop's stalls.

    python python/tests/measure_large.py --weights 400e6 --workers 2

The model is NumPy's. A step moves a sixth of its matrices, and takes no memory of its own.
"""

import argparse
import multiprocessing
import threading
import time

import numpy as np
import psutil

import sparsewire as sw

SHAPE = 1024, 4096


def build(weights):
    return {f"w{i}": np.full(SHAPE, 0.5, np.float32) for i in range(round(weights / np.prod(SHAPE)))}


def peak(pid):
    """The most that a process has had resident, in bytes."""
    with open(f"/proc/{pid}/status") as status:  # noqa: PTH123
        return 1024 * next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))


def watch(process, peaks):
    """Notes the peak of each of a process's Go descendants, by its command."""
    while True:
        for child in process.children(recursive=True):
            try:
                if child.name() == "sparsewire" and (child.ppid() == process.pid or "server" in child.cmdline()[1]):
                    peaks[child.cmdline()[1], child.pid] = peak(child.pid)
            except (psutil.Error, OSError, IndexError, StopIteration):
                continue
        time.sleep(0.1)


def work(ticket, rank, options, results):
    model, peaks = build(options.weights), {}
    arrays, noise = list(model.values()), np.random.default_rng(rank).standard_normal(SHAPE, np.float32) / 1000
    spare, copies = noise.copy(), []
    for _ in range(3):
        began = time.perf_counter()
        for array in arrays:
            np.copyto(spare, array)
        copies.append(time.perf_counter() - began)
    own, stalls = peak("self"), []
    threading.Thread(target=watch, args=(psutil.Process(), peaks), daemon=True).start()
    began = time.perf_counter()
    with sw.Worker(ticket, model, rank, wait_for=options.workers, wait_seconds=120) as worker:
        joined = time.perf_counter()
        for step in range(options.steps):
            for array in arrays[step % 6 :: 6]:
                array += noise
            time.sleep(options.pause)
            before = time.perf_counter()
            worker.step(1.0)
            stalls.append(time.perf_counter() - before)
        with worker.center():
            trained = max(peaks.values())
        ended = time.perf_counter()
    extra = peak("self") - own  # its agent counts the window too
    seconds = joined - began, time.perf_counter() - ended
    results.put((extra, trained, max(peaks.values()), min(copies), stalls, seconds))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--weights", type=float, default=40e6)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--pause", type=float, default=0.05, help="seconds that each step also sleeps, as for a GPU")
    parser.add_argument("--period", type=int, help="one that is too short for the cores makes the loop wait")
    parser.add_argument("--sample", type=float, default=1, help="seconds between readings of the traffic")
    options, peaks, spawn = parser.parse_args(), {}, multiprocessing.get_context("spawn")
    before, moved = peak("self"), []
    model = build(options.weights)
    size = sum(array.nbytes for array in model.values())
    threading.Thread(target=watch, args=(psutil.Process(), peaks), daemon=True).start()
    with sw.Job(model, options.workers, period=options.period) as job:
        results = spawn.Queue()
        workers = [spawn.Process(target=work, args=(job.ticket, i, options, results)) for i in range(options.workers)]
        for worker in workers:
            worker.start()
        while results.empty():
            time.sleep(options.sample)
            moved.append(job.summary.bytes_up)
        found = [results.get(timeout=1800) for _ in workers]
        job.pull(model)
        time.sleep(0.3)
        print(f"{size / 4e6:.0f}M weights, {job.summary.exchanges} exchanges. Memory is the peak, in models.")
    of = {kind: sum(n for (name, _), n in peaks.items() if kind in name) / size for kind in ("agent", "server")}
    print(f"driver {(peak('self') - before) / size:.2f}, its agent {of['agent']:.2f}; servers {of['server']:.2f}")
    middle = np.diff(moved)[len(moved) // 4 : 3 * len(moved) // 4]
    print(f"in mid-run, the busiest sample has {middle.max() / middle.mean():.1f} times the mean upload")
    for extra, trained, agent, copy, stalls, (join, leave) in found:
        print(
            f"worker beyond its training {extra / size:.2f}, its agent {trained / size:.2f} and {agent / size:.2f}"
            f" as it leaves; join {join:.1f} s, leave {leave:.1f} s; stalls in copies of {copy * 1000:.0f} ms:"
            f" longest {max(stalls) / copy:.2f}, 95th percentile {np.percentile(stalls, 95) / copy:.2f}"
        )


if __name__ == "__main__":
    main()
