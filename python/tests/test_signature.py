"""What outputs, labels and padding mean is known or asked for, and never guessed."""

import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from models import SIGN, X, column, table
from pyspark import TaskContext, cloudpickle
from torch import nn

import sparsewire as sw
from sparsewire.frameworks.pytorch import forms

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # as if this were a notebook


def fit(df, model_fn, **settings):
    return sw.TorchEstimator(**{"model_fn": model_fn, "num_workers": 1, "verbose": False} | settings).fit(df)


def ending(last, width=1):
    return type("Ending", (nn.Linear,), {"forward": lambda self, x: last(nn.Linear.forward(self, x))})(4, width)


GATE = nn.Linear(2, 2)


@pytest.mark.parametrize(
    ("last", "form"),
    [
        (lambda z: z.relu() * 3 + 1, "logits"),
        (lambda z: GATE(z.sigmoid()), "logits"),
        (lambda z: (z.softmax(1) * z).sum(1), "logits"),
        (lambda z: (z.sigmoid() + (2 * z).sigmoid()) / 2, "probabilities"),
        (lambda z: 0.3 * z.sigmoid() + 0.7 * (2 * z).sigmoid(), "probabilities"),
        (lambda z: z.sigmoid().prod(1), None),
        (lambda z: z[:, 0].sigmoid() * z[:, 1].sigmoid(), "probabilities"),
        (lambda z: torch.stack([z.softmax(1)] * 2).mean(0).clamp(1e-6, 1).log(), "logarithms"),
        (lambda z: z.sigmoid() + z.sigmoid(), None),
        (lambda z: 1 - z.sigmoid(), None),
        (lambda z: (z.softmax(1) * z.sigmoid()).sum(1), None),
        (lambda z: z.sigmoid() * GATE.bias, None),
        (lambda z: 1 / (1 + (-z).exp()), None),
        (lambda z: (z.tanh() + 1) / 2, None),
        (lambda z: 30 * (z / 30).tanh()[:, 0], "logits"),
        (lambda z: (4 * z.tanh() + 4) / 8, None),
        (lambda z: z.relu().tanh(), None),
        (lambda z: z.clamp(0, 1), None),
        (lambda z: torch.cat([z, z.sigmoid()], 1), None),
        (lambda z: z.detach(), None),
    ],
)
def test_the_operations_prove_a_form_or_leave_it_open(last, form):
    assert forms.form(ending(last, 2)(torch.ones(3, 4))) == form


def test_an_open_form_is_refused_until_it_is_declared(spark):
    df, model_fn = table(spark, features=X, label=SIGN), lambda: ending(lambda z: (z.tanh() + 1) / 2)
    with pytest.raises(sw.DataError, match=r"may be logits or probabilities.*set output_form"):
        fit(df, model_fn, task="binary")
    out = (
        fit(df, model_fn, task="binary", output_form="probabilities", learning_rate=0.1, epochs=3).transform(df).cache()
    )
    assert column(out, "probability")[:, 1] == pytest.approx(column(out, "output")[:, 0], abs=1e-6)
    assert (column(out, "prediction") == SIGN).mean() > 0.9


@pytest.mark.parametrize(
    ("width", "label", "loss_fn", "predicted"),
    [
        (1, SIGN, lambda z, y: (1 - z * (2 * y - 1)).relu().mean(), lambda z: z[:, 0] > 0),
        (1, np.exp(X[:, 0]), lambda z, y: F.mse_loss(z, y.log()), lambda z: np.exp(z[:, 0])),
        (3, X[:, :3].argmax(1), lambda z, y: -z.softmax(1).gather(1, y[:, None]).mean(), lambda z: z.argmax(1)),
        (1, np.exp(X[:, 0]), lambda z, y: F.mse_loss(z, y.log1p()), None),
        (1, X[:, 0], lambda z, y: F.mse_loss(z, y / 100), None),
        (1, SIGN, lambda z, y: (z - 9 * y).abs().mean(), None),
        (3, X[:, :3].argmax(1), lambda z, y: F.cross_entropy(-z, y), None),
        (3, X[:, :3].argmax(1) + 1, lambda z, y: F.cross_entropy(z, y - 1), None),
    ],
    ids=["a hinge", "a logarithm", "classes", "another function", "another unit", "marks", "distances", "from 1"],
)
def test_a_prediction_is_what_the_loss_is_least_at_or_is_left_out(spark, recwarn, width, label, loss_fn, predicted):
    df = table(spark, features=X, label=label)
    fitted = fit(df, lambda: nn.Linear(4, width), loss_fn=loss_fn)
    assert any("transform will add no prediction" in str(warning.message) for warning in recwarn) == (not predicted)
    if predicted:
        out = fitted.transform(df).cache()
        assert column(out, "prediction") == pytest.approx(predicted(column(out, "output")) * 1.0, rel=1e-6)
    else:
        assert fitted.transform(df).columns[2:] == ["output"]
        with pytest.raises(sw.DataError, match=r"prediction_col is set, but.*set task to"):
            fitted.transform(df, {fitted.prediction_col: "guess"})


