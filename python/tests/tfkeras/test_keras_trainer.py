"""Keras has the same tasks, settings and exports as PyTorch."""

import json
import subprocess
import sys

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from keras import layers, ops
from pyspark import cloudpickle
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from sklearn.metrics import log_loss, roc_auc_score

import sparsewire as sw

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # as if this were a notebook
X = np.random.default_rng(0).standard_normal((600, 4))
SIGN, MARKS = (X[:, 0] > 0).astype(float), (X[:, :3] > 0).astype(float)
#: With a rate that falls to 0, the result depends little on the workers' timing.
SETTLED = {"learning_rate": 0.1, "lr_schedule": "cosine", "epochs": 20}


def table(spark, **columns):
    return spark.createDataFrame(list(zip(*(c.tolist() for c in columns.values()), strict=True)), list(columns))


def column(df, name):
    return np.array([np.array(row[0]) for row in df.select(name).collect()])


def dense(width, *last, **options):
    return lambda: keras.Sequential([keras.Input((4,)), layers.Dense(width, **options), *(make() for make in last)])


def estimator(model_fn, **settings):
    plain = {"learning_rate": 0.05, "epochs": 6, "batch_size": 16, "num_workers": 2, "verbose": False, "balance": "off"}
    return sw.KerasEstimator(model_fn=model_fn, **plain | settings)


def logits(fitted):
    kernel, bias = fitted.model.get_weights()
    return X @ kernel + bias


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


@pytest.mark.parametrize(
    ("model_fn", "settings"),
    [
        (dense(1), {"task": "binary"}),
        (dense(1, lambda: layers.Activation("sigmoid"), layers.Flatten), {"task": "binary"}),
        (dense(1, activation="sigmoid"), {"loss_fn": "bce"}),
        (dense(1), {"loss_fn": keras.losses.BinaryCrossentropy(from_logits=True)}),
    ],
    ids=["a task", "a task and a hidden sigmoid", "a loss's name", "a loss on logits"],
)
def test_one_output_under_a_binary_loss_is_a_class(spark, model_fn, settings):
    df = table(spark, features=X, label=SIGN)
    fitted = estimator(model_fn, probability_col="p", **settings).fit(df)
    out = fitted.transform(df).cache()
    assert column(out, "p")[:, 1:] == pytest.approx(sigmoid(logits(fitted)), abs=1e-5)
    assert (column(out, "prediction") == SIGN).mean() > 0.95
    assert "task" not in settings or BinaryClassificationEvaluator().evaluate(out) > 0.99


def test_the_other_tasks(spark):
    df = table(spark, features=X, kind=X[:, :3].argmax(1), marks=MARKS, sign=SIGN)
    stage = estimator(dense(3, layers.Softmax), task="multiclass", label_col="kind", **SETTLED)
    out = stage.fit(df).transform(df).cache()
    assert column(out, "probability") == pytest.approx(column(out, "output"), abs=1e-6)
    assert (column(out, "prediction") == column(out, "kind")).mean() > 0.95
    out = estimator(dense(3), task="multilabel", label_col="marks").fit(df).transform(df).cache()
    assert column(out, "probability") == pytest.approx(sigmoid(column(out, "output")), abs=1e-6)
    assert (column(out, "prediction") == MARKS).mean() > 0.95
    out = estimator(dense(1), loss_fn="mse", label_col="sign").fit(df).transform(df).cache()
    assert column(out, "prediction") == pytest.approx(column(out, "output")[:, 0])
    with pytest.warns(UserWarning, match="set task to"):
        estimator(dense(1), loss_fn=lambda y, z: ops.abs(9 * y - z), label_col="sign", epochs=1).fit(df)


def heads(pack, **compiled):
    def make():
        x = keras.Input((4,))
        model = keras.Model(x, pack(layers.Dense(2, "softmax", name="kind")(x), layers.Dense(1, name="amount")(x)))
        if compiled:
            model.compile("adam", **compiled)
        return model

    return make


LOSSES = {"kind": "sparse_categorical_crossentropy", "amount": "mse"}


