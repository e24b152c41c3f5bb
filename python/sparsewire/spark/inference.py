"""Runs a module over a DataFrame's rows, in batches, on the executors."""

from __future__ import annotations

import hashlib
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import safetensors.torch
import torch
from pyspark import SparkContext, SparkFiles
from pyspark.sql import Column, DataFrame
from pyspark.sql.pandas.functions import pandas_udf
from pyspark.sql.pandas.types import to_arrow_type

from . import columns, functions, resources
from .batches import Collator, as_columns, main_output, take
from .rows import RowChecker, good_rows

_shipping = threading.Lock()


def output(
    module: torch.nn.Module, df: DataFrame, settings: Mapping[str, Any], shapes: list[list[int]] | None
) -> Column:
    """Returns the column of the module's flattened outputs. Other columns of `df` never leave the JVM."""
    sources, inputs = zip(*columns.resolve_features(df, settings), strict=True)
    types = [to_arrow_type(field.dataType) for field in df.select(*inputs).schema]
    packed = functions.pack({name: settings[name] for name in ("model_fn", "decode_fn")})
    weights = _ship(module, df.sparkSession.sparkContext)
    device_name, batch_size, skip = settings["device"], settings["batch_size"], settings["on_bad_rows"] == "skip"
    known = shapes if shapes is not None and len(shapes) == len(sources) else [None] * len(sources)

    def sparsewire_transform(frames: Iterator[tuple[pd.Series, ...]]) -> Iterator[pd.Series]:
        device, user = resources.claim(device_name), functions.unpack(packed)
        local = functions.build_module(user["model_fn"], 0)
        safetensors.torch.load_model(local, SparkFiles.get(weights))
        local.to(device).eval()
        collate = Collator(local, device, sources, user["decode_fn"])
        checkers = [RowChecker(source, shape) for source, shape in zip(sources, known, strict=True)]
        for frame in frames:
            series = frame if isinstance(frame, tuple) else (frame,)
            arrays = [_to_arrow(s, kind) for s, kind in zip(series, types, strict=True)]
            rows = np.flatnonzero(good_rows(arrays, checkers, skip=skip))
            results = np.full(len(arrays[0]), None, object)
            good = as_columns([array.take(rows) for array in arrays], sources) if len(rows) else []
            for start in range(0, len(rows), batch_size):
                part = np.arange(start, min(len(rows), start + batch_size))
                batch = collate(take(good, part))
                with torch.no_grad():
                    values = main_output(local(*batch.inputs, **batch.named_inputs))
                for row, value in zip(rows[part], values.float().reshape(len(part), -1).cpu().numpy(), strict=True):
                    results[row] = value
            yield pd.Series(results, dtype=object)

    udf = pandas_udf(sparsewire_transform, "array<float>")  # type: ignore[call-overload]
    return udf(*inputs)  # type: ignore[no-any-return]


def _to_arrow(series: pd.Series, kind: pa.DataType) -> pa.Array:
    array = pa.array(series, kind, from_pandas=True)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _ship(module: torch.nn.Module, context: SparkContext) -> str:
    """Sends the weights as a file, which Spark streams once to each executor, and returns its name.

    The file stays until the application ends, since a DataFrame may be computed at any time. It is named after its
    contents, so the same weights are sent once.
    """
    folder = Path(context._temp_dir)
    with _shipping, tempfile.TemporaryDirectory(dir=folder) as scratch:
        draft = Path(scratch, "weights")
        safetensors.torch.save_model(module, str(draft))
        digest = hashlib.sha256()
        with draft.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
        final = folder / f"sparsewire-{digest.hexdigest()[:32]}.safetensors"
        if not final.exists():
            draft.rename(final)
            context.addFile(str(final))
    return final.name
