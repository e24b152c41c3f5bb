"""The Python part of `sparsewire bench kernels`: NumPy's and PyTorch's times, and a real agent's memory."""

from __future__ import annotations

import json
import re
import statistics
import sys
import timeit
from pathlib import Path

import numpy as np

from ..core.job import Job
from ..core.worker import Worker

_EXCHANGES = 24
_BATCH_WEIGHTS = 1 << 15  # few enough to stay in the cache


def main(rule: str, shape: tuple[int, int], density: float) -> None:
    change = np.random.default_rng(0).standard_normal(shape, np.float32)
    # NumPy is handed the magnitudes and only selects: it does not subtract, quantise or encode.
    magnitudes, kth = np.abs(change).ravel(), int(change.size * (1 - density))
    seconds = statistics.median(timeit.repeat(lambda: np.argpartition(magnitudes, kth), number=1, repeat=3))

    model = {"w": np.zeros_like(change)}
    with Job(model, 2, rule=rule) as job, Worker(job.ticket, model) as worker:
        for _ in range(_EXCHANGES):
            model["w"] += change
            worker.end_epoch()
        status = Path(f"/proc/{worker._agent._process.pid}/status").read_text()
    peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])
    print(json.dumps({"argpartition": seconds, "agent_bytes": peak}))


def time_whitening(rows: int, cols: int, repeats: int) -> float:
    """Returns PyTorch's seconds a tile for the three rounds, alone or in a batch, whichever is less.

    It is handed tiles of norm 1 and buffers for every result, and does not scale the tiles back.
    """
    import torch  # the other measurements work without it

    torch.set_num_threads(1)
    torch.manual_seed(0)

    def seconds(*batch: int) -> float:
        multiply, multiply_add = (torch.bmm, torch.baddbmm) if batch else (torch.mm, torch.addmm)
        tiles = torch.randn(*batch, min(rows, cols), max(rows, cols))
        tiles /= tiles.norm(dim=(-2, -1), keepdim=True)
        a, polynomial = tiles @ tiles.mT, tiles @ tiles.mT
        first, second = torch.empty_like(tiles), torch.empty_like(tiles)
        rounds = [(tiles, tiles.mT, first), (first, first.mT, second), (second, second.mT, first)]

        def whiten() -> None:
            for x, transposed, result in rounds:
                multiply(x, transposed, out=a)
                multiply_add(a, a, a, beta=-4.7750, alpha=2.0315, out=polynomial)
                multiply_add(x, polynomial, x, beta=3.4445, out=result)

        with torch.inference_mode():
            return statistics.median(timeit.repeat(whiten, number=1, repeat=repeats))

    # A batch shares the cost of each call among small tiles.
    count = max(1, _BATCH_WEIGHTS // (rows * cols))
    return min(seconds(), seconds(count) / count)


if sys.argv[1] == "whitening":
    shapes = [shape.split("x") for shape in sys.argv[3:]]
    print(json.dumps([time_whitening(int(rows), int(cols), int(sys.argv[2])) for rows, cols in shapes]))
else:
    main(sys.argv[1], (int(sys.argv[2]), int(sys.argv[3])), float(sys.argv[4]))