@pytest.mark.parametrize(
    ("model_fn", "settings"),
    [
        (heads(lambda a, b: [a, b]), {"loss_fn": list(LOSSES.values()), "label_col": ["kind", "amount"]}),
        (heads(lambda a, b: (a, b), loss=LOSSES), {"label_col": ["amount", "kind"]}),
        (heads(lambda a, b: {"kind": a, "amount": b}), {"loss_fn": LOSSES, "label_col": ["amount", "kind"]}),
    ],
    ids=["list", "compiled tuple", "dict"],
)
def test_several_labels_and_outputs(spark, model_fn, settings):
    df = table(spark, features=X, kind=SIGN, amount=X[:, 1])
    stage = estimator(model_fn, output_col=["scores", "estimate"], validation=0.2, metrics="accuracy", **settings)
    fitted = stage.setParams(**SETTLED).fit(df)
    out = fitted.transform(df).cache()
    assert column(out, "estimate")[:, 0] == pytest.approx(X[:, 1], abs=0.15)
    assert min((column(out, "prediction") == SIGN).mean(), fitted.summary.metrics["accuracy"]) > 0.93


def test_a_step_takes_the_rate_accumulates_clips_and_narrows(spark):
    def weights_after(**settings):
        plain = {"loss_fn": "mse", "optimizer_fn": keras.optimizers.SGD, "learning_rate": 0.1, "num_workers": 1}
        stage = estimator(dense(1, use_bias=False, kernel_initializer="zeros"), **plain | {"epochs": 1} | settings)
        return stage.fit(table(spark, features=X, label=X[:, 0])).model.get_weights()[0][:, 0]

    gradient = -2 * X.T @ X[:, 0] / 600
    assert weights_after(batch_size=100, accumulate=6) == pytest.approx(-0.1 * gradient, abs=1e-5)
    clipped = weights_after(batch_size=100, accumulate=6, clip_grad_norm=0.5)
    assert clipped == pytest.approx(-0.05 * gradient / np.linalg.norm(gradient), abs=1e-5)
    assert 1e-6 < abs(weights_after(batch_size=600, precision="bf16") + 0.1 * gradient).max() < 2e-3
    assert weights_after(batch_size=600, optimizer_fn=None) == pytest.approx(-0.1 * np.sign(gradient), rel=0.01)
    assert not weights_after(batch_size=600, warmup=0.5).any()


def test_metrics_are_of_the_returned_model(spark):
    noisy, held = (X[:, 0] + X[:, 1] * X[:, 2] > 0).astype(float), np.arange(600) % 3 == 0
    settings = {
        "metrics": ["auc", keras.metrics.Recall()],
        "monitor": "auc",
        "patience": 2,
        "epochs": 200,
        "staleness": 1,
    }
    fitted = estimator(dense(1), task="binary", validation="held", **settings).fit(
        table(spark, features=X, label=noisy, held=held)
    )
    chance, summary = sigmoid(logits(fitted))[held, 0], fitted.summary
    recall = (chance > 0.5)[noisy[held] == 1].mean()
    assert summary.metrics == pytest.approx({"auc": roc_auc_score(noisy[held], chance), "recall": recall})
    assert summary.validation_loss == pytest.approx(log_loss(noisy[held], chance), abs=1e-5)
    assert summary.best_epoch == 1 + np.argmax([epoch["auc"] for epoch in summary.history]) == len(summary.history) - 2


class TwoRates(keras.Model):
    """Trains its kernel and its bias with an optimizer each, and reports their rates."""

    def __init__(self):
        super().__init__()
        self.layer = layers.Dense(1)
        self(np.zeros((1, 4)))
        self.compile(keras.optimizers.SGD(1.0))
        self.second = keras.optimizers.SGD(0.5)

    def call(self, x):
        return self.layer(x)

    def train_step(self, data):
        with tf.GradientTape() as tape:
            loss = self.test_step(data)["loss"]
        gradients = tape.gradient(loss, self.layer.weights)
        for optimizer, gradient, weight in zip(
            (self.optimizer, self.second), gradients, self.layer.weights, strict=True
        ):
            optimizer.apply([gradient], [weight])
        return {"loss": self.optimizer.learning_rate + self.second.learning_rate}

    def test_step(self, data):
        errors = self(data[0])[:, 0] - data[1]
        return {"loss": ops.mean(errors**2), "bias": ops.mean(errors)}


