"""The stages among Spark's own."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from models import accuracy, estimator, frame
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import BinaryClassificationEvaluator, MulticlassClassificationEvaluator
from pyspark.ml.feature import StringIndexer, VectorAssembler
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder
from pyspark.sql import functions as F

import sparsewire as sw

FORMAT_1 = Path(__file__).parent / "fixtures" / "model-format-1"


def test_a_pipeline_fits_saves_and_loads(spark, tmp_path):
    df = frame(spark).select(
        *(F.col("features")[i].alias(f"x{i}") for i in range(4)),
        F.when(F.col("label") == 1, "yes").otherwise("no").alias("answer"),
    )
    stages = [
        StringIndexer(inputCol="answer", outputCol="label"),
        VectorAssembler(inputCols=["x0", "x1", "x2", "x3"], outputCol="features"),
        estimator(probability_col="probability", lr_schedule="cosine"),
    ]
    Pipeline(stages=stages).save(str(tmp_path / "pipeline"))
    fitted = Pipeline.load(str(tmp_path / "pipeline")).fit(df)
    fitted.save(str(tmp_path / "fitted model"))
    loaded = PipelineModel.load(str(tmp_path / "fitted model"))

    predictions = loaded.transform(df).cache()
    assert predictions.collect() == fitted.transform(df).collect()
    assert loaded.stages[-1].summary == fitted.stages[-1].summary
    assert MulticlassClassificationEvaluator(metricName="accuracy").evaluate(predictions) > 0.97
    assert MulticlassClassificationEvaluator(metricName="logLoss").evaluate(predictions) < 0.2
    assert BinaryClassificationEvaluator(rawPredictionCol="probability").evaluate(predictions) > 0.99


def test_cross_validation_picks_the_better_setting(spark, tmp_path):
    stage = estimator(optimizer_fn=lambda params: torch.optim.SGD(params, 0.003), batch_size=32)
    grid = ParamGridBuilder().addGrid(stage.epochs, [1, 40]).build()
    validator = CrossValidator(
        estimator=stage,
        estimatorParamMaps=grid,
        evaluator=MulticlassClassificationEvaluator(),
        numFolds=2,
        parallelism=2,
        seed=0,
    )
    validator.fit(frame(spark)).save(str(tmp_path / "validated"))
    loaded = CrossValidatorModel.load(str(tmp_path / "validated"))
    assert loaded.avgMetrics[1] > loaded.avgMetrics[0] + 0.05
    assert len(loaded.bestModel.summary.history) == 40


def test_params_follow_sparks_conventions():
    stage = estimator()
    changed = stage.copy({stage.epochs: 9}).setParams(seed=3)
    assert [s.getOrDefault(name) for s in (stage, changed) for name in ("epochs", "seed")] == [6, 0, 9, 3]
    assert "batch_size: rows in each of a worker's batches (default: 32, current: 16)" in stage.explainParams()
    with pytest.raises(ValueError, match="no setting 'epoch'"):
        stage.setParams(epoch=1)


def test_transform_uses_the_module_as_it_is_now_and_overwrites_nothing(spark):
    fitted = sw.TorchModel.load(str(FORMAT_1))
    before = fitted.transform(frame(spark))
    with torch.no_grad():
        fitted.module[2].bias += torch.tensor([1e6, 0])
    assert {row.prediction for row in fitted.transform(frame(spark)).collect()} == {0}
    assert accuracy(before) > 0.97
    with pytest.raises(sw.DataError, match='column "output" exists already'):
        fitted.transform(before)


def test_format_1_opens_whole(spark):
    fitted = sw.TorchModel.load(str(FORMAT_1))
    assert accuracy(fitted.transform(frame(spark))) > 0.97
    assert len(fitted.summary.history) == 6
    assert safetensors.torch.load_file(FORMAT_1 / "weights.safetensors").keys() == fitted.module.state_dict().keys()


def test_saving_and_loading_refuse_what_would_lose_something(spark, tmp_path):
    path = str(shutil.copytree(FORMAT_1, tmp_path / "model"))
    fitted = sw.TorchModel.load(path)
    with pytest.raises(Exception, match="already exists"):
        fitted.save(path)
    fitted.write().overwrite().save(path)
    with pytest.raises(sw.SparsewireError, match="not a TorchEstimator"):
        sw.TorchEstimator.load(path)
    Path(path, "weights.safetensors").unlink()
    with pytest.raises(sw.SparsewireError, match=r"has no weights\.safetensors"):
        sw.TorchModel.load(path)

    newer = shutil.copytree(FORMAT_1, tmp_path / "newer")
    metadata = json.loads((newer / "metadata/part-00000").read_text())
    metadata["sparsewire"]["format"] = 3
    (newer / "metadata/part-00000").write_text(json.dumps(metadata))
    with pytest.raises(sw.SparsewireError, match="has format 3"):
        sw.TorchModel.load(str(newer))
