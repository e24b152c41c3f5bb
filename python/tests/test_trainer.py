"""The settings of a training step, and models that bring a step of their own."""

import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from models import X, accuracy, estimator, frame, table
from pyspark import cloudpickle
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder
from torch import nn

from sparsewire.spark.fit.training import rate_factor

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # as if this were a notebook


def zeros():
    model = nn.Linear(4, 1, bias=False)
    nn.init.zeros_(model.weight)
    return model


def weights_after(spark, **settings):
    """One worker's exact result for a linear regression that starts at 0."""
    plain = {"model_fn": zeros, "loss_fn": F.mse_loss, "optimizer_fn": lambda params: torch.optim.SGD(params, 0.1)}
    stage = estimator(**plain | {"num_workers": 1, "epochs": 1, "batch_size": 600} | settings)
    return stage.fit(table(spark, features=X, label=X[:, 0])).module.weight[0].detach().numpy()


GRADIENT = -2 * X.T @ X[:, 0] / 600


def test_the_default_optimizer_is_adamw_at_the_learning_rate(spark):
    assert weights_after(spark, optimizer_fn=None) == pytest.approx(-0.001 * np.sign(GRADIENT), rel=1e-3)
    assert weights_after(spark, optimizer_fn=None, learning_rate=0.5) == pytest.approx(
        -0.5 * np.sign(GRADIENT), rel=1e-3
    )
    assert weights_after(spark, learning_rate=0.5) == pytest.approx(-0.5 * GRADIENT, abs=1e-5)


def test_accumulated_batches_make_the_step_of_one_large_one_and_are_clipped_together(spark):
    def small_batches_only(output, label):
        assert len(label) <= 96
        return F.mse_loss(output, label)

    settings = {"batch_size": 96, "accumulate": 7, "loss_fn": small_batches_only}
    assert weights_after(spark, **settings) == pytest.approx(-0.1 * GRADIENT, abs=1e-5)
    clipped = weights_after(spark, **settings, clip_grad_norm=0.5)
    assert clipped == pytest.approx(-0.1 * 0.5 * GRADIENT / np.linalg.norm(GRADIENT), abs=1e-5)


def test_bf16_computes_narrowly_on_wide_weights(spark):
    narrow = weights_after(spark, precision="bf16")
    assert narrow.dtype == np.float32
    assert 1e-6 < abs(narrow + 0.1 * GRADIENT).max() < 2e-3


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [(None, [0, 0.5, 1, 1, 1]), ("linear", [0, 0.5, 1, 0.5, 0]), (lambda done: 2 - done, [0, 0.5, 2, 1.5, 1])],
)
def test_the_schedule_runs_over_what_the_warm_up_leaves(schedule, factors):
    assert [rate_factor(schedule, 0.2, done) for done in (0, 0.1, 0.2, 0.6, 1)] == pytest.approx(factors)


def test_a_custom_step_gets_several_optimizers_each_with_its_share_of_the_rate(spark):
    def optimizers(params, module):
        return {
            "body": torch.optim.Adam(module[0].parameters(), 0.1),
            "head": torch.optim.Adam(module[2].parameters(), 0.2),
        }

    def step(module, optimizers, batch):
        module.zero_grad()
        F.cross_entropy(module(*batch.inputs), batch.label).backward()
        body, head = (optimizers[name].step() or optimizers[name].param_groups[0]["lr"] for name in ("body", "head"))
        assert body == pytest.approx(head / 2)
        return 1 + head

    fitted = estimator(optimizer_fn=optimizers, step_fn=step, learning_rate=0.04, warmup=0.5).fit(frame(spark))
    rates = [epoch["loss"] - 1 for epoch in fitted.summary.history]
    assert rates == pytest.approx([0.04 / 6, 0.02, 0.04 * 5 / 6, 0.04, 0.04, 0.04], abs=0.001)
    assert accuracy(fitted.transform(frame(spark))) > 0.97


