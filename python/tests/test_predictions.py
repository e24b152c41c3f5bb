"""The columns that `transform` adds mean what they say, with `task` and without."""

import sys
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from models import SETTLED, SIGN, X, accuracy, column, estimator, table
from pyspark import cloudpickle
from pyspark.ml import evaluation
from torch import nn

import sparsewire as sw
from sparsewire.frameworks.meaning import Meaning

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # as if this were a notebook
MARKS = (X[:, :3] > 0).astype(float)


class Ending(nn.Linear):
    """Ends in a function that is called in `forward`, and so is no layer."""

    def __init__(self, width, last):
        super().__init__(4, width)
        self.last = last

    def forward(self, x):
        return self.last(super().forward(x))


def fit(df, width, last=lambda z: z, **settings):
    """Returns the predictions, and the values before the last function. Any warning of ours fails the test."""
    settings = {"model_fn": lambda: Ending(width, last), "loss_fn": None, "learning_rate": 0.05} | settings
    with warnings.catch_warnings():
        warnings.filterwarnings("error", module="sparsewire")
        fitted = estimator(**settings).fit(df)
    linear = fitted.module
    return fitted.transform(df).cache(), F.linear(torch.tensor(X).float(), linear.weight, linear.bias).detach().double()


@pytest.mark.parametrize(
    ("width", "last"),
    [(1, lambda z: z), (1, lambda z: z.sigmoid()[:, 0]), (1, F.logsigmoid), (2, lambda z: z), (2, nn.Softmax(1))],
    ids=["a logit", "a sigmoid", "its logarithm", "two logits", "a softmax"],
)
def test_a_binary_task_needs_no_loss_and_its_columns_agree(spark, width, last):
    out, z = fit(table(spark, features=X, label=SIGN), width, last, task="binary", threshold=0.7)
    margin = z[:, 0] if width == 1 else z[:, 1] - z[:, 0]
    assert out.columns[2:] == ["output", "prediction", "probability", "rawPrediction"]
    assert column(out, "probability") == pytest.approx(torch.stack([-margin, margin], 1).sigmoid().numpy(), abs=1e-5)
    assert torch.tensor(column(out, "rawPrediction")).sigmoid().numpy() == pytest.approx(column(out, "probability"))
    assert (column(out, "prediction") == (column(out, "probability")[:, 1] > 0.7)).all()
    assert evaluation.BinaryClassificationEvaluator().evaluate(out) > 0.99


@pytest.mark.parametrize(
    ("last", "label"),
    [
        (lambda z: z, X[:, :3].argmax(1).astype(float)),
        (nn.LogSoftmax(1), X[:, :3].argmax(1)),
        (lambda z: z.exp() / z.exp().sum(1, keepdim=True), np.eye(3)[X[:, :3].argmax(1)]),
    ],
    ids=["logits", "log-softmax", "a softmax by hand, and one-hot labels"],
)
def test_a_multiclass_task_applies_one_softmax(spark, last, label):
    out, z = fit(table(spark, features=X, label=label), 3, last, task="multiclass", **SETTLED)
    assert column(out, "probability") == pytest.approx(z.softmax(1).numpy(), abs=1e-5)
    assert torch.tensor(column(out, "rawPrediction")).softmax(1).numpy() == pytest.approx(
        z.softmax(1).numpy(), abs=1e-5
    )
    assert (column(out, "prediction") == X[:, :3].argmax(1)).mean() > 0.95


@pytest.mark.parametrize("label_col", ["label", ["a", "b", "c"]])
def test_a_multilabel_prediction_marks_each_label(spark, label_col):
    df = table(spark, features=X, label=MARKS, **dict(zip("abc", MARKS.T, strict=True)))
    out, z = fit(df, 3, task="multilabel", threshold=0.4, label_col=label_col, **SETTLED)
    assert column(out, "probability") == pytest.approx(z.sigmoid().numpy(), abs=1e-5)
    assert (column(out, "prediction") == (z.sigmoid().numpy() > 0.4)).all()
    assert (column(out, "prediction") == MARKS).mean() > 0.9


