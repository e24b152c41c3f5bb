"""CaffeEstimator and CaffeModel, on Spark."""

import io
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from models import accuracy, column, table
from PIL import Image
from prototxt import conv, dense, inputs, layer, lstm, relu, softmax_loss, solver
from pyspark import cloudpickle
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.functions import array_to_vector
from torch import nn

import sparsewire as sw

cloudpickle.register_pickle_by_value(sys.modules[__name__])
FORMAT_1 = Path(__file__).parent / "fixtures" / "caffe-model-format-1"
SOLVER = 'type: "Adam" base_lr: 0.01 momentum: 0.9 lr_policy: "poly" power: 1 max_iter: 120 solver_mode: GPU'
#: An image's class is its brightest channel.
LABELS = np.arange(240) % 3
PIXELS = np.random.default_rng(0).integers(160, size=(240, 3, 8, 8)) + 90 * np.eye(3, dtype=int)[LABELS, :, None, None]
TRANSFORM = "transform_param { scale: 0.01 mean_value: 110 crop_size: 6 mirror: true }"
BODY = (
    conv("data", "conv", 8)
    + layer("BatchNorm", "conv", "conv", "batch_norm_param { moving_average_fraction: 0.9 }", "norm")
    + relu("conv")
    + dense("conv", "hidden", 48)
    + layer("TanH", "hidden", "hidden", name="tanh")
    + layer("Dropout", "hidden", "hidden", "dropout_param { dropout_ratio: 0.1 }", "drop")
    + dense("hidden", "scores", 3)
    + layer("Accuracy", "scores label", "right", "include { phase: TEST }")
    + softmax_loss("scores")
)
CNN = (
    layer("Data", "", "data label", f'data_param {{ source: "gone" batch_size: 16 backend: LMDB }} {TRANSFORM}') + BODY
)


def estimator(folder, net=CNN, text=SOLVER, **settings):
    return sw.CaffeEstimator(solver=solver(folder, net, text), **{"num_workers": 2, "verbose": False} | settings)


