"""Scala and Java jobs, on Spark 4 with Scala 2.13 and on Spark 3.5 with Scala 2.12."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from processes import alive, eventually

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
MODELS = ["--py-files", f"{ROOT}/python/examples/rings.py,{ROOT}/python/tests/clusters/verdicts.py"]
LOCAL = ["--master", "local[2]", "--conf=spark.ui.enabled=false", "--conf=spark.log.level=WARN"]

PYTHON_JOB = """if True:
    import sys, torch, sparsewire as sw
    from pyspark.ml import Pipeline
    from pyspark.ml.feature import VectorAssembler
    from pyspark.sql import SparkSession

    folder, task = sys.argv[1:]
    df = SparkSession.builder.getOrCreate().range(0, 2000, 1, 2).selectExpr("randn(3) AS x", "randn(4) AS y")
    df = df.selectExpr("*", "int(x > y) AS label")
    if task == "save":
        net = sw.TorchEstimator(model_fn=lambda: torch.nn.Linear(2, 1), task="binary", learning_rate=0.02, epochs=3)
        pipeline = Pipeline(stages=[VectorAssembler(inputCols=["x", "y"], outputCol="features"), net])
        pipeline.save(f"{folder}/from-python-unfitted")
        pipeline.fit(df).save(f"{folder}/from-python")
    else:
        assert sw.load_pipeline(f"{folder}/from-jvm").transform(df).where("prediction = label").count() > 1940
"""
SOLVER = """max_iter: 300 base_lr: 0.1 momentum: 0.9 lr_policy: "poly" power: 1 net_param {
  layer { name: "rows" type: "Input" top: "features" top: "label" input_param { shape { dim: 32 dim: 2 } shape { dim: 32 } } }
  layer { name: "scores" type: "InnerProduct" bottom: "features" top: "scores" inner_product_param { num_output: 2 } }
  layer { name: "loss" type: "SoftmaxWithLoss" bottom: "scores" bottom: "label" top: "loss" }
}"""  # noqa: E501
KERAS = """if True:
    import sys, keras
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.Adam(0.05), "binary_crossentropy")
    model.save(sys.argv[1])
