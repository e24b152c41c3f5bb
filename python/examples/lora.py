"""Teaches a language model to answer, with LoRA: spark-submit lora.py MODEL PAIRS.parquet ADAPTER_FOLDER"""

import sys
from typing import Any

from peft import LoraConfig, get_peft_model
from pyspark.sql import SparkSession
from transformers import AutoModelForCausalLM, AutoTokenizer, DataCollatorForSeq2Seq

import sparsewire as sw

name, pairs, folder = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(name)
tokenizer.pad_token, lora = tokenizer.eos_token, LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear")


def decode(prompts: list[str], labels: list[str] | None) -> Any:  # transform has no labels
    answers = [tokenizer.encode(f" {text}{tokenizer.eos_token}", add_special_tokens=False) for text in labels or ()]
    rows = zip(tokenizer(prompts).input_ids, answers or [[]] * len(prompts), strict=True)
    return DataCollatorForSeq2Seq(tokenizer)([{"input_ids": p + a, "labels": [-100] * len(p) + a} for p, a in rows])


def answer(module: Any, batch: sw.Batch) -> Any:
    ids = module.generate(**batch.named_inputs, max_new_tokens=20, pad_token_id=tokenizer.pad_token_id)
    return tokenizer.batch_decode(ids[:, batch.named_inputs["input_ids"].shape[1] :], skip_special_tokens=True)


train, test = SparkSession.builder.getOrCreate().read.parquet(pairs).randomSplit([0.9, 0.1], seed=0)
estimator = sw.TorchEstimator(model_fn=lambda: get_peft_model(AutoModelForCausalLM.from_pretrained(name), lora))
estimator.setParams(decode_fn=decode, predict_fn=answer, features_col="prompt", label_col="answer")
fitted = estimator.setParams(learning_rate=0.003, lr_schedule="linear", batch_size=8, epochs=3).fit(train)
fitted.module.save_pretrained(folder)
fitted.transform(test).show(5, truncate=False)
