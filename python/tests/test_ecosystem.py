"""Callbacks, and the examples."""

import runpy
import sys
import threading
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch
from models import accuracy, estimator, frame
from sklearn.datasets import load_digits

import sparsewire as sw

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_callbacks_follow_a_fit_and_a_broken_one_costs_nothing(spark, tmp_path):
    heard = []

    class Listener(sw.Callback):
        def __getattribute__(self, name):
            if name.startswith("on_"):
                return lambda news: heard.append((name, news, threading.current_thread()))
            return super().__getattribute__(name)

    class Broken(sw.Callback):
        def on_epoch(self, epoch):
            raise OSError("the service is down")

    stage = estimator(callbacks=[Broken(), Listener()])
    with pytest.warns(RuntimeWarning, match="Broken.on_epoch raised OSError") as caught:
        fitted = stage.fit(frame(spark))
    names, news, threads = zip(*heard, strict=True)
    assert len(caught) == 1
    assert (names[:2], news[0]["epochs"], news[1].steps > 0) == (("on_start", "on_progress"), 6, True)
    assert [n for name, n in zip(names, news, strict=True) if name == "on_epoch"] == fitted.summary.history
    assert (names[-1], news[-1], set(threads)) == ("on_end", fitted, {threading.current_thread()})
    stage.save(str(tmp_path / "stage"))
    assert sw.TorchEstimator.load(str(tmp_path / "stage")).getOrDefault("callbacks") is None


@pytest.mark.long
def test_the_tracking_example_logs_to_tensorboard_and_mlflow(spark, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    runpy.run_path(f"{EXAMPLES}/tracking.py")["main"](["--logdir", str(tmp_path / "runs")])

    import mlflow
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    board = [event.value for event in EventAccumulator(str(tmp_path / "runs")).Reload().Scalars("validation_loss")]
    run = mlflow.last_active_run()
    logged = [metric.value for metric in mlflow.MlflowClient().get_metric_history(run.info.run_id, "validation_loss")]
    assert (len(board), board[-1] < board[0]) == (10, True)
    assert logged == pytest.approx(board)
    assert (run.data.params["epochs"], run.data.metrics["reduction"] > 1) == ("10", True)
    assert run.data.metrics["final_validation_loss"] < board[0]
    digits = load_digits()
    scores = mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/model").predict(np.float32(digits.data / 16))
    assert (scores.argmax(1) == digits.target).mean() > 0.9


def test_mlflow_gets_a_run_for_each_fit_and_hears_of_failure(spark, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    import mlflow

    stage = estimator(callbacks=[sw.MLflowCallback(log_model=False)], epochs=2, validation=0.2, metrics="accuracy")
    with mlflow.start_run():
        for rate in 0.01, 0.02:
            stage.fit(frame(spark), {stage.learning_rate: rate})
    with pytest.raises(sw.DataError):
        stage.fit(frame(spark).limit(0), {stage.learning_rate: 0.03})
    runs = {run.data.params["learning_rate"]: run for run in mlflow.search_runs(output_format="list")}
    assert [runs[rate].info.status for rate in ("0.01", "0.02", "0.03")] == ["FINISHED", "FINISHED", "FAILED"]
    assert runs["0.02"].data.tags["mlflow.parentRunId"] == runs["0.01"].info.run_id
    assert min(runs["0.02"].data.metrics[name] for name in ("accuracy", "final_accuracy")) > 0.8
    assert mlflow.active_run() is None


def test_a_callback_stops_the_fit(spark):
    class Enough(sw.Callback):
        def on_epoch(self, epoch):
            if epoch["epoch"] >= 3:
                raise sw.StopFit

    fitted = estimator(callbacks=[Enough()], epochs=100_000).fit(frame(spark))
    assert fitted.summary.stopped_early
    assert 3 <= len(fitted.summary.history) < 100_000
    assert accuracy(fitted.transform(frame(spark))) > 0.95


@pytest.mark.long
def test_the_churn_example_finds_its_rate_and_serves_the_model(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["churn.py", str(tmp_path / "churn.onnx")])
    example = runpy.run_path(f"{EXAMPLES}/churn.py")
    search, scored = example["search"], example["search"].transform(example["test"])
    assert search.avgMetrics[1] > search.avgMetrics[0]
    assert example["auc"].evaluate(scored) > 0.93
    rows = scored.head(5)
    served = onnxruntime.InferenceSession(tmp_path / "churn.onnx")
    (scores,) = served.run(None, {"features": np.float32([row.features for row in rows])})
    assert scores == pytest.approx(np.array([row.output for row in rows]), abs=1e-4)


@pytest.mark.long
def test_the_sentiment_example_stops_early_and_serves_the_model(spark, tmp_path, monkeypatch):
    sentences = small_bert(tmp_path, 100, 128)
    spark.createDataFrame(sentences, "text string, label double").write.parquet(str(tmp_path / "reviews"))
    monkeypatch.setattr(sys, "argv", ["sentiment.py", *(str(tmp_path / name) for name in ("", "reviews", "m.onnx"))])
    example = runpy.run_path(f"{EXAMPLES}/sentiment.py")
    summary = example["summary"]
    assert summary.stopped_early
    assert len(summary.history) == summary.best_epoch + 2
    assert summary.metrics["accuracy"] > 0.95
    texts = ["great", "the film was so awful the meal was so dull", "the book was very fine", "the phone was so poor"]
    tokens = example["tokenizer"](texts, padding=True, return_tensors="pt")
    (scores,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {k: v.numpy() for k, v in tokens.items()})
    assert scores == pytest.approx(example["fitted"].module(**tokens).logits.detach().numpy(), abs=1e-3)
    example["fitted"].export(tmp_path / "m.pt2")
    assert torch.export.load(tmp_path / "m.pt2").module()(**tokens).detach().numpy() == pytest.approx(scores, abs=1e-3)


@pytest.mark.parametrize("name", ["churn", "sentiment", "lora", "embeddings"])
def test_a_whole_project_is_one_short_script(name):
    assert len((EXAMPLES / f"{name}.py").read_text().splitlines()) < 40


def small_bert(folder, vocabulary, width):
    """Saves an untrained model and its tokenizer, and returns labelled sentences in its words."""
    from transformers import BertConfig, BertModel, BertTokenizer

    sentences = [(text, float(label)) for text, label in runpy.run_path(f"{EXAMPLES}/fine_tune.py")["generated"]()]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted({w for text, _ in sentences for w in text.split()})]
    BertTokenizer({word: i for i, word in enumerate(words)}).save_pretrained(folder)
    sizes = {"hidden_size": width, "intermediate_size": width, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=vocabulary, initializer_range=0.1, **sizes)).save_pretrained(folder)
    return sentences


@pytest.mark.long
def test_the_fine_tuning_example_sends_nothing_for_frozen_weights(spark, tmp_path):
    small_bert(tmp_path, 50_000, 32)
    example = runpy.run_path(f"{EXAMPLES}/fine_tune.py")
    fitted = example["main"](["--model", str(tmp_path)])

    summary = fitted.summary
    assert summary.tensors.keys() == {name for name, p in fitted.module.named_parameters() if p.requires_grad}
    assert (
        summary.bytes_up + summary.bytes_down + summary.driver_bytes < 50_000 * 32 / 2
    )  # the embedding is 8 times that
    start, end = safetensors.torch.load_file(tmp_path / "model.safetensors"), fitted.module.bert.state_dict()
    changed = {name for name in start if not torch.equal(start[name], end[name])}
    assert {".".join(name.split(".")[:3]) for name in changed} == {"encoder.layer.1"}
