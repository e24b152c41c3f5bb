"""Every copy of a Keras model is the same function."""

import functools
import os
import random

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from keras import layers, ops

import sparsewire as sw
from sparsewire.core.tensors import adapt
from sparsewire.frameworks.base import Input
from sparsewire.frameworks.keras import weights
from sparsewire.frameworks.keras.framework import Keras

X = (100 + 10 * np.random.default_rng(0).standard_normal((50, 4))).astype(np.float32)


class Drawn(layers.Layer):
    def __init__(self, temperature=1.0, **options):
        super().__init__(**options)
        self.temperature, self.shift = temperature, random.random()

    def build(self, shape):
        self._order = np.random.permutation(4).tolist()
        self.parts = {"matrix": np.random.default_rng().normal(size=(4, 4)), "bias": tf.random.normal((4,))}
        self.noise = np.float32(list(os.urandom(4)))

    def call(self, x):
        mixed = ops.take(x, list(self._order), axis=1) @ np.float32(self.parts["matrix"])
        return (mixed + self.parts["bias"] + self.shift + self.noise) / self.temperature


def drawn(temperature=1.0):
    return keras.Sequential([keras.Input((4,)), Drawn(temperature), layers.Dense(1)])


def adapted(rows=None):
    scaled, binned, known = layers.Normalization(), layers.Discretization(num_bins=3), layers.IntegerLookup()
    x = keras.Input((4,))
    if rows is not None:
        scaled.adapt(rows), binned.adapt(rows)
    else:
        binned.adapt(np.arange(9.0))
    known.set_vocabulary([0, 1, 2] if rows is None else [2, 0, 1])
    parts = [scaled(x), layers.Flatten()(layers.Embedding(4, 1)(known(binned(x))))]
    return keras.Model(x, layers.Dense(1)(layers.Concatenate()(parts)))


def same(first, second):
    return np.allclose(first(X), second(X), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(("source_fn", "model_fn"), [(drawn, drawn), (lambda: adapted(X), adapted)])
def test_files_and_init_from_carry_what_is_no_weight(source_fn, model_fn, tmp_path):
    source = Keras.build(source_fn, 1)
    weights.write_for_executors(source, tmp_path / "sent")
    weights.save(source, tmp_path / "m.keras")
    ways = [(weights.read_on_executor, tmp_path / "sent"), (weights.load, tmp_path / "m.keras")]
    start_from = functools.partial(Keras.start_from, moved={})
    for read, given in [*ways, (start_from, tmp_path / "m.keras"), (start_from, source)]:
        model = Keras.build(model_fn, 2)
        assert not same(model, source)
        read(model, given)
        assert same(model, source)
    assert not weights.builds_alike(source)


def test_adapted_layers_come_from_a_file_of_keras_and_go_to_an_export(tmp_path):
    (source := adapted(X)).save(tmp_path / "theirs.keras")
    Keras.start_from(model := Keras.build(adapted, 0), tmp_path / "theirs.keras", {})
    Keras.export(model, tmp_path / "ours.keras", (), ())
    assert same(model, source)
    assert same(keras.saving.load_model(tmp_path / "ours.keras"), source)


def test_init_from_leaves_a_setting_that_was_changed():
    source, model = Keras.build(drawn, 1), Keras.build(lambda: drawn(2.0), 2)
    Keras.start_from(model, source, {})
    assert (model.layers[0].temperature, model.layers[0].shift) == (2.0, source.layers[0].shift)


class Scaled(layers.Layer):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def call(self, x):
        return self.factor * x


def test_a_seed_fixes_even_a_generator_that_is_given_none():
    def make():
        x = keras.Input((4,))
        return keras.Model(x, layers.Dense(1)(Scaled(2.0)(x) * np.random.default_rng().normal(size=4)))

    first, second, other = (Keras.build(make, seed) for seed in (1, 1, 2))
    assert weights.builds_alike(first)
    assert (same(first, second), same(first, other)) == (True, False)


def test_an_export_that_keras_would_load_as_another_function_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r'Keras would load another "Drawn#0\.shift"'):
        Keras.export(Keras.build(drawn, 0), tmp_path / "m.keras", (), ())


