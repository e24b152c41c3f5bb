"""What `model.fit` promises holds in a fit with several workers."""

import json
import sys

import keras
import numpy as np
import pytest
from keras import layers
from pyspark import TaskContext, cloudpickle

import sparsewire as sw

cloudpickle.register_pickle_by_value(sys.modules[__name__])
X = np.random.default_rng(0).standard_normal((600, 4)).astype(np.float32)
NOISY, HELD = (X[:, 0] - X[:, 1] + X[:, 2] * X[:, 3] > 0).astype(float), np.arange(600) % 3 == 0


def table(spark, **columns):
    return spark.createDataFrame(list(zip(*(c.tolist() for c in columns.values()), strict=True)), list(columns))


def estimator(model_fn, **settings):
    return sw.KerasEstimator(model_fn=model_fn, **{"num_workers": 2, "verbose": False, "balance": "off"} | settings)


def test_constraints_and_compiled_metrics_hold_for_the_returned_model(spark):
    def make():
        hidden = layers.Dense(64, kernel_constraint="unit_norm")
        model = keras.Sequential([keras.Input((4,)), hidden, layers.Dense(1, "sigmoid", kernel_constraint="non_neg")])
        model.compile("adam", "bce", metrics=[keras.metrics.AUC(name="area")], weighted_metrics=["precision"])
        return model

    weight = 1 + 4 * NOISY
    stage = estimator(make, weight_col="w", validation="held", monitor="max:area", epochs=3, learning_rate=0.02)
    fitted = stage.fit(table(spark, features=X, label=NOISY, w=weight, held=HELD))
    first, _, last, _ = fitted.model.get_weights()
    assert np.linalg.norm(first, axis=0) == pytest.approx(1, abs=1e-5)
    assert last.min() >= 0
    wanted = fitted.model.evaluate(X[HELD], NOISY[HELD], 200, 0, weight[HELD], return_dict=True)
    assert fitted.summary.validation_loss == pytest.approx(wanted.pop("loss") / weight[HELD].mean(), rel=1e-4)
    assert fitted.summary.metrics == pytest.approx(wanted, rel=1e-4)
    assert fitted.summary.best_epoch == 1 + np.argmax([epoch["area"] for epoch in fitted.summary.history])


def drifting(rate, **options):
    """Each step raises its one weight by the rate."""

    def make():
        model = keras.Sequential([keras.Input((1,)), layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
        model.compile(keras.optimizers.SGD(rate, **options), lambda label, output: -output)
        return model

    return make


def test_the_moving_average_is_returned(spark):
    """With a momentum of 1 it stays where the first step led, while the weight itself goes beyond 100."""
    stage = estimator(drifting(1.0, use_ema=True, ema_momentum=1.0), task="regression", batch_size=3)
    fitted = stage.fit(table(spark, features=np.ones(600), label=np.ones(600)))
    assert fitted.summary.loss < -20
    assert fitted.model.get_weights()[0].item() == pytest.approx(1, abs=20)


def stopping_after(steps):
    return keras.optimizers.schedules.PiecewiseConstantDecay([steps - 1], [1.0, 0.0])


def test_a_schedule_and_an_average_go_on_after_a_resume(spark, tmp_path):
    make = drifting(stopping_after(10), use_ema=True, ema_momentum=0.1)
    stage = estimator(make, task="regression", batch_size=30, num_workers=1, checkpoint_dir=tmp_path)
    df = table(spark, features=np.ones(600), label=np.ones(600))
    first, second = (stage.setParams(epochs=epochs).fit(df) for epochs in (1, 2))
    assert (first.summary.steps, second.summary.steps) == (20, 40)
    assert [fitted.model.get_weights()[0].item() for fitted in (first, second)] == pytest.approx([10, 10], abs=0.5)


def test_the_callback_goes_on_in_the_schedule():
    make, ones = drifting(stopping_after(15)), np.ones((10, 1))
    with sw.Job(result := make()) as job:
        for attempt in range(2):
            with sw.Worker(job.ticket, model := make(), attempt=attempt) as worker:
                model.fit(ones, ones, 1, verbose=0, callbacks=[sw.KerasCallback(worker)])
        job.pull(result)
    assert result.get_weights()[0].item() == pytest.approx(15, abs=0.5)


def test_a_stage_that_paired_its_inputs_in_order_predicts_as_it_did(spark, tmp_path):
    def make():
        price, age = keras.Input((1,), name="price"), keras.Input((1,), name="age")
        return keras.Model([price, age], price + 0 * layers.Dense(1)(age))

    df = table(spark, age=np.ones(8), price=np.full(8, 2.0), label=np.ones(8))
    with pytest.raises(ValueError, match='features_col has "age" in another place'):
        estimator(make, task="regression", features_col=["age", "label"]).fit(df)
    estimator(make, task="regression", features_col=["age", "price"], num_workers=1).fit(df).save(str(tmp_path / "m"))
    assert sw.KerasModel.load(str(tmp_path / "m")).transform(df).first().prediction == 2

    (file,) = (tmp_path / "m/metadata").glob("part-*")
    metadata = json.loads(file.read_text())
    del metadata["sparsewire"]["state"]["inputs_in_order"]
    file.write_text(json.dumps(metadata))
    file.with_name(f".{file.name}.crc").unlink()
    assert sw.KerasModel.load(str(tmp_path / "m")).transform(df).first().prediction == 1


def scorer():
    x = keras.Input((4,), name="rows")
    return keras.Model(x, layers.Dense(1)(layers.Dense(200, trainable=False)(layers.Dense(200, trainable=False)(x))))


def test_a_model_without_a_fit_transforms_and_predict_fn_makes_columns(spark):
    stage, df = sw.KerasModel(model_fn=scorer), table(spark, features=X)
    wanted = stage.model.predict(X, verbose=0)
    assert np.array([row.output for row in stage.transform(df).collect()]) == pytest.approx(wanted, abs=1e-4)

    def sign(model, batch):
        import tensorflow as tf

        return {"score": (score := model(batch)[:, 0]), "sign": tf.where(score > 0, "plus", "minus")}

    found = stage.setParams(predict_fn=sign).transform(df)
    assert found.dtypes[1:] == [("score", "float"), ("sign", "string")]
    assert [row.sign for row in found.collect()] == ["plus" if score > 0 else "minus" for score in wanted]
    assert stage._delivery.shipped < 10_000


def test_labels_from_text_train_a_model_whose_file_only_the_driver_has(spark, tmp_path):
    scorer().save(file := tmp_path / "source.keras")

    def make():
        return keras.saving.load_model(tmp_path / "absent.keras" if TaskContext.get() else file)

    def decode(rows, labels):
        return {"rows": np.array(rows), "labels": labels and [word == "yes" for word in labels]}

    df = table(spark, features=X, label=np.where(X[:, 0] > 0, "yes", "no"))
    fitted = estimator(make, decode_fn=decode, task="binary", learning_rate=0.02, epochs=4).fit(df)
    fitted.save(str(tmp_path / "stage"))
    file.unlink()
    rows = sw.KerasModel.load(str(tmp_path / "stage")).transform(df).collect()
    assert np.mean([row.prediction == (row.label == "yes") for row in rows]) > 0.93
