"""Floats of 16 bits round neither ids nor steps."""

import keras
import numpy as np
import pytest
from keras import layers, ops
from keras_task import flat, learning, validated

from sparsewire.frameworks.keras.precision import widen

IDS = np.arange(2049, 2065, 2.0)[:, None]  # neither narrow type holds any of them
X = np.random.default_rng(0).standard_normal((8, 4)).astype(np.float32)


class Tokens(layers.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        self.table = layers.Embedding(3000, 2)

    def call(self, ids):
        return self.table(ids)


class OwnTable(layers.Layer):
    def build(self, shape):
        self.rows = self.add_weight((3000, 2))

    def call(self, ids):
        return ops.take(self.rows, ops.cast(ids, "int32"), axis=0)


class Whole(keras.Model):
    def __init__(self):
        super().__init__()
        self.tokens, self.head = Tokens(), layers.Dense(2)
        self(np.zeros((1, 1)))

    def call(self, ids):
        rows = self.tokens(ids)[:, 0]
        return rows + self.head(rows)


def stack(*kinds):
    return lambda: keras.Sequential([keras.Input((1,)), *(kind() for kind in kinds), layers.Flatten(), layers.Dense(2)])


def without_input():
    model = keras.Sequential([layers.Flatten(), layers.Embedding(3000, 2), layers.Flatten(), layers.Dense(2)])
    model.build((None, 1))
    return model


@pytest.mark.parametrize("policy", [None, "mixed_bfloat16", "mixed_float16"])
@pytest.mark.parametrize("model_fn", [stack(Tokens), stack(layers.Flatten, OwnTable), without_input, Whole])
def test_a_step_moves_the_rows_of_its_ids(model_fn, policy):
    def make():
        if policy:
            keras.config.set_dtype_policy(policy)
        return model_fn()

    settings = {"loss_fn": "mse", "optimizer_fn": keras.optimizers.SGD, "precision": "fp32" if policy else "bf16"}
    model, learner = learning(make, columns := [IDS, np.ones((8, 2))], **settings)
    before = model.get_weights()[0]
    for _ in range(3):  # the first may only find the loss's scale
        learner.step([columns], 0, None)
    assert np.flatnonzero((model.get_weights()[0] != before).any(1)).tolist() == IDS[:, 0].tolist()
    assert keras.config.dtype_policy().name == "float32"
    if policy and model_fn is not Whole:
        assert model.layers[-1].dtype_policy.name == policy


def test_bf16_is_for_the_steps_alone():
    def make():
        recurrent = layers.Bidirectional(layers.GRU(2))
        return keras.Sequential([keras.Input((4, 1)), recurrent, layers.BatchNormalization(), layers.Dense(1)])

    model, learner = learning(make, columns := [X, X[:, 0]], loss_fn="mse", precision="bf16")
    wide = float(ops.mean((model(X[..., None], training=True)[:, 0] - X[:, 0]) ** 2))
    assert 1e-6 < abs(float(learner.step([columns], 0, None)) / wide - 1) < 0.1
    wanted = float(ops.mean((model(X[..., None])[:, 0] - X[:, 0]) ** 2))
    assert validated(learner, [columns])["loss"] == pytest.approx(wanted, rel=1e-5)


def test_large_classes_are_not_rounded():
    def make():
        return keras.Sequential([keras.Input((4,)), layers.Dense(3000, dtype="mixed_bfloat16")])

    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, dtype="bfloat16")
    model, learner = learning(make, columns := [X, IDS[:, 0]], loss_fn=loss, optimizer_fn=keras.optimizers.SGD)
    learner.step([columns], 0, None)
    assert np.flatnonzero(model.get_weights()[1] > 0).tolist() == IDS[:, 0].tolist()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_narrow_model_takes_the_steps_of_a_wide_one(dtype, tmp_path):
    def after_steps(dtype):
        def make():
            scaled = layers.Normalization(mean=0.5, variance=4.0, dtype=dtype)
            dense = layers.Dense(1, kernel_initializer="ones", dtype=dtype)
            model = keras.Sequential([keras.Input((4,), dtype=dtype), scaled, dense])
            model.compile(keras.optimizers.Adam(1e-5), "mse")
            model.optimizer.build(model.trainable_variables)
            return model

        model, learner = learning(make, columns := [X, X[:, 0]])
        for _ in range(10):
            learner.step([columns], 0, None)
        return model

    model = after_steps(dtype)
    assert flat(model) == pytest.approx(flat(after_steps("float32")), abs=1e-7)
    model.save(tmp_path / "m.keras")
    assert keras.saving.load_model(tmp_path / "m.keras")(X).numpy() == pytest.approx(model(X).numpy(), abs=1e-7)


def test_a_frozen_part_keeps_its_narrow_weights_beside_a_head_that_is_widened():
    inputs = keras.Input((4,), dtype="bfloat16")
    base = keras.Sequential([keras.layers.Dense(8, dtype="bfloat16"), keras.layers.Dense(4, dtype="bfloat16")])
    base.trainable = False
    model = keras.Model(inputs, keras.layers.Dense(1, dtype="bfloat16")(base(inputs) + inputs))
    widen(model)
    assert [variable.dtype for variable in model.weights] == ["bfloat16"] * 4 + ["float32"] * 2
    model.compile(keras.optimizers.Adam(0.05), "mse")
    losses = model.fit(np.eye(4), np.full(4, 3.0), epochs=40, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 10