def test_the_learning_rate_is_searched_and_the_search_is_saved(spark, tmp_path):
    stage = estimator(optimizer_fn=None, epochs=2)
    grid = ParamGridBuilder().addGrid(stage.learning_rate, np.logspace(-7, -2, 2)).build()
    evaluator = MulticlassClassificationEvaluator()
    search = CrossValidator(estimator=stage, estimatorParamMaps=grid, evaluator=evaluator, numFolds=2, seed=0)
    search.fit(frame(spark)).save(str(tmp_path / "search"))
    loaded = CrossValidatorModel.load(str(tmp_path / "search"))
    assert [list(params.values()) for params in loaded.getEstimatorParamMaps()] == [[1e-7], [1e-2]]
    assert loaded.avgMetrics[1] > max(0.9, loaded.avgMetrics[0])


def test_a_language_model_learns_from_its_input_but_not_from_padding(spark):
    def make():
        config = transformers.GPT2Config(vocab_size=8, n_positions=8, n_embd=16, n_layer=1, n_head=1)
        return transformers.GPT2LMHeadModel(config)

    rows = [([1, 2, 3, 4, 5, 6][:n] + [0] * (6 - n), [1] * n + [0] * (6 - n)) for n in [2, 2, 2, 6] * 50]
    df = spark.createDataFrame(rows, "input_ids array<int>, attention_mask array<int>")
    settings = {"features_col": ["attention_mask", "input_ids"], "label_col": None, "loss_fn": None, "validation": 0.2}
    fitted = estimator(model_fn=make, **settings, epochs=10).fit(df)
    assert fitted.module(torch.tensor([[1, 2, 3, 4, 5]])).logits.argmax(2).tolist() == [[2, 3, 4, 5, 6]]
    assert fitted.summary.validation_loss < 0.2


BAD_SETTINGS = [
    ({"task": "classification"}, 'task must be "binary", "multiclass", "multilabel" or "regression"'),
    ({"threshold": 1.5}, "threshold must be a probability"),
    ({"threshold": 0.3, "task": "multiclass"}, "threshold is for binary and multilabel tasks"),
    ({"task": "regression", "probability_col": "p"}, "probability_col is for classes"),
    ({"task": "binary", "label_col": None}, 'task="binary" needs a label_col'),
    ({"raw_prediction_col": ""}, "raw_prediction_col must be"),
    ({"label_col": []}, "label_col must be"),
    ({"output_col": ["a", "A"]}, 'output_col names the column "A", which output_col has taken'),
    *(({"learning_rate": bad}, "learning_rate must be a number above 0") for bad in (0, "0.1", True, float("nan"))),
    ({"warmup": 100}, "warmup must be a share of training"),
    ({"clip_grad_norm": -1}, "clip_grad_norm must be"),
    ({"accumulate": 0}, "accumulate must be"),
    ({"accumulate": 2, "step_fn": print}, "accumulate do not apply with step_fn"),
    ({"precision": "fp16"}, 'precision must be "fp32" or "bf16"'),
    ({"init_from": 3}, "init_from must be"),
    ({"eval_fn": "loss"}, "eval_fn must be"),
    ({"metrics": ["auc"]}, "metrics needs validation"),
    ({"metrics": ["recall"], "validation": 0.1}, "metrics must be a list of functions and of 'accuracy'"),
    ({"metrics": {"loss": print}, "validation": 0.1}, 'metrics has the name "loss", which is taken'),
    ({"metrics": "auc", "task": "regression", "validation": 0.1}, 'metrics has "auc", which is for binary'),
    ({"monitor": "recall", "validation": 0.1}, "monitor must be one of 'validation_loss', 'accuracy'"),
    ({"monitor": "print", "metrics": [print], "validation": 0.1}, 'monitor must say which way is better: "max:print"'),
    ({"validation": [1]}, "validation must be"),
]


@pytest.mark.parametrize(("settings", "message"), BAD_SETTINGS)
def test_a_bad_setting_is_refused_before_any_task(spark, settings, message):
    df, tracker = frame(spark), spark.sparkContext.statusTracker()
    jobs = set(tracker.getJobIdsForGroup())
    with pytest.raises(ValueError, match=message):
        estimator(**settings).fit(df)
    assert set(tracker.getJobIdsForGroup()) <= jobs
