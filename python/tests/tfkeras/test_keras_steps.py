"""Steps and validation give what Keras gives on one batch of all the rows."""

import keras
import numpy as np
import pytest
from keras import layers, ops
from keras_task import cut, flat, learning, opened, validated

from sparsewire.frameworks.keras import building

RNG = np.random.default_rng(0)
X, WEIGHTS = RNG.standard_normal((14, 4)).astype(np.float32), RNG.uniform(0, 9, 14).astype(np.float32)
SIGN = (X[:, 0] + RNG.standard_normal(14) > 0).astype(np.float32)
#: The first four rows have no label.
CLASSES = np.array([-1, -1, -1, -1, 0, 1, 2, -1, 1, 0, 2, 2, -1, 1])
TOKENS = RNG.integers(1, 6, (14, 5)) * (np.arange(5) <= np.arange(14)[:, None] // 3)


def dense(width, loss, optimizer=lambda: keras.optimizers.SGD(0.5), activation=None, **compiled):
    def make():
        layer = layers.Dense(width, activation, kernel_regularizer=keras.regularizers.L2(0.1))
        model = keras.Sequential([keras.Input((4,)), layer])
        model.compile(optimizer(), loss, **{name: make() for name, make in compiled.items()})
        return model

    return make


def ignoring():
    return keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1)


def own_masked_mean(label, output):
    counts = ops.cast(label >= 0, "float32")
    each = keras.losses.sparse_categorical_crossentropy(ops.maximum(label, 0), output, from_logits=True)
    return 2 * (ops.sum(each * counts) / ops.sum(counts))


