"""Reads the benchmark's images, texts and arrays, as rows to train on and rows to hold out."""

from __future__ import annotations

import gzip
import zipfile
from pathlib import Path

import numpy as np
import torch

#: Inputs, and their labels.
Split = tuple[torch.Tensor, torch.Tensor]

_FASHION_MNIST = "/usr/share/datasets/fashion-mnist"
_HELD_OUT_WINDOWS = 1500
_SHIFT = 2  # pixels


class WorkloadError(Exception):
    """A mistake of the user's, which needs no traceback."""


def images(path: str) -> tuple[Split, Split]:
    folder = Path(path or _FASHION_MNIST)

    def split(name: str) -> Split:
        images, labels = _idx(folder, f"{name}-images-idx3-ubyte", 16), _idx(folder, f"{name}-labels-idx1-ubyte", 8)
        if len(images) != 28 * 28 * len(labels):
            raise WorkloadError(f"{folder} must have one 28 by 28 image for each of its {len(labels)} {name} labels")
        return images.view(-1, 1, 28, 28), labels.long()

    return split("train"), split("t10k")


def shifted_and_mirrored(images: torch.Tensor) -> torch.Tensor:
    """Shifts each image by up to 2 pixels along each axis, and mirrors half of them."""
    n, side = len(images), images.shape[-1]
    windows = torch.nn.functional.pad(images, [_SHIFT] * 4).unfold(2, side, 1).unfold(3, side, 1)
    down, right = torch.randint(2 * _SHIFT + 1, (2, n))
    shifted = windows[torch.arange(n), :, down, right]
    return torch.where(torch.rand(n, 1, 1, 1) < 0.5, shifted.flip(-1), shifted)


def _idx(folder: Path, name: str, header: int) -> torch.Tensor:
    for path in folder / name, folder / f"{name}.gz":
        if path.exists():
            data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            return torch.from_numpy(np.frombuffer(data, np.uint8, offset=header).copy())
    raise WorkloadError(f"{folder} has no {name}[.gz]: install dataset-fashion-mnist, or name its folder with --data")


def text(path: str, context: int) -> tuple[Split, Split, int]:
    """Returns windows with each next byte as their labels, and the alphabet's size. The last tenth is held out."""
    if not Path(path).is_file() or Path(path).stat().st_size < 10_000:
        raise WorkloadError(f"this workload needs --data with a text file of at least 10 kB, got {path!r}")
    raw = Path(path).read_bytes()
    alphabet = bytes(byte for byte in range(256) if byte in raw)
    codes = bytearray(raw.translate(bytes.maketrans(alphabet, bytes(range(len(alphabet))))))
    whole, cut = torch.frombuffer(codes, dtype=torch.uint8), len(codes) * 9 // 10  # every worker holds all of it
    train = whole[:cut].unfold(0, context + 1, 1)
    test = whole[cut:].unfold(0, context + 1, context + 1)[:_HELD_OUT_WINDOWS]
    return (train[:, :-1], train[:, 1:]), (test[:, :-1], test[:, 1:]), len(alphabet)


def arrays(path: Path) -> tuple[Split, Split]:
    """Holds out a tenth of the rows, at random."""
    try:
        with np.load(path) as file:
            x, y = (torch.from_numpy(file[name]) for name in ("features", "label"))
        if not 10 <= len(x) == len(y):
            raise ValueError(f"it has {len(x)} and {len(y)} rows")
    except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise WorkloadError(f'{path} must hold 10 or more rows of "features" and of "label": {error}') from None
    test, train = torch.randperm(len(x), generator=torch.Generator().manual_seed(0)).tensor_split([len(x) // 10])
    return (x[train], y[train]), (x[test], y[test])
