"""A worker's rows, as Arrow on local disk."""

from __future__ import annotations

import contextlib
import os
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from ...core.errors import SparsewireError

CHUNK_BYTES = 1 << 20
#: The rows that are in memory and mixed at a time. A partition up to this size is shuffled whole.
WINDOW_BYTES = 128 << 20


class RowCache:
    """Append record batches, seal, then read windows any number of times.

    The file has no name, so it vanishes with the process. It is read, not mapped, because cluster managers count
    mapped pages against a container's memory.

    Rows may come sorted. So each windowful is shuffled before it is cut into chunks, and a window that is read takes
    its chunks evenly from all that were written. Every window is then a fair sample of the partition.
    """

    def __init__(self) -> None:
        local = [d for d in os.environ.get("SPARK_LOCAL_DIRS", "").split(",") if d and Path(d).is_dir()]
        self._folder = local[os.getpid() % len(local)] if local else tempfile.gettempdir()
        with self._naming_the_folder():
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        self._writer: pa.RecordBatchFileWriter | None = None
        self._sizes: list[int] = []
        self._runs: list[int] = []  # the chunks of each windowful that was written
        self._waiting: list[pa.RecordBatch] = []
        self._waiting_bytes = self.rows = 0

    def close(self) -> None:
        with contextlib.suppress(OSError):  # what is left to write is of no more use
            self._file.close()

    @contextlib.contextmanager
    def _naming_the_folder(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SparsewireError(
                f"a worker cannot cache its rows in {self._folder} on host {socket.gethostname()} ({error}): "
                "free some space there, point spark.local.dir to a larger disk, or use more workers"
            ) from None

    def append(self, batch: pa.RecordBatch) -> None:
        if batch.num_rows:
            self._waiting.append(batch)
            self._waiting_bytes, self.rows = self._waiting_bytes + batch.nbytes, self.rows + batch.num_rows
            if self._waiting_bytes > WINDOW_BYTES:
                self._write(shuffled=True)

    def _write(self, *, shuffled: bool) -> None:
        table, before = pa.Table.from_batches(self._waiting), len(self._sizes)
        step = max(1, table.num_rows * CHUNK_BYTES // max(1, self._waiting_bytes))
        self._waiting, self._waiting_bytes = [], 0
        if shuffled:
            table = table.combine_chunks()
            table = table.take(np.random.default_rng(before).permutation(table.num_rows))
        with self._naming_the_folder():
            self._writer = self._writer or pa.ipc.new_file(self._file, table.schema)
            for chunk in table.to_batches(step):
                self._writer.write_batch(chunk)
                self._sizes.append(chunk.nbytes)
        self._runs.append(len(self._sizes) - before)

    def seal(self) -> None:
        if self._waiting:
            self._write(shuffled=bool(self._runs))
        if self._writer is not None:
            with self._naming_the_folder():
                self._writer.close()
                self._file.flush()

    def windows(self, rng: np.random.Generator) -> Iterator[pa.Table]:
        """Yields every row once, in tables made of chunks drawn from all over the file."""
        if not self.rows:
            return
        reader = pa.ipc.open_file(self._file)
        if len(self._runs) == 1:
            order = rng.permutation(len(self._sizes))
        else:
            order = np.concatenate([(rng.permutation(run) + rng.random()) / run for run in self._runs]).argsort()
        count = min(len(order), -(-sum(self._sizes) // WINDOW_BYTES))
        for chunks in np.array_split(order, max(1, count)):
            yield pa.Table.from_batches([reader.get_batch(int(i)) for i in chunks])