def test_an_export_to_onnx_holds_the_constants(tmp_path):
    model = keras.Sequential([keras.Input((4,)), scaled := layers.Normalization(), Drawn(), layers.Dense(1)])
    scaled.adapt(X)
    Keras.export(model, tmp_path / "m.onnx", [Input("features", [4], "float32")], ())
    (found,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"features": X})
    assert found == pytest.approx(model(X).numpy(), abs=1e-3)


def table(rows, words="abc"):
    def make():
        given = keras.Input((), dtype="string")
        return keras.Model(given, layers.Embedding(rows, 2)(layers.StringLookup(vocabulary=list(words))(given)))

    return make


@pytest.mark.parametrize("name", [None, "m.keras", "m.weights.h5", "m.safetensors"])
def test_a_table_that_has_grown_keeps_its_old_rows(name, tmp_path):
    from safetensors.numpy import save_file

    source, model = Keras.build(table(4), 1), Keras.build(table(6, "ecdab"), 2)
    (old,), (built,) = source.get_weights(), model.get_weights()
    source.save(tmp_path / "m.keras"), source.save_weights(tmp_path / "m.weights.h5")
    save_file({"0.embeddings": old}, tmp_path / "m.safetensors")
    Keras.start_from(model, tmp_path / name if name else source, {})
    assert (model.get_weights()[0] == np.concatenate([old, built[4:]])).all()
    if name in (None, "m.keras"):
        assert model.layers[1].get_vocabulary()[1:] == list("abced")
    with pytest.raises(ValueError, match="init_from cannot be loaded into the model"):
        Keras.start_from(source, model, {})


@pytest.mark.parametrize("rate", [1.0, keras.optimizers.schedules.PolynomialDecay(1.0, 10, 1.0)])
def test_a_traced_step_is_damped_and_the_optimizer_keeps_its_rate(rate, tmp_path):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(rate), "mae")
    adapter, row = adapt(model), np.ones((1, 1))
    for factor in 1, 0.25:
        adapter.damp(factor)
        model.train_on_batch(row, -9 * row)
    assert float(model.optimizer.learning_rate) == 1
    adapter.undamp()
    model.train_on_batch(row, -9 * row)
    assert model.get_weights()[0].item() == -2.25
    model.save(tmp_path / "model.keras")
    assert len(keras.saving.load_model(tmp_path / "model.keras").optimizer.variables) == len(model.optimizer.variables)


def test_the_workers_share_all_state_but_that_of_batch_normalization():
    class Codebook(keras.layers.Layer):
        def build(self, _):
            self.codes = self.add_weight(shape=(2, 2), trainable=False)
            self.count = self.add_weight(shape=(), initializer="zeros", dtype="int64", trainable=False)

        def call(self, x):
            return x

    assert adapt(keras.Sequential([keras.Input((2,)), keras.layers.BatchNormalization(), Codebook()])).shared == "4"


def test_weights_without_a_name_have_the_same_names_in_every_copy():
    class Affine(keras.layers.Layer):
        def build(self, _):
            self.scale, self.shift = self.add_weight(shape=()), self.add_weight(shape=())

        def call(self, x):
            return self.scale * x + self.shift

    for _ in range(6):
        layout = adapt(keras.Sequential([keras.Input((2,)), Affine()])).layout
        assert [tensor["name"] for tensor in layout] == ["0.variable", "1.variable_1"]


def test_a_large_model_passes_in_fragments_and_keeps_its_constraints():
    def make():
        keras.utils.set_random_seed(0)
        return keras.Sequential([keras.Input((2000,)), layers.Dense(2200, kernel_constraint="non_neg")])

    model, other = make(), make()
    kernel = model.layers[0].kernel
    with sw.Job(model) as job:
        with sw.Worker(job.ticket, model) as worker:
            kernel.assign(kernel + 0.01)
            assert worker._staging._fragments
        job.pull(other)
    assert np.array_equal(other.layers[0].kernel.numpy(), np.maximum(0, kernel.numpy()))