def test_a_model_with_steps_and_optimizers_of_its_own(spark, tmp_path):
    fitted = estimator(TwoRates, validation=0.2, monitor="max:bias").fit(table(spark, features=X, label=X[:, 0] + 1))
    assert fitted.summary.loss == pytest.approx(0.05 + 0.025)
    assert fitted.summary.history[0]["bias"] < -0.1 < fitted.summary.metrics["bias"] < 0.1
    fitted.export(tmp_path / "m.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"features": np.float32(X[:5])})
    assert found[:, 0] == pytest.approx(X[:5, 0] + 1, abs=0.1)


class Peak(layers.Layer):
    def build(self, shape):
        self.peak = self.add_weight(shape=shape[-1:], initializer=keras.initializers.Constant(-np.inf), trainable=False)

    def call(self, x, training=False):
        if training:
            self.peak.assign(ops.maximum(self.peak, ops.max(x, 0)))
        return x


def test_a_running_maximum_comes_back(spark):
    stage = estimator(lambda: keras.Sequential([keras.Input((4,)), Peak(), layers.Dense(1)]), task="binary", epochs=1)
    assert stage.fit(table(spark, features=X, label=SIGN)).model.get_weights()[0] == pytest.approx(X.max(0))


def test_a_layer_that_is_unfrozen_is_named():
    model = dense(2, lambda: layers.Dense(1))()
    model.layers[0].trainable = False
    with sw.Job(model, period=1) as job:
        worker = sw.Worker(job.ticket, model)
        model.layers[0].trainable = True
        with pytest.raises(sw.SparsewireError, match=r'tensor "0\.kernel" was frozen'):
            worker.step()


SERVE = """if True:
    import sys
    sys.modules["sparsewire"] = sys.modules["pyspark"] = None
    import keras, numpy as np, onnxruntime

    x = np.ones((7, 4), np.float32).cumsum(0)
    print(keras.saving.load_model(f"{sys.argv[1]}/m.keras")(x).numpy().tolist())
    print(onnxruntime.InferenceSession(f"{sys.argv[1]}/m.onnx").run(None, {"features": x})[0].tolist())
"""


@pytest.mark.long
def test_a_model_is_exported_logged_and_started_from(spark, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    import mlflow

    df, x = table(spark, features=X, label=SIGN), np.ones((7, 4), np.float32).cumsum(0)
    stage = estimator(dense(1), task="binary", checkpoint_dir=tmp_path / "run", callbacks=[sw.MLflowCallback()])
    fitted = stage.fit(df)
    fitted.save(str(tmp_path / "saved"))
    for name in "m.keras", "m.onnx":
        sw.KerasModel.load(str(tmp_path / "saved")).export(tmp_path / name)
    lines = subprocess.check_output([sys.executable, "-c", SERVE, tmp_path], text=True, timeout=120).splitlines()
    logged = mlflow.pyfunc.load_model(f"runs:/{mlflow.last_active_run().info.run_id}/model").predict(x)
    for found in *map(json.loads, lines), logged:
        assert np.array(found) == pytest.approx(fitted.model(x).numpy(), abs=1e-4)
    assert len(lines) == 2

    for start in fitted, tmp_path / "saved", tmp_path / "m.keras", max(tmp_path.glob("run/checkpoint-*")):
        again = estimator(dense(1), task="binary", init_from=start, learning_rate=1e-9, epochs=1).fit(df)
        assert logits(again) == pytest.approx(logits(fitted), abs=1e-4)
    with pytest.raises(ValueError, match="init_from cannot be loaded into the model"):
        estimator(dense(2), task="binary", init_from=fitted).fit(df)
    with pytest.raises(ValueError, match="set init_from to that path"):
        estimator(lambda: sw.KerasModel.load(str(tmp_path / "saved")).model, task="binary").fit(df)


def test_a_rate_cannot_replace_a_schedule(spark):
    def scheduled():
        return keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.1, 100))

    with pytest.raises(ValueError, match="learning_rate needs an optimizer whose own rate is a number"):
        estimator(dense(1), task="binary", optimizer_fn=scheduled).fit(table(spark, features=X, label=SIGN))
