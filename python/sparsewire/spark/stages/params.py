"""The stages' settings, as Spark Params."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

from pyspark.ml.param import Param, Params

from .checks import REQUIRED, checked

Self = TypeVar("Self", bound="StageParams")


def param(doc: str) -> Param[Any]:
    return Param(Params._dummy(), "", doc)  # StageParams names it


class StageParams(Params):
    """What the estimator and the model share."""

    model_fn = param("builds the model; takes no arguments")
    features_col = param("the input column, or a list of them")
    decode_fn = param("turns a batch of values, one list for each input column, into the module's input")
    output_col = param("the column for the module's output, as array<float>, or one for each; None omits it")
    prediction_col = param("the column for the predicted class, labels or number; None omits it")
    probability_col = param('a column for the probabilities, as a vector; "probability" if task has classes')
    raw_prediction_col = param('a column for the raw scores, as a vector; "rawPrediction" if task has classes')
    task = param('"binary", "multiclass", "multilabel" or "regression"; chooses a default loss, and the columns')
    output_form = param('"logits", "probabilities" or "logarithms", for an output whose last operations do not show it')
    threshold = param("the probability above which a binary or multilabel prediction is 1; 0.5 unless it is set")
    batch_size = param("rows in each of a worker's batches")
    on_bad_rows = param('"error" or "skip", for rows with nulls, NaN or the wrong length')
    device = param("where to compute; by default the GPU that Spark assigned, or else the CPU")

    _REQUIRED: ClassVar[Sequence[str]] = REQUIRED

    def __init_subclass__(cls) -> None:
        for name in dir(cls):
            if isinstance(found := getattr(cls, name, None), Param):
                found.name = name

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle of an earlier release lacks the newer Params."""
        vars(self).update(state, _params=None)
        self._copy_params()

    def setParams(self: Self, **settings: Any) -> Self:
        """Sets Params by their names, and returns the stage."""
        for name, value in settings.items():
            if not isinstance(getattr(self, name, None), Param):
                raise ValueError(f"{type(self).__name__} has no setting {name!r}")
            self._paramMap[self.getParam(name)] = checked(name, value)
        return self

    def _settings(self) -> dict[str, Any]:
        """Checks every value, since `set`, `copy` and parameter grids pass by setParams."""
        settings = {p.name: None for p in self.params}  # a stage of an earlier release lacks the newer ones
        settings |= {p.name: checked(p.name, value) for p, value in self.extractParamMap().items()}
        for name in self._REQUIRED:
            if name in settings and settings[name] is None:
                raise ValueError(f"{name} must be set")
        return settings

    def _adopt(self, constructor: Callable[..., Any], arguments: dict[str, Any]) -> None:
        """Takes the Params' defaults and values from a constructor's signature and its arguments."""
        for name, parameter in inspect.signature(constructor).parameters.items():
            if isinstance(getattr(self, name, None), Param):
                self._defaultParamMap[self.getParam(name)] = parameter.default
                if arguments[name] is not parameter.default:
                    self.setParams(**{name: arguments[name]})


class TrainingParams(StageParams):
    """What only the estimator has."""

    loss_fn = param("gives the loss from the module's output and the label")
    optimizer_fn = param("builds the optimizer from the trainable parameters; by default AdamW")
    learning_rate = param("replaces the optimizer's own rate, which is 0.001 for the default one")
    warmup = param("the share of training over which the rate rises from 0")
    clip_grad_norm = param("the largest norm of all gradients together")
    accumulate = param("batches whose gradients make one step")
    precision = param('"fp32", or "bf16" to compute in bfloat16 on float32 weights')
    init_from = param("a fitted model, the path of a saved one, or a file of weights to start from")
    eval_fn = param("replaces the evaluation step: takes the module and a Batch, and returns the loss or a dict")
    metrics = param('"accuracy", "auc", "f1", "mae", "rmse" or functions, computed over all validation rows')
    monitor = param("the metric that chooses the best epoch; by default the validation loss")
    step_fn = param("replaces the training step: takes the module, the optimizer and a Batch, and returns the loss")
    lr_schedule = param('"constant", "linear", "cosine", or a function from the share done to a factor on the rate')
    label_col = param("the label column, or a list of them; with None, the loss gets the first input as its target")
    weight_col = param("a column that weights each row's loss")
    validation = param("the share of the rows to hold out, a boolean column that marks them, or a DataFrame")
    patience = param("stop after so many epochs without a new best, and keep the best")
    epochs = param("passes over the rows")
    num_workers = param("tasks that train; by default as many as slots, partitions and the work allow, up to 16")
    seed = param("fixes the initial weights, the validation share and the order of the rows")
    verbose = param("show a progress bar on the driver")
    callbacks = param("Callback objects that follow the fit on the driver; they are not saved")
    shuffle = param('"auto" shuffles partitions that differ or are too few; True always does; False uses fewer workers')
    balance = param('how batches follow the workers\' speeds: "off", "proportional", "minmax" or "auto"')
    shards_on = param('where private servers run: "driver", or "executors" in a task slot each')
    rule = param('"whiten", "follow", "pruned" or "easgd"; by default the first, if it suits the model')
    period = param("steps between a worker's exchanges")
    density = param("the share of the weights that each push carries")
    bandwidth = param('the rate of a worker\'s link, such as "50mbit", to choose period and density by')
    staleness = param("how many exchanges a worker may be ahead of the slowest; 0 is lockstep")
    shards = param("server processes that share the model")
    servers = param("host:port of standing servers, instead of private ones")
    timeout = param("seconds to wait for a server or for other workers")
    lease = param("seconds that a worker may be silent before the others go on without it")
    checkpoint_dir = param(
        "a path on the driver, or a location such as hdfs:///run; a fit goes on from the newest checkpoint there"
    )
    checkpoint_seconds = param("the time between checkpoints")
    host = param("the address at which executors reach private servers; by default spark.driver.host")
    port = param("the port of private servers, or a (first, last) range; by default any that is free")