@pytest.mark.parametrize(
    ("model_fn", "label", "loss_fn", "message"),
    [
        (lambda: ending(lambda z: z.view(-1, 2, 3), 6), np.ones((600, 3, 2)), F.mse_loss, r"shape \(3, 2\), but"),
        (lambda: ending(lambda z: z.view(-1, 2, 3), 6), np.ones((600, 6)), nn.L1Loss(), r"shape \(6,\), but"),
        (lambda: nn.Linear(4, 1), X[:, 0], lambda z, y: (z.view(-1) * y.softmax(-1).view(-1)).sum(), "another value"),
        (lambda: nn.Linear(4, 1), X[:, 0], lambda z, y: (z - y.view(-1)).square().mean(), "broadcasts each"),
        (lambda: nn.Linear(4, 1), SIGN + 1, F.binary_cross_entropy_with_logits, "has the label 2"),
    ],
)
def test_a_label_that_does_not_meet_its_output_is_refused(spark, model_fn, label, loss_fn, message):
    with pytest.raises(sw.DataError, match=f'^column "label".*{message}'):
        fit(table(spark, features=X, label=label), model_fn, loss_fn=loss_fn)


def test_a_label_gets_the_shape_that_a_loss_on_several_outputs_needs(spark):
    def likelihood(out, y):
        return ((y - out[0]).square() / out[1].exp() + out[1]).mean()

    df = table(spark, features=X, label=X[:, 0] + X[:, 1] * np.random.default_rng(1).standard_normal(600) / 9)
    fitted = fit(df, lambda: ending(lambda z: z.split(1, 1), 2), loss_fn=likelihood, learning_rate=0.03, epochs=8)
    assert abs(column(fitted.transform(df), "prediction") - X[:, 0]).mean() < 0.2


BASKETS = [np.random.default_rng(n).integers(0, 10, 1 + n % 6).tolist() for n in range(60)]


class Bag(nn.EmbeddingBag):
    def __init__(self, before, padding):
        super().__init__(12, 1, mode="sum", padding_idx=padding)
        self.before = before

    def forward(self, ids):
        return super().forward(self.before(ids))


@pytest.mark.parametrize(
    ("before", "padding", "lowest", "refused"),
    [
        (lambda ids: ids.clamp(max=11), 11, 0, False),
        (lambda ids: ids % 12, 11, 0, False),
        (lambda ids: ids % 10, 11, 0, True),
        (lambda ids: ids + 1, 0, 0, True),
        (lambda ids: ids, None, 1, True),
    ],
)
def test_padding_must_arrive_as_the_tables_own(spark, before, padding, lowest, refused):
    rows = [[i + lowest for i in row] for row in BASKETS]
    df = table(spark, features=rows, label=[1.0] * 60)
    if refused:
        with pytest.raises(sw.DataError, match="could not tell padding from an id"):
            fit(df, lambda: Bag(before, padding), task="regression")
    else:
        fitted = fit(df, lambda: Bag(before, padding), task="regression")
        alone = [fitted.module(torch.tensor([row])).item() for row in rows]
        assert column(fitted.transform(df), "prediction") == pytest.approx(alone, abs=1e-5)