def png(image):
    Image.fromarray(image.transpose(1, 2, 0)[..., ::-1].astype(np.uint8)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.fixture(scope="module")
def images(spark):
    return table(spark, features=PIXELS.reshape(240, -1), label=LABELS)


@pytest.fixture(scope="module")
def fitted(images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    stage = estimator(folder, text=f"{SOLVER} test_interval: 40", validation=0.2, task="multiclass", balance="off")
    model = stage.fit(images)
    shutil.rmtree(folder)
    return model


def test_each_worker_takes_max_iter_steps_and_validates_at_each_test_interval(fitted, images):
    summary = fitted.summary
    assert (summary.rule, summary.steps, summary.samples) == ("whiten", 240, 240 * 16)
    assert [line["epoch"] for line in summary.history] == [1, 2, 3]
    assert summary.history[-1]["right"] > 0.95
    assert summary.validation_loss < 0.2
    assert MulticlassClassificationEvaluator(metricName="logLoss").evaluate(fitted.transform(images)) < 0.2


def test_every_form_of_an_image_gives_the_nets_own_blobs(fitted, spark, tmp_path):
    pixels = PIXELS[:4]
    for i, image in enumerate(pixels):
        (tmp_path / f"{i}.png").write_bytes(png(image))
    raw = [image.transpose(1, 2, 0).astype(np.uint8).tobytes() for image in pixels]
    df = table(spark, flat=pixels.reshape(4, -1), shaped=pixels, file=list(map(png, pixels)), raw=raw)
    df = df.withColumn("vector", array_to_vector("flat"))
    read = spark.read.format("image").load(str(tmp_path)).orderBy("image.origin")
    blobs = fitted.module.blobs(pixels)
    for rows, name in *((df, name) for name in df.columns), (read, "image"):
        found = fitted.copy().setParams(features_col=name, output_col=["scores", "conv"]).transform(rows).collect()
        for blob in "scores", "conv":
            np.testing.assert_allclose(
                [row[blob] for row in found], blobs[blob].detach().flatten(1), atol=1e-4, err_msg=name
            )
        assert [row.prediction for row in found] == [0, 1, 2, 0]


def test_a_row_of_another_length_is_skipped_even_alone(fitted, spark):
    df = table(spark, features=[[1.0] * 191])
    assert fitted.copy().setParams(on_bad_rows="skip").transform(df).first().prediction is None


def test_the_exports_agree_with_transform(fitted, images, tmp_path):
    expected = column(fitted.transform(images.drop("label").limit(5)), "output")
    for name in "m.caffemodel", "m.onnx", "m.pt2":
        fitted.export(tmp_path / name)
    x = PIXELS[:5].astype(np.float32)
    net = sw.caffe.load(
        solver(tmp_path, CNN, "").with_name("net.prototxt"), tmp_path / "m.caffemodel", input_shape=(3, 8, 8)
    )
    (onnx,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"data": x})
    program = torch.export.load(tmp_path / "m.pt2").module()
    for found in net(x).detach(), onnx, program(torch.from_numpy(x)).detach():
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_fine_tuning_matches_layers_by_name(fitted, images, tmp_path):
    fitted.export(weights := tmp_path / "start.caffemodel")
    wider = CNN.replace("num_output: 3", "num_output: 4").replace(
        "convolution_param", "param { lr_mult: 0 } convolution_param"
    )
    with pytest.raises(ValueError, match=r'layer "scores" has a blob of shape \(3, 48\) in start.* but \(4, 48\)'):
        estimator(tmp_path, wider, init_from=weights).fit(images)
    with pytest.warns(UserWarning, match='start.caffemodel has no weights for layer "new"'):
        tuned = estimator(tmp_path, wider.replace('name: "scores"', 'name: "new"'), init_from=weights).fit(images)
    assert torch.equal(*(model.module.layers["conv"].tensors()[0] for model in (fitted, tuned)))
    assert accuracy(tuned.transform(images)) > 0.95


def test_a_checkpoint_goes_on_when_max_iter_is_raised(images, tmp_path):
    def fit(steps):
        text = f'base_lr: 0.01 lr_policy: "fixed" max_iter: {steps} iter_size: 2'
        return estimator(tmp_path, text=text, checkpoint_dir=tmp_path / "run", rule="pruned", balance="off").fit(images)

    first = fit(10)
    with pytest.warns(UserWarning, match="trained nothing .* raise max_iter"):
        assert torch.equal(fit(10).module(PIXELS), first.module(PIXELS))
    assert (first.summary.steps, first.summary.samples, fit(30).summary.steps) == (20, 20 * 32, 60)


class Doubled(nn.Module):
    def forward(self, x):
        return 2 * x


def test_a_pipeline_with_a_registered_layer_is_saved_and_needs_no_files_once_fitted(spark, tmp_path):
    sw.caffe.register("Doubled", Doubled)
    x = np.random.default_rng(0).normal(size=(200, 2))
    df = table(spark, a=x[:, 0], b=x[:, 1], label=x @ [3, -1] + 2)
    net = inputs(x=(20, 2), y=(20,)) + layer("Doubled", "x", "twice") + dense("twice", "guess", 1)
    text = 'base_lr: 0.05 lr_policy: "fixed" max_iter: 200'
    stage = estimator(tmp_path, net + layer("EuclideanLoss", "guess y", "loss"), text)
    Pipeline(stages=[VectorAssembler(inputCols=["a", "b"], outputCol="features"), stage]).save(str(tmp_path / "stages"))
    Pipeline.load(str(tmp_path / "stages")).fit(df).save(str(tmp_path / "fitted"))
    for file in tmp_path.glob("*.prototxt"):
        file.unlink()
    predictions = PipelineModel.load(str(tmp_path / "fitted")).transform(df)
    np.testing.assert_allclose(column(predictions, "prediction"), column(df, "label"), atol=0.2)


def test_a_model_of_format_1_still_loads(images):
    assert accuracy(sw.CaffeModel.load(str(FORMAT_1)).transform(images)) > 0.95


def test_a_caffe_on_spark_job_trains_on_its_own_dataframe(spark, tmp_path):
    image = f'name: "data" type: ENCODED_IMAGE channels: 3 height: 8 width: 8 out_height: 6 out_width: 6 {TRANSFORM}'
    tops = f'top {{ {image} }} top {{ name: "label" type: INT sample_num_axes: 0 }}'
    source = 'source_class: "com.yahoo.ml.caffe.DataFrameSource"'
    net = layer("CoSData", "", "data label", f'{source} cos_data_param {{ source: "gone" batch_size: 16 {tops} }}')
    df = table(spark, data=[*map(png, PIXELS)], label=list(map(str, LABELS)))
    predictions = estimator(tmp_path, net + BODY).fit(df).transform(df)
    assert np.mean(column(predictions, "prediction") == LABELS) > 0.95


def selecting(*expressions, phase="TRAIN"):
    """A net whose data layer has a dataframe_column_select in that phase."""
    chosen = {phase: " ".join(f'dataframe_column_select: "{text}"' for text in expressions)}
    block = "include {{ phase: {} }} memory_data_param {{ batch_size: 16 channels: 3 height: 8 width: 8 {} }}"
    return "".join(layer("MemoryData", "", "data label", block.format(p, chosen.get(p, ""))) for p in ("TRAIN", "TEST"))


@pytest.mark.parametrize("phase", ["TRAIN", "TEST"])
@pytest.mark.parametrize(
    ("expressions", "cause"),
    [
        (["kind - 1 as label"], r"pass df.selectExpr\('kind - 1 as label'\)"),
        (["features", "kind"], r"picks \['features', 'kind'\], but the fit would read the column \"label\""),
    ],
)
def test_a_selection_of_caffe_on_sparks_that_does_not_hold_is_refused(images, tmp_path, expressions, cause, phase):
    with pytest.raises(ValueError, match=cause):
        estimator(tmp_path, selecting(*expressions, phase=phase) + BODY).fit(images.withColumn("kind", images.label))


def test_a_selection_of_the_columns_that_a_fit_reads_is_accepted(images, tmp_path):
    df = images.selectExpr("features", "label as kind", "0 as label")
    fitted = estimator(tmp_path, selecting("Features", "kind") + BODY, label_col="kind", learning_rate=0.003).fit(df)
    assert np.mean(column(fitted.transform(df), "prediction") == LABELS) > 0.9


def test_an_image_that_cannot_be_decoded_is_a_bad_row(spark, tmp_path):
    df = table(spark, features=[png(PIXELS[0])[:40], *map(png, PIXELS[1:])], label=LABELS)
    fitted = estimator(tmp_path, on_bad_rows="skip").fit(df)
    assert fitted.summary.skipped_rows == 1
    assert [row.prediction is None for row in fitted.transform(df).take(2)] == [True, False]


def test_an_lstm_takes_a_sequence_in_each_row(spark, tmp_path):
    words = np.random.default_rng(0).integers(4, size=(200, 5))
    net = inputs(words=(5, 16), marks=(5, 16), label=(5, 16))
    net += layer("Embed", "words", "x", 'embed_param { input_dim: 4 num_output: 8 weight_filler { type: "gaussian" } }')
    net += (
        lstm("x marks", "h", 40)
        + dense("h", "scores", 4, "axis: 2")
        + softmax_loss("scores", "softmax_param { axis: 2 }")
    )
    df = table(spark, words=words, label=words[:, [0, 0, 1, 2, 3]])  # the word before
    scores = column(estimator(tmp_path, net).fit(df).transform(df), "output")
    assert np.mean(scores.reshape(-1, 5, 4).argmax(2)[:, 1:] == words[:, :-1]) > 0.95


def test_a_siamese_net_and_an_autoencoder_train(spark, tmp_path):
    x = np.eye(4)[np.random.default_rng(0).integers(4, size=(2, 200))]
    df = table(spark, left=x[0], right=x[1], alike=(x[0] == x[1]).all(1))
    shared = 'param { name: "w" } param { name: "b" }'
    net = inputs(left=(16, 4), right=(16, 4), alike=(16,)) + dense("left", "a", 3, more=shared)
    net += dense("right", "b", 3, more=shared) + layer("ContrastiveLoss", "a b alike", "loss")
    pairs = estimator(tmp_path, net, output_col=["a", "b"], learning_rate=0.03).fit(df).transform(df).cache()
    apart = np.linalg.norm(column(pairs, "a") - column(pairs, "b"), axis=1)
    assert np.array_equal(apart < 0.7, column(pairs, "alike"))

    net = inputs(left=(16, 4)) + dense("left", "code", 3) + dense("code", "back", 4)
    stage = estimator(tmp_path, net + layer("SigmoidCrossEntropyLoss", "back left", "loss"), learning_rate=0.05)
    assert np.array_equal(column(stage.fit(df).transform(df), "output") > 0, x[0])


def test_mistakes_name_their_cause(images, tmp_path):
    fixed = CNN.replace(
        relu("conv"), layer("Reshape", "conv", "conv", "reshape_param { shape { dim: 16 dim: -1 } }", "flat")
    )
    for net, settings, cause in (
        (CNN.replace("TanH", "Mish"), {}, 'net.prototxt, layer "tanh": "Mish" is not a layer'),
        (fixed, {}, "must take any number of rows"),
        (CNN, {"output_col": ["scores", "fc7"]}, '"fc7", which is not among the blobs'),
        (CNN, {"features_col": ["features", "label"]}, r"must list a column for each of the net's inputs \['data'\]"),
    ):
        with pytest.raises(ValueError, match=cause):
            estimator(tmp_path, net, **settings).fit(images)
    with pytest.raises((TypeError, ValueError), match="loss_fn"):
        estimator(tmp_path, loss_fn=print)
    with pytest.raises(sw.DataError, match=r'column "features": a row has 192 values, but .* takes \(3, 8, 9\)'):
        estimator(tmp_path, input_shape=(3, 8, 9)).fit(images)
    with pytest.raises(sw.DataError, match='layer "loss" got 3, but takes the whole numbers 0 to 2'):
        estimator(tmp_path).fit(images.withColumn("label", images.label + 1))


def test_executors_need_no_protobuf():
    code = "import sys, sparsewire.frameworks.caffe.framework; sys.exit('google.protobuf' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
