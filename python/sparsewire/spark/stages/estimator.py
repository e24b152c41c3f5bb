"""What the estimators of all frameworks share."""

from __future__ import annotations

import functools
import tempfile
from pathlib import Path
from typing import Any, ClassVar, TypeVar, cast

from pyspark.ml import Estimator, Model
from pyspark.sql import DataFrame

from ...frameworks.settings import Settings
from ..cluster.session import session_of
from ..fit import reindexing
from ..fit.callbacks import Callbacks
from ..fit.fit import Fit, Start
from . import predictions
from .checks import check_monitor, check_together
from .model import FittedModel
from .params import TrainingParams
from .persistence import Persistent, saved_state

Fitted = TypeVar("Fitted", bound=FittedModel)


class TrainingEstimator(Estimator[Fitted], TrainingParams, Persistent):
    """Trains the model that `model_fn` builds, with one Spark task for each worker.

    `explainParams()` and docs/python.md describe the settings. `fit` raises ValueError for a bad one, DataError for
    a bad column or row, and WorkerError with a worker's own exception. Spark retries a task that was killed, and it
    goes on from its last exchange.
    """

    _MODEL: ClassVar[type[FittedModel]]

    def _complete(self, settings: Settings, dataset: DataFrame) -> Settings:
        """Adds what the user has not set here, but in files."""
        return settings

    def _fit(self, dataset: DataFrame) -> Fitted:
        settings, framework = self._complete(self._settings(), dataset), self._MODEL._FRAMEWORK
        check_together(settings)
        fit = Fit(framework, dataset, settings)
        check_monitor(settings, own_figures=fit.own_figures)
        callbacks = Callbacks(settings.callbacks or [])
        with tempfile.TemporaryDirectory() as scratch:
            start = None if settings.init_from is None else self._start(settings.init_from, dataset, Path(scratch))
            callbacks.tell("on_start", {k: v for k, v in vars(settings).items() if isinstance(v, (str, int, float))})
            try:
                summary = fit.run(start, functools.partial(predictions.check_before_training, settings), callbacks)
            except BaseException as error:
                callbacks.tell("on_failure", error)
                raise
        model = self._MODEL._of(fit.model, summary, fit.signature)
        model._numbering, model._delivery, model._decode_fn = fit.numbering, fit.delivery, settings.decode_fn
        model._resetUid(self.uid)  # as Spark's own models do, so that this estimator's Params apply to it
        model.setParams(**{param.name: getattr(settings, param.name) for param in model.params})
        callbacks.tell("on_end", model)
        return cast(Fitted, model)

    def _start(self, source: Any, dataset: DataFrame, scratch: Path) -> Start:
        """Reads `init_from`. Files that it names are fetched into `scratch`."""
        if isinstance(source, Model):
            every = getattr(source, "stages", [source])
            if len(stages := [stage for stage in every if isinstance(stage, self._MODEL)]) != 1:
                raise ValueError(f"init_from must hold one {self._MODEL.__name__}, got a {type(source).__name__}")
            return Start(
                stages[0].module, stages[0].labels or (), {**reindexing.of_pipeline(every), **stages[0]._numbering}
            )
        if not isinstance(source, str):
            return Start(source)
        if Path(source).is_file() and Path(source).suffix in self._MODEL._FRAMEWORK.READS:
            return Start(Path(source))
        session, (folder, _, name) = session_of(dataset.sparkSession), source.rpartition("/")
        # A saved model's folder may have any name, so its weights are looked for first. This runs none of its pickles.
        if session.download(source, weights := scratch / self._MODEL._WEIGHTS):
            state = saved_state(source, dataset.sparkSession, scratch)
            return Start(weights, state.get("labels") or (), state.get("numbering", {}))
        if Path(name).suffix in self._MODEL._FRAMEWORK.READS and session.download(folder or ".", scratch / name):
            return Start(scratch / name)
        raise ValueError(
            f"init_from is {source!r}, where there is neither a saved {self._MODEL.__name__} "
            f"nor a file that ends in {', '.join(self._MODEL._FRAMEWORK.READS)}"
        )