def test_labels_that_are_listed_come_back_listed_for_sparks_evaluator(spark):
    rows = [(x.tolist(), np.flatnonzero(marks).astype(float).tolist()) for x, marks in zip(X, MARKS, strict=True)]
    df = spark.createDataFrame(rows, "features array<double>, label array<double>")
    out, _ = fit(df, 3, task="multilabel", validation=0.2, metrics="f1", **SETTLED)
    assert evaluation.MultilabelClassificationEvaluator(metricName="microF1Measure").evaluate(out) > 0.95


@pytest.mark.parametrize("width", [1, 2])
def test_a_regression_predicts_its_numbers(spark, width):
    label = X[:, 0] if width == 1 else X[:, :2]
    out, _ = fit(table(spark, features=X, label=label), width, task="regression", **SETTLED | {"epochs": 30})
    assert out.columns[2:] == ["output", "prediction"]
    assert column(out, "prediction") == pytest.approx(label, abs=0.05)


@pytest.mark.parametrize(
    ("last", "loss_fn"),
    [
        (lambda z: z, nn.BCEWithLogitsLoss()),
        (lambda z: z, lambda out, y: F.binary_cross_entropy_with_logits(out[:, 0], y)),
        (lambda z: z, lambda out, y: F.binary_cross_entropy(out.sigmoid(), y)),
        (lambda z: 1 / (1 + (-z).exp()), F.binary_cross_entropy),
    ],
    ids=["a module", "inside a function, in another shape", "a sigmoid in the loss", "a sigmoid by hand"],
)
def test_without_a_task_one_output_under_a_binary_loss_is_a_class(spark, last, loss_fn):
    out, z = fit(table(spark, features=X, label=SIGN), 1, last, loss_fn=loss_fn, probability_col="p")
    assert out.dtypes[2:] == [("output", "array<float>"), ("prediction", "double"), ("p", "vector")]
    assert column(out, "p")[:, 1] == pytest.approx(z[:, 0].sigmoid().numpy(), abs=1e-5)
    assert accuracy(out) > 0.95


def test_without_a_task_a_custom_step_shows_its_loss(spark):
    def step(module, optimizer, batch):
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(module(*batch.inputs), batch.label[:, None]).backward()
        optimizer.step()

    assert accuracy(fit(table(spark, features=X, label=SIGN), 1, step_fn=step)[0]) > 0.95


@pytest.mark.parametrize(("last", "loss_fn"), [(lambda z: z, nn.BCEWithLogitsLoss()), (torch.sigmoid, nn.BCELoss())])
def test_without_a_task_each_label_has_its_own_probability(spark, last, loss_fn):
    out, z = fit(table(spark, features=X, label=MARKS), 3, last, loss_fn=loss_fn, probability_col="p")
    assert dict(out.dtypes)["prediction"] == "double"
    assert column(out, "p") == pytest.approx(z.sigmoid().numpy(), abs=1e-5)


@pytest.mark.parametrize("last", [lambda z: z, torch.sigmoid])
def test_a_regression_on_zeros_and_ones_stays_a_number(spark, last):
    df = table(spark, features=X, label=SIGN)
    out, z = fit(df, 1, last, loss_fn=lambda out, y: F.mse_loss(out.squeeze(1), y), **SETTLED)
    assert column(out, "prediction") == pytest.approx(last(z)[:, 0].numpy(), abs=1e-5)
    assert np.corrcoef(column(out, "prediction"), SIGN)[0, 1] > 0.7  # a broadcast label would teach it the mean


