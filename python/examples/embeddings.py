"""Embeds sentences, without a fit: spark-submit embeddings.py MODEL TEXTS.parquet VECTORS.parquet"""

import sys
from typing import Any

import torch
from pyspark.sql import SparkSession
from transformers import AutoModel, AutoTokenizer

import sparsewire as sw

name, texts, vectors = sys.argv[1:]  # such as sentence-transformers/all-MiniLM-L6-v2, and rows with a column "text"
tokenizer = AutoTokenizer.from_pretrained(name)


def embed(module: Any, batch: sw.Batch) -> torch.Tensor:
    tokens = module(**batch.named_inputs).last_hidden_state * batch.named_inputs["attention_mask"][..., None]
    return torch.nn.functional.normalize(tokens.sum(1))


embedder = sw.TorchModel(
    model_fn=lambda: AutoModel.from_pretrained(name),
    decode_fn=lambda rows: tokenizer(rows, padding=True, truncation=True, return_tensors="pt"),
    predict_fn=embed,
    features_col="text",
    output_col="embedding",
)
embedder.transform(SparkSession.builder.getOrCreate().read.parquet(texts)).write.parquet(vectors)