TOKENS = [[*np.random.default_rng(n).integers(2, 32, n).tolist(), 1] for n in (3, 24, 4, 20, 5, 6, 28, 7)]
PROMPTED = [[-100, -100, *row[2:]] for row in TOKENS]


def pad(rows, value):
    return nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], True, value)


def gpt():
    """Its end token, 1, also pads."""
    sizes = {"vocab_size": 32, "n_positions": 32, "n_embd": 16, "n_layer": 1, "n_head": 2}
    still = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0, "bos_token_id": 1, "eos_token_id": 1}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **still, pad_token_id=1))


def shifted(logits, target):
    return F.cross_entropy(logits[:, :-1].transpose(1, 2), target[:, 1:])


@pytest.mark.parametrize(
    ("settings", "labels"),
    [
        ({"features_col": "input_ids", "label_col": None}, TOKENS),
        ({"features_col": "ids", "label_col": None, "loss_fn": shifted}, TOKENS),
        ({"features_col": ["input_ids", "attention_mask"], "label_col": "labels"}, PROMPTED),
    ],
    ids=["ids alone", "under another name and loss", "with a mask and labels"],
)
def test_accumulated_text_takes_one_step_on_its_real_tokens(spark, settings, labels):
    mask = [[1] * len(row) for row in TOKENS]
    df = table(spark, input_ids=TOKENS, ids=TOKENS, attention_mask=mask, labels=labels)
    step = {"optimizer_fn": lambda weights: torch.optim.SGD(weights, 1), "batch_size": 2, "accumulate": 4}
    fitted = fit(df, gpt, validation=df, **step, **settings)
    torch.manual_seed(0)
    model, batch = gpt(), {"input_ids": pad(TOKENS, 1), "attention_mask": pad(mask, 0), "labels": pad(labels, -100)}
    model(**batch).loss.backward()
    for ours, theirs in zip(fitted.module.parameters(), model.parameters(), strict=True):
        torch.testing.assert_close(ours, theirs - theirs.grad, atol=1e-5, rtol=0)
    assert fitted.summary.validation_loss == pytest.approx(fitted.module(**batch).loss.item(), rel=1e-5)
    out = fitted.transform(df)
    assert ([len(row.output) for row in out.collect()], out.columns[-1]) == ([32 * len(r) for r in TOKENS], "output")


def test_labels_that_do_not_go_with_their_tokens_are_refused(spark):
    df = table(spark, input_ids=TOKENS, labels=[TOKENS[0][1:], *TOKENS[1:]], text=list("abcdefgh"))
    with pytest.raises(sw.DataError, match='column "labels": a row has 3 values, and 4 in "input_ids"'):
        fit(df, gpt, features_col="input_ids", label_col="labels")
    with pytest.raises(sw.DataError, match='column "text" holds text, which as a label names a class'):
        fit(df, gpt, features_col="input_ids", label_col="text")
    with pytest.raises(sw.DataError, match="their padding would be a target"):
        fit(df, gpt, features_col="input_ids", label_col=None, loss_fn=lambda z, y: (z[..., 0] - y).square().mean())


def test_a_loss_that_is_no_mean_over_rows_cannot_be_accumulated(spark):
    def contrastive(z, y):
        return F.cross_entropy(z @ z.T, torch.arange(len(z)))

    with pytest.raises(sw.DataError, match="accumulate cannot give the gradient of one large batch"):
        fit(table(spark, features=X), lambda: nn.Linear(4, 4), loss_fn=contrastive, label_col=None, accumulate=2)


def test_code_that_needs_a_task_is_tried_in_one(spark):
    def decode(rows):
        return torch.tensor(rows) + 0 * TaskContext.get().partitionId()

    df = table(spark, features=X, label=SIGN)
    fitted = fit(df, lambda: nn.Linear(4, 2), loss_fn=F.cross_entropy, decode_fn=decode)
    assert fitted.transform(df).columns[2:] == ["output", "prediction"]
    with pytest.raises(sw.WorkerError, match=r"^RuntimeError: .*mat1 and mat2(.|\n)*rows of shape \(4,\)"):
        fit(df, lambda: nn.Linear(5, 2), loss_fn=F.cross_entropy)