def tagger():
    model = keras.Sequential(
        [keras.Input((5,), dtype="int32"), layers.Embedding(6, 3, mask_zero=True), layers.Dense(6)]
    )
    model.compile(keras.optimizers.SGD(0.5), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def heads(loss=None):
    x = keras.Input((4,))
    model = keras.Model(x, [layers.Dense(3, name="kind")(x), layers.Dense(1, name="amount")(x)])
    loss = loss or {"kind": ignoring(), "amount": "mse"}
    model.compile(keras.optimizers.SGD(0.1), loss, {"kind": 3.0, "amount": 0.5}, {"amount": ["mae"]})
    return model


def averaged_on_a_schedule():
    return keras.optimizers.SGD(keras.optimizers.schedules.ExponentialDecay(0.5, 1, 0.5), use_ema=True, clipnorm=0.5)


CASES = {
    "uneven parts": (dense(1, "mse", averaged_on_a_schedule), [X, SIGN]),
    "ignored labels": (dense(3, ignoring()), [X, CLASSES]),
    "a mean of the user's": (dense(3, own_masked_mean), [X, CLASSES]),
    "a mask": (tagger, [TOKENS, TOKENS[::-1]]),
    "weights": (dense(1, keras.losses.Huber(reduction="mean_with_sample_weight")), [X, SIGN, WEIGHTS]),
    "a sum": (dense(1, keras.losses.Huber(reduction="sum")), [X, SIGN]),
    "a sum of the user's": (dense(1, lambda y, z: ops.sum(ops.abs(y - z))), [X, SIGN]),
    "a scaled loss": (
        dense(1, "mse", lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.1), 8, 1)),
        [X, SIGN],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_parts_give_the_step_and_the_validation_loss_of_one_batch(case):
    (make, columns), sums = CASES[case], "sum" in case
    model, learner = learning(make, columns, weighted=len(columns) > 2)
    plain, parts = building.build(make, 0), cut(columns, 4, 11)
    for _ in range(2):
        plain.reset_metrics()
        assert float(learner.step(parts, 0, None)) == pytest.approx(plain.train_on_batch(*columns), rel=1e-4)
    assert flat(model) == pytest.approx(flat(plain), abs=1e-5)
    plain.reset_metrics()
    penalty = float(sum(plain.losses))
    wanted = (plain.test_on_batch(*columns) - penalty) / (len(X) if sums else 1) + penalty
    assert validated(learner, parts[:1], parts[1:]) == pytest.approx({"loss": wanted}, rel=1e-4)


def test_each_output_has_its_own_count_and_keeps_its_weight_and_metrics_under_another_loss():
    columns, names = [X, X[:, 1], CLASSES], (["features"], ["amount", "kind"])
    model, learner = learning(
        lambda: heads({"kind": "mae", "amount": "mae"}), columns, *names, loss_fn=["mse", ignoring()]
    )
    plain, labels = building.build(heads, 0), [CLASSES, X[:, 1]]
    learner.step(parts := cut(columns, 4, 11), 0, None)
    plain.train_on_batch(X, labels)
    assert flat(model) == pytest.approx(flat(plain), abs=1e-5)
    wanted = plain.evaluate(X, labels, verbose=0, return_dict=True)
    assert validated(learner, parts[:2], parts[2:]) == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize("loss", [ignoring(), own_masked_mean])
def test_a_batch_with_nothing_to_count_does_no_harm(loss):
    model, learner = learning(dense(3, loss), empty := [X[:4], CLASSES[:4]])
    before = flat(model)
    learner.step([empty], 0, None)
    assert flat(model) == pytest.approx(before * 0.9)  # the regulariser's part
    assert validated(learner, [empty]) == {}


def test_counting_the_parts_leaves_batchnorm_alone():
    def make():
        return keras.Sequential([keras.Input((4,)), layers.BatchNormalization(momentum=0.5), layers.Dense(3)])

    model, learner = learning(make, columns := [X, CLASSES], loss_fn=ignoring())
    learner.step(cut(columns, 7), 0, None)
    assert model.layers[0].moving_mean.numpy() == pytest.approx(X[:7].mean(0) / 4 + X[7:].mean(0) / 2, abs=1e-6)


class Penalised(keras.Model):
    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        return 0.5 * super().compute_loss(x, y, y_pred, sample_weight) + 7


@pytest.mark.parametrize(("kind", "factor", "more"), [(keras.Model, 1, 0), (Penalised, 0.5, 7)])
def test_weights_divide_the_rows_losses_and_no_penalty(kind, factor, more):
    def make():
        return kind(x := keras.Input((4,)), layers.Dense(1, kernel_regularizer="l1")(x))

    model, learner = learning(make, columns := [X, SIGN, WEIGHTS], weighted=True, loss_fn="mse")
    mean = np.average((model(X).numpy()[:, 0] - SIGN) ** 2, weights=WEIGHTS)
    wanted = factor * (mean + float(sum(model.losses))) + more
    assert validated(learner, cut(columns, 3))["loss"] == pytest.approx(wanted, rel=1e-4)


class Worst(keras.metrics.Metric):
    def __init__(self):
        super().__init__(name="worst")
        self.error, self.rows = self.add_variable((), "zeros", name="error"), self.add_variable((), "zeros")

    def update_state(self, label, output, sample_weight=None):
        self.error.assign(self.join(ops.max(ops.abs(label - output[:, 0]))))
        self.rows.assign_add(ops.sum(ops.ones_like(label)))

    def join(self, error):
        return ops.maximum(self.error, error)

    def result(self):
        return self.error * self.rows


class Smoothed(Worst):
    def join(self, error):
        return 0.7 * self.error + 0.3 * error


def test_compiled_metrics_are_those_of_all_rows_and_named_alike_in_every_build():
    compiled = {
        "metrics": lambda: [keras.metrics.AUC(), keras.metrics.R2Score(), Worst()],
        "weighted_metrics": lambda: ["accuracy", keras.metrics.RootMeanSquaredError()],
    }
    make, columns = dense(1, "mse", activation="sigmoid", **compiled), [X, SIGN, WEIGHTS]
    with building.fresh_names():
        wanted = building.build(make, 0).evaluate(X, SIGN, sample_weight=WEIGHTS, verbose=0, return_dict=True)
    _, learner = learning(make, columns, weighted=True, loss_fn="mae", optimizer_fn=keras.optimizers.Adam)
    parts = cut(columns, 3, 6, 11)
    assert validated(learner, parts[:3], parts[3:]) | {"loss": wanted["loss"]} == pytest.approx(wanted, rel=1e-4)


def test_a_metric_that_cannot_be_joined_is_refused():
    _, learner = learning(dense(1, "mse", metrics=lambda: [Smoothed()]), [X, SIGN])
    with pytest.raises(
        ValueError, match='the metric "worst" cannot be joined over workers, since its variable "error"'
    ):
        validated(learner, cut([X, SIGN], 7))


def test_a_model_that_is_compiled_to_run_eagerly_does():
    def in_numpy(label, output):
        return ops.abs(label - output) * float(label.numpy().max())

    model, learner = learning(dense(1, "mse", run_eagerly=lambda: True), [X, SIGN], loss_fn=in_numpy)
    learner.step(cut([X, SIGN], 7), 0, None)
    wanted = np.abs(model(X).numpy()[:, 0] - SIGN).mean() + float(sum(model.losses))
    assert validated(learner, [[X, SIGN]])["loss"] == pytest.approx(wanted, rel=1e-4)


def pair(pack):
    def make():
        price, age = keras.Input((1,), name="price"), keras.Input((1,), name="age")
        return keras.Model(pack(price, age), price - 10 * age)

    return make


PACKS = [lambda *inputs: list(inputs), lambda a, b: {"price": a, "age": b}, lambda a, b: {"z": a, "y": b}]


@pytest.mark.parametrize("pack", PACKS)
def test_inputs_are_paired_by_name_and_else_in_order(pack):
    def output(*names, **settings):
        (found,) = opened(pair(pack), names, **settings).predict([np.ones(1), np.full(1, 2.0), np.ones(1)]).values()
        return found.item()

    assert [output("age", "price"), output("price", "age"), output("price", "b"), output("a", "b")] == [
        -8,
        -19,
        -19,
        -19,
    ]
    with pytest.raises(ValueError, match='features_col has "age" in another place than the model\'s inputs'):
        output("age", "cost")
    assert output("age", "cost", inputs_in_order=True) == -19


def test_exported_inputs_have_the_names_of_their_columns():
    inputs = opened(pair(PACKS[0]), ["age", "price"]).inputs([np.ones(1)] * 3)
    assert [given.name for given in inputs] == ["price", "age"]


def test_an_output_with_a_loss_and_no_label_is_refused():
    def make():
        model = keras.Model(x := keras.Input((4,)), [layers.Dense(1, name=name)(x) for name in "abc"])
        model.compile("sgd", ["mse"] * 3)
        return model

    with pytest.raises(ValueError, match='the output "b" has a loss, but label_col has no column for it'):
        learning(make, [X, SIGN, SIGN], ["features"], ["c", "a"])
