"""Measures fits and transforms of pretrained models, which it downloads, beside the usual ways to do the same.

    python python/tests/measure_language.py overhead TEXT   # 30 steps of distilgpt2, against a plain loop
    python python/tests/measure_language.py lora TEXT       # the loss of four workers, against Hugging Face's Trainer
    python python/tests/measure_language.py full TEXT       # the same, with all weights trained
    python python/tests/measure_language.py embed TEXT      # all-MiniLM-L6-v2, against predict_batch_udf

TEXT is a file of plain text, such as Tiny Shakespeare. Each task, and each plain loop, has one thread.
"""

import functools
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import peft
import torch
import transformers
from pyspark.ml.functions import predict_batch_udf
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

import sparsewire as sw

GPT, ENCODER = "distilbert/distilgpt2", "sentence-transformers/all-MiniLM-L6-v2"
os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1", "TOKENIZERS_PARALLELISM": "false"}
torch.set_num_threads(1)


def session(slots):
    quiet = {"spark.log.level": "ERROR", "spark.ui.showConsoleProgress": "false", "spark.ui.enabled": "false"}
    return SparkSession.builder.master(f"local[{slots}]").config(map=quiet).getOrCreate()


def timed(name, function):
    began = time.perf_counter()
    result = function()
    print(f"{name}: {time.perf_counter() - began:.1f} s", flush=True)
    return result


def gpt(*, lora=False):
    model = transformers.AutoModelForCausalLM.from_pretrained(GPT)
    return peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True)) if lora else model


def passages(text, length):
    ids = transformers.AutoTokenizer.from_pretrained(GPT)(text, verbose=False).input_ids
    return np.random.default_rng(0).permutation(np.reshape(ids[: len(ids) // length * length], (-1, length)))


def fit(spark, rows, **settings):
    df = spark.createDataFrame([(row,) for row in rows.tolist()], "input_ids array<int>")
    return sw.TorchEstimator(features_col="input_ids", label_col=None, verbose=False, **settings).fit(df)


def overhead(text):
    rows, spark = passages(text, 12)[: 30 * 8], session(2)

    def loop():
        optimizer = torch.optim.AdamW((model := gpt().train()).parameters(), 5e-5)
        for batch in torch.tensor(rows).split(8):
            optimizer.zero_grad()
            model(input_ids=batch, labels=batch).loss.backward()
            optimizer.step()

    timed("a plain loop", loop)
    for name, workers in ("one worker, in a new session", 1), ("one worker", 1), ("two workers", 2):
        settings = {"model_fn": gpt, "learning_rate": 5e-5, "batch_size": 8, "num_workers": workers}
        timed(name, functools.partial(fit, spark, rows, **settings))


def against_trainer(text, *, lora):
    steps, batch_size, workers, rate = 64, 4, 4, 3e-3 if lora else 2e-4
    held_out, rows = np.split(passages(text, 32)[: 256 + steps * batch_size * workers], [256])

    def report(name, model):
        with torch.no_grad():
            losses = [model.eval()(input_ids=batch, labels=batch).loss for batch in torch.tensor(held_out).split(16)]
        print(f"{name}: held-out loss {np.mean(losses):.4f}", flush=True)

    make = functools.partial(gpt, lora=lora)
    report("untrained", make())
    with tempfile.TemporaryDirectory() as folder:
        options = {"per_device_train_batch_size": batch_size * workers, "num_train_epochs": 1, "learning_rate": rate}
        arguments = transformers.TrainingArguments(folder, save_strategy="no", disable_tqdm=True, **options)
        transformers.Trainer(
            model := make(), arguments, train_dataset=[{"input_ids": r, "labels": r} for r in rows]
        ).train()
    report("Trainer", model)
    settings = {"learning_rate": rate, "lr_schedule": "linear", "clip_grad_norm": 1.0, "batch_size": batch_size}
    optimizer_fn = functools.partial(torch.optim.AdamW, weight_decay=0, fused=True)  # as Trainer's
    fitted = fit(session(workers), rows, model_fn=make, optimizer_fn=optimizer_fn, num_workers=workers, **settings)
    report(f"four workers, {(fitted.summary.bytes_up + fitted.summary.bytes_down) / 1e6:.1f} MB", fitted.module)


def embed(text):
    spark, tokenizer = session(2), transformers.AutoTokenizer.from_pretrained(ENCODER)
    speeches = [(" ".join(speech.split()[:60]),) for speech in text.split("\n\n")]
    df = spark.createDataFrame(speeches, "text string").cache()
    print(df.count(), "rows")

    def decode(texts):
        return tokenizer(list(texts), padding=True, truncation=True, return_tensors="pt")

    def pool(model, inputs):
        return torch.nn.functional.normalize(
            (model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1)
        )

    def load():
        torch.set_num_threads(1)
        model = transformers.AutoModel.from_pretrained(ENCODER)
        return torch.no_grad()(lambda texts: pool(model, decode(texts)).numpy())

    def ours():
        functions = {"decode_fn": decode, "predict_fn": lambda model, batch: pool(model, batch.named_inputs)}
        stage = sw.TorchModel(model_fn=lambda: transformers.AutoModel.from_pretrained(ENCODER), features_col="text")
        return stage.setParams(**functions).transform(df)

    def theirs(size):
        return df.withColumn(
            "output", predict_batch_udf(load, return_type=T.ArrayType(T.FloatType()), batch_size=size)("text")
        )

    def total(make):
        return make().agg(F.sum(F.col("output")[0])).first()[0]

    timed("warming up", lambda: total(ours))
    for name, make in (
        ("TorchModel", ours),
        *((f"predict_batch_udf, {n} rows", functools.partial(theirs, n)) for n in (4, 32)),
    ):
        print("  sum", timed(name, functools.partial(total, make)))


if __name__ == "__main__":
    modes = {"overhead": overhead, "embed": embed}
    modes |= {name: functools.partial(against_trainer, lora=name == "lora") for name in ("lora", "full")}
    modes[sys.argv[1]](Path(sys.argv[2]).read_text())
