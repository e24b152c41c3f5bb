"""The estimator: trains a PyTorch module on a DataFrame."""

from __future__ import annotations

import dataclasses
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from pyspark.ml import Estimator
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from .._errors import DataError
from .._job import Job
from . import columns, driver, functions, partitions
from .batches import Batch
from .model import TorchModel
from .params import FUNCTIONS, JOB_SETTINGS, TrainingParams
from .persistence import Persistent
from .training import Plan


class TorchEstimator(Estimator[TorchModel], TrainingParams, Persistent):
    """Trains the module that `model_fn` builds, with one Spark task for each worker.

    ::

        estimator = TorchEstimator(model_fn=make_model, loss_fn=F.cross_entropy,
                                   optimizer_fn=lambda params: torch.optim.SGD(params, 0.02), epochs=5)
        fitted = estimator.fit(df)

    `explainParams()` and docs/python.md describe the settings. `fit` raises ValueError for a bad one, DataError for
    a bad column or row, and WorkerError with a worker's own exception. Spark retries a task that was killed, and it
    goes on from its last exchange.
    """

    def __init__(
        self,
        *,
        model_fn: Callable[[], torch.nn.Module] | None = None,
        loss_fn: Callable[..., torch.Tensor] | None = None,
        optimizer_fn: Callable[[Iterable[torch.nn.Parameter]], torch.optim.Optimizer] | None = None,
        step_fn: Callable[[torch.nn.Module, torch.optim.Optimizer, Batch], Any] | None = None,
        decode_fn: Callable[..., Any] | None = None,
        lr_schedule: str | Callable[[float], float] | None = None,
        features_col: str | Sequence[str] = "features",
        label_col: str | None = "label",
        weight_col: str | None = None,
        output_col: str | None = "output",
        prediction_col: str | None = "prediction",
        probability_col: str | None = None,
        validation: float | str | None = None,
        patience: int | None = None,
        batch_size: int = 32,
        epochs: int = 1,
        num_workers: int | None = None,
        seed: int = 0,
        on_bad_rows: str = "error",
        device: str | None = None,
        verbose: bool = True,
        rule: str | None = None,
        period: int | None = None,
        density: float | None = None,
        staleness: int | None = None,
        shards: int | None = None,
        servers: Sequence[str] | None = None,
        timeout: float | None = None,
        lease: float | None = None,
        checkpoint_dir: str | os.PathLike[str] | None = None,
        checkpoint_seconds: float | None = None,
        host: str | None = None,
        port: int | tuple[int, int] | range | None = None,
    ) -> None:
        super().__init__()
        self._adopt(TorchEstimator.__init__, locals())

    def _fit(self, dataset: DataFrame) -> TorchModel:
        settings = self._settings()
        _check_together(settings)
        sources, rows = _select(dataset, settings)
        packed = functions.pack({name: settings[name] for name in FUNCTIONS})
        # Built from the pickle, as the workers do, so that a module which model_fn has captured is not changed.
        module = functions.build_module(functions.unpack(packed)["model_fn"], settings["seed"])
        rows, workers = partitions.one_per_worker(rows, settings["num_workers"])

        with Job(module, workers, **{name: settings[name] for name in JOB_SETTINGS}) as job:
            if job.resumed_steps and settings["verbose"]:
                print(
                    f"sparsewire: going on from step {job.resumed_steps} in {settings['checkpoint_dir']}",
                    file=sys.stderr,
                )
            plan = Plan(
                ticket=job.ticket,
                functions=packed,
                sources=sources,
                batch_size=settings["batch_size"],
                epochs=settings["epochs"],
                seed=settings["seed"],
                device=settings["device"],
                skip_bad_rows=settings["on_bad_rows"] == "skip",
                wait_for=partitions.slots(dataset.sparkSession),
            )
            results = driver.run_workers(rows, job, plan, verbose=settings["verbose"])
            skipped = _check_counts(results, sources, settings)
            summary = dataclasses.replace(job.summary, skipped_rows=skipped)
            # If the last epoch was the best, the centre has since gained what the workers handed over on leaving.
            # A shard that restarted has lost its copy of the best.
            best = settings["patience"] is not None and 0 < summary.best_epoch < len(summary.history)
            job.pull(module, best=best and not summary.restarts)

        shapes = [result["shapes"] for result in results if result["rows"]]
        model = TorchModel(module.eval(), summary, shapes[0] if all(s == shapes[0] for s in shapes) else None)
        model._resetUid(self.uid)  # as Spark's own models do, so that this estimator's Params apply to it
        return model.setParams(**{name: value for name, value in settings.items() if hasattr(TorchModel, name)})


def _check_together(settings: dict[str, Any]) -> None:
    if settings["loss_fn"] is None and (settings["step_fn"] is None or settings["validation"] is not None):
        raise ValueError("loss_fn must be set" + (" for validation" if settings["step_fn"] else ", or step_fn"))
    if settings["patience"] is not None and settings["validation"] is None:
        raise ValueError("patience needs validation: a share of the rows, or a boolean column")


def _select(df: DataFrame, settings: dict[str, Any]) -> tuple[list[columns.Source], DataFrame]:
    """Returns only the columns that training reads. A validation mark comes last."""
    found = columns.resolve_features(df, settings)
    if settings["label_col"] is not None:
        found.append(columns.resolve(df, "label_col", settings["label_col"], "label"))
    if settings["weight_col"] is not None:
        found.append(columns.resolve(df, "weight_col", settings["weight_col"], "weight"))
    if isinstance(validation := settings["validation"], str):
        found.append(columns.resolve(df, "validation", validation, "validation"))
    elif validation is not None:
        found.append((columns.Source("", "validation"), F.rand(settings["seed"]) < validation))
    return [source for source, _ in found], df.select([column.alias(f"c{i}") for i, (_, column) in enumerate(found)])


def _check_counts(results: list[dict[str, Any]], sources: list[columns.Source], settings: dict[str, Any]) -> int:
    """Returns the number of rows that were skipped."""
    rows, held_out, skipped = (sum(result[key] for result in results) for key in ("rows", "validation_rows", "skipped"))
    if not rows:
        names = ", ".join(f'"{source.name}"' for source in sources if source.name)
        why = (
            f"{skipped} were bad and {held_out} are for validation" if skipped or held_out else "the DataFrame is empty"
        )
        raise DataError(f"there are no rows of {names} to train on: {why}")
    if settings["validation"] is not None and not held_out:
        warnings.warn(f"validation={settings['validation']!r} selected no rows, so nothing was validated", stacklevel=4)
    return int(skipped)