@pytest.mark.parametrize(
    ("task", "width", "label", "message"),
    [
        ("binary", 1, 2 * SIGN - 1, 'column "label": a row has the label -1, but task="binary" needs 0 to 1'),
        ("binary", 3, SIGN, 'task="binary" needs one output or two, but the model gives 3'),
        ("multiclass", 2, SIGN + 1, "a row has the label 2, but the model's 2 outputs stand for the classes 0 to 1"),
        ("multilabel", 2, MARKS, 'column "label" has 3 values a row, but the model gives 2'),
        ("regression", 16, X[:, 0], 'column "label" has 1 values a row, but the model gives 16'),
    ],
)
def test_labels_that_the_task_cannot_have_are_refused(spark, task, width, label, message):
    with pytest.raises(sw.SparsewireError, match=message):
        fit(table(spark, features=X, label=label), width, task=task)


class Heads(nn.Module):
    def __init__(self, pack):
        super().__init__()
        self.churn, self.spend, self.pack = nn.Linear(4, 1), nn.Linear(4, 1), pack

    def forward(self, x):
        return self.pack(self.churn(x), self.spend(x))


def both_losses(out, labels):
    churn, spend = (out["churn"], out["spend"]) if isinstance(out, dict) else out
    return F.mse_loss(spend[:, 0], labels[1]) + F.binary_cross_entropy_with_logits(churn, labels[0])


@pytest.mark.parametrize(
    ("pack", "output_col"),
    [
        (lambda a, b: (a, b), ["score", "estimate"]),
        (lambda a, b: {"churn": a, "spend": b}, [None, "estimate"]),
    ],
    ids=["tuple", "dict"],
)
def test_several_labels_and_outputs(spark, tmp_path, pack, output_col):
    df = table(spark, features=X, left=SIGN, count=np.round(3 * X[:, 1]))  # whole numbers, but no classes
    settings = {"label_col": ["left", "count"], "output_col": output_col} | SETTLED
    estimator(model_fn=lambda: Heads(pack), loss_fn=both_losses, **settings).fit(df).save(str(tmp_path / "model"))
    out = sw.TorchModel.load(str(tmp_path / "model")).transform(df)
    assert out.columns[3:] == [*filter(None, output_col), "prediction"]
    assert column(out, "estimate")[:, 0] == pytest.approx(3 * X[:, 1], abs=0.5)
    assert accuracy(out, "left") > 0.95


def test_a_dicts_outputs_meet_their_labels_and_columns_by_name(spark):
    df = table(spark, features=X, a=X[:, 0], b=X[:, 1])
    settings = {"loss_fn": F.mse_loss, "label_col": ["b", "a"], "output_col": ["b", "a"]} | SETTLED
    fitted = estimator(model_fn=lambda: Heads(lambda a, b: {"a": a, "b": b}), **settings).fit(df)
    out = fitted.transform(df.select("features"))
    assert np.hstack([column(out, "a"), column(out, "b")]) == pytest.approx(X[:, :2], abs=0.1)
    with pytest.raises(sw.DataError, match=r"output_col names 3 columns, but the model's outputs are \['0', '1'\]"):
        estimator(model_fn=lambda: Heads(lambda *both: both), **settings | {"output_col": [*"xyz"]}).fit(df)


@pytest.mark.parametrize("form", ["logits", "probabilities", "logarithms"])
@pytest.mark.parametrize(("task", "width"), [("binary", 1), ("binary", 2), ("multiclass", 2), ("multilabel", 3)])
def test_extreme_outputs_give_finite_scores(form, task, width):
    logits = torch.tensor([[1e4, -1e4, 0], [-1e4, 1e4, 0]])[:, :width]
    chances = logits.softmax(1) if width == 2 else logits.sigmoid()
    output = {"logits": logits, "probabilities": chances, "logarithms": chances.log()}[form].numpy()
    meaning = Meaning(task, form, width)
    assert meaning.probability(output)[:, -width:] == pytest.approx(chances.numpy())
    assert np.isfinite(meaning.raw(output)).all()
