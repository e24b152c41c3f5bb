"""Callbacks, and the examples for TensorBoard, MLflow and Hugging Face."""

import runpy
import threading
from pathlib import Path

import pytest
from models import estimator, frame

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


def test_the_fine_tuning_example_sends_nothing_for_frozen_weights(spark, tmp_path):
    from transformers import BertConfig, BertModel, BertTokenizer

    example = runpy.run_path(f"{EXAMPLES}/fine_tune.py")
    words = sorted({word for text, _ in example["generated"]() for word in text.split()})
    BertTokenizer({w: i for i, w in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])}).save_pretrained(
        tmp_path
    )
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    BertModel(BertConfig(vocab_size=50_000, initializer_range=0.2, **sizes)).save_pretrained(tmp_path)
    fitted = example["main"](["--model", str(tmp_path), "--epochs", "8"])

    summary = fitted.summary
    assert summary.tensors.keys() == {name for name, p in fitted.module.named_parameters() if p.requires_grad}
    assert (
        summary.bytes_up + summary.bytes_down + summary.driver_bytes < 50_000 * 32 / 2
    )  # the embedding is 8 times that
    assert summary.history[-1]["loss"] < summary.history[0]["loss"]
