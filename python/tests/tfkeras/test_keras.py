"""Keras on TensorFlow. These run in a process of their own, which shows that they need no PyTorch."""

import sys
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
from keras import layers
from manual import blocks
from pyspark import cloudpickle
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from sklearn.datasets import load_digits

import sparsewire as sw

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # as if this were a notebook
DIGITS = load_digits()


class Scale(layers.Layer):
    def build(self, shape):
        self.factor = self.add_weight(shape=shape[-1:], initializer="ones", name="factor")

    def call(self, x):
        return x * self.factor


def cnn():
    convolution = [layers.Conv2D(16, 3), layers.BatchNormalization(momentum=0.9), layers.ReLU(), Scale()]
    head = [layers.Flatten(), layers.Dense(256, "relu"), layers.Dropout(0.1), layers.Dense(10, "softmax")]
    return keras.Sequential([keras.Input((8, 8, 1)), *convolution, *head])


def lstm():
    model = keras.Sequential([keras.Input((8, 8)), layers.LSTM(160), layers.Dense(10)])
    model.compile(keras.optimizers.Adam(0.005), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


@pytest.fixture(scope="module")
def digits(spark):
    rows = list(zip((DIGITS.data / 16).tolist(), DIGITS.target.tolist(), strict=True))
    return spark.createDataFrame(rows, "features array<float>, label int").randomSplit([0.8, 0.2], seed=0)


def score(predictions, metric="accuracy"):
    return MulticlassClassificationEvaluator(metricName=metric).evaluate(predictions)


def test_a_cnn_with_a_custom_layer_and_batchnorm_fits_saves_and_loads(digits, tmp_path):
    train, test = digits
    estimator = sw.KerasEstimator(
        model_fn=cnn,
        loss_fn="sparse_categorical_crossentropy",
        optimizer_fn=lambda: keras.optimizers.SGD(0.01, momentum=0.9),
        lr_schedule="cosine",
        probability_col="probability",
        validation=0.1,
        batch_size=8,
        epochs=12,
    )
    Pipeline(stages=[estimator]).fit(train).save(str(tmp_path / "pipeline"))
    (fitted,) = PipelineModel.load(str(tmp_path / "pipeline")).stages
    predictions, summary = fitted.transform(test).cache(), fitted.summary

    assert score(predictions) > 0.96
    assert score(predictions, "logLoss") < 0.2  # the softmax was not applied twice
    assert summary.reduction > 22
    assert summary.history[-1]["loss"] < summary.history[0]["loss"] / 10
    # So few rows are held out that one of them can make a later epoch look worse than the first.
    assert max(summary.history[-1]["validation_loss"], summary.validation_loss) < 0.3
    variance = fitted.model.layers[1].moving_variance.numpy()
    assert 0 < variance.min() <= variance.max() < 0.9
    (saved,) = tmp_path.glob("pipeline/stages/*/model.keras")
    row, plain = predictions.first(), keras.saving.load_model(saved, custom_objects={"Scale": Scale})
    assert plain(np.reshape(row.features, (1, 8, 8, 1))).numpy()[0] == pytest.approx(row.output, abs=1e-5)


@pytest.mark.long
def test_an_lstm_that_is_compiled_by_its_function(digits):
    train, test = digits
    fitted = sw.KerasEstimator(model_fn=lstm, lr_schedule="linear", batch_size=8, epochs=12).fit(train)
    assert score(fitted.transform(test)) > 0.93
    assert fitted.summary.reduction > 22
    assert "torch" not in sys.modules


def test_named_inputs_ids_and_weights(spark):
    def towers():
        inputs = {"x": keras.Input((1,), name="x"), "id": keras.Input((), dtype="int32", name="id")}
        return keras.Model(inputs, layers.Embedding(3, 1)(inputs["id"]) * inputs["x"])

    truth = [(i % 3, i / 300, (i % 3) * i / 300, 1.0) for i in range(300)]
    df = spark.createDataFrame(
        truth + [(*row[:2], 50.0, 0.0) for row in truth], "id int, x double, label double, w float"
    )
    settings = {"loss_fn": "mse", "optimizer_fn": lambda: keras.optimizers.SGD(0.5), "weight_col": "w", "epochs": 20}
    fitted = sw.KerasEstimator(model_fn=towers, features_col=["id", "x"], **settings).fit(df)
    assert fitted.model.get_weights()[0].ravel() == pytest.approx([0, 1, 2], abs=0.05)


def test_model_fit_with_the_callback():
    def make():
        model = cnn()
        model.layers[0].trainable = False
        model.layers[0].set_weights([np.random.default_rng(0).normal(0, 0.3, (3, 3, 1, 16)), np.zeros(16)])
        model.compile("adam", "sparse_categorical_crossentropy", steps_per_execution=3)
        return model

    def work(ticket, rank):
        with sw.Worker(ticket, models[rank], rank, wait_for=2) as worker:
            callbacks = [sw.KerasCallback(worker, batch_size=10)]
            return models[rank].fit(x[rank:1500:2], y[rank:1500:2], 10, 6, verbose=0, callbacks=callbacks).history

    x, y, models = DIGITS.images[..., None] / 16, DIGITS.target, [make() for _ in range(3)]
    with sw.Job(models[2], workers=2) as job, ThreadPoolExecutor() as pool:
        histories = list(pool.map(work, [job.ticket] * 2, range(2)))
        job.pull(models[2])

    assert (models[2](x[1500:]).numpy().argmax(1) == y[1500:]).mean() > 0.9
    assert (job.summary.steps, job.summary.samples) == (900, 9000)
    assert job.summary.history[0]["loss"] == pytest.approx(np.mean([h["loss"][0] for h in histories]), rel=0.01)
    assert ["0.kernel" in job.summary.tensors, "5.moving_variance" in job.summary.tensors] == [False, True]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_weights_keep_what_rounding_loses(dtype):
    def make():
        return keras.Sequential([keras.Input((4,)), layers.Dense(2, kernel_initializer="ones", dtype=dtype)])

    from sparsewire.core.tensors import adapt

    adapter, flat = adapt(model := make()), np.full(10, 1e-4, np.float32)
    adapter.bind(flat)
    for _ in range(200):
        adapter.add()
    assert model.get_weights()[0].astype(float) == pytest.approx(np.full((4, 2), 1.02), abs=0.005)
    flat[:] = 2
    adapter.add(0.25)
    assert model.get_weights()[0].astype(float) == pytest.approx(np.full((4, 2), 1.265), abs=0.005)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_fn": cnn}, "loss_fn must be set, or model_fn must compile"),
        ({"model_fn": lstm, "loss_fn": "hinges"}, "loss_fn must be a function or a Keras loss"),
        ({"model_fn": lstm, "step_fn": print}, "override the Keras model's train_step"),
        ({"model_fn": list}, "model_fn must return a keras.Model, got list"),
        (
            {"model_fn": lambda: keras.Sequential([layers.Dense(1)]), "loss_fn": "mse", "optimizer_fn": list},
            "no weights",
        ),
    ],
)
def test_a_bad_setting_is_named_on_the_driver(digits, settings, message):
    with pytest.raises(ValueError, match=message):
        sw.KerasEstimator(**settings).fit(digits[0])


def test_the_job_that_the_manual_moves_from_elephas_trains(digits):
    def make_keras_model():
        return keras.Sequential([keras.Input((64,)), layers.Dense(96, "relu"), layers.Dense(10, "softmax")])

    names = {"sw": sw, "keras": keras, "make_keras_model": make_keras_model, "df": digits[0]}
    exec(blocks("moving.md")[-1], names)
    assert (names["model"](DIGITS.data / 16).numpy().argmax(1) == DIGITS.target).mean() > 0.9