"""


@pytest.fixture
def homes(spark_home, tools):
    return {"2.13": spark_home, "2.12": next(tools.glob("spark-3.5.*/pyspark"))}


def scala_jar(home, folder):
    command = [ROOT / "sparkjob/jvm/examples/compile", home, HERE / "ScalaJob.scala", jar := folder / "job.jar"]
    subprocess.run(command, check=True, timeout=200)
    return jar


def java_jar(home, folder, name="JavaJob"):
    classpath = f"{home}/jars/*:{ROOT}/sparkjob/jvm/target/sparsewire.jar"
    subprocess.run(
        ["javac", "-proc:none", "-cp", classpath, "-d", folder, HERE / f"{name}.java"], check=True, timeout=99
    )
    subprocess.run(["jar", "cf", "job.jar", f"{name}.class"], cwd=folder, check=True, timeout=60)
    return folder / "job.jar"


def test_a_scala_job_on_spark_3_5_shares_pipelines_with_python(homes, run_job, tmp_path):
    def python_job(task):
        command = ["sparsewire", "submit", *LOCAL, *MODELS, tmp_path / "job.py", tmp_path, task]
        subprocess.run(command, env=os.environ | env, cwd=tmp_path, check=True, timeout=200)

    env = {"SPARK_HOME": str(homes["2.12"]), "XDG_CACHE_HOME": str(tmp_path)}
    (tmp_path / "job.py").write_text(PYTHON_JOB)
    python_job("save")
    launcher = ["sparsewire", "submit", *LOCAL, *MODELS, "--class", "ScalaJob"]
    assert run_job(*launcher, script=scala_jar(homes["2.12"], tmp_path), env=env).scala.startswith("2.12.")
    python_job("load")


def test_a_scala_job_on_spark_4_in_yarn_cluster_mode(homes, mini_cluster, yarn, run_job, tmp_path):
    launcher = ["sparsewire", "submit", *yarn, *MODELS, "--deploy-mode=cluster", "--worker-memory=1g"]
    jar, env = scala_jar(homes["2.13"], tmp_path), {"HADOOP_CONF_DIR": str(tmp_path / "conf")}
    with mini_cluster(tmp_path, "127.0.0.2"):
        result = run_job(*launcher, "--class", "ScalaJob", script=jar, folder="hdfs:///job", env=env)
    assert result.scala.startswith("2.13.")


@pytest.mark.parametrize("scala", ["2.13", "2.12"])
def test_a_java_job(scala, homes, run_job, tmp_path):
    (tmp_path / "solver.prototxt").write_text(SOLVER)
    if scala == "2.13":  # TensorFlow takes long to start
        subprocess.run([sys.executable, "-c", KERAS, tmp_path / "model.keras"], check=True, timeout=100)
    launcher = ["sparsewire", "submit", *LOCAL, *MODELS, "--class", "JavaJob"]
    result = run_job(*launcher, script=java_jar(homes[scala], tmp_path), env={"SPARK_HOME": str(homes[scala])})

    assert min(result.caffe, result.keras if scala == "2.13" else 1) > 0.97
    assert (result.verdicts, result.unfitted) == (2000, True)
    assert result.labels == ["no", "yes"]
    assert result.columns == ["features", "label", "answer", "guess", "probability", "rawPrediction", "guessLabel"]
    assert len(result.summary["history"]) == 4
    assert result.summary["metrics"]["accuracy"] > 0.95
    assert 0 < result.progress[0] <= result.progress[-1] <= result.summary["steps"]
    starts = [
        "IllegalArgumentException: epochs must be a whole number",
        'IllegalArgumentException: modelFn is "absent:f", which cannot be imported',
        'IllegalArgumentException: column "other" (features_col)',
        "SparsewireException: TypeError: ",
        "SparsewireException: ",
        "SparsewireException: the thread was interrupted",
    ]
    assert [failure[: len(start)] for failure, start in zip(result.failures, starts, strict=True)] == starts
    assert "cancel" in result.failures[4]
    assert result.interrupted
    assert result.children
    eventually(lambda: not any(psutil.pid_exists(pid) and alive(psutil.Process(pid)) for pid in result.children))


def test_stages_that_a_release_saved_from_java_predict_as_they_did(spark_home, tmp_path):
    stored, jar = HERE.parent / "fixtures/jvm", java_jar(spark_home, tmp_path, "ReleasedJob")
    assert stored.exists()
    flags = [*LOCAL, "--py-files", HERE.parent / "released_jvm.py", "--class", "ReleasedJob"]
    command = ["sparsewire", "submit", *flags, jar, stored, tmp_path / "found.json"]
    subprocess.run(command, env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)}, cwd=tmp_path, check=True, timeout=200)
    found, then = (json.loads(file.read_text()) for file in (tmp_path / "found.json", stored.with_suffix(".json")))
    assert found["predictions"] == [[pytest.approx(output, abs=1e-5), label] for output, label in then["predictions"]]
    assert (found["labels"], found["settings"]) == (then["labels"], then["settings"])
    assert found["summary"].items() >= then["summary"].items()
    assert found["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("python", "cause"), [("/absent/python", "No such file"), ("bare", "No module named 'sparsew")]
)
def test_a_missing_python_or_package_is_named(python, cause, homes, bare_python, tmp_path):
    python = bare_python if python == "bare" else python
    flags = ["--no-runtime", *LOCAL, f"--conf=spark.pyspark.python={python}", "--class", "JavaJob"]
    command = ["sparsewire", "submit", *flags, java_jar(homes["2.13"], tmp_path), tmp_path]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200).stderr
    assert cause in next(line for line in log.splitlines() if f"cannot run Sparsewire with {python}: " in line)
