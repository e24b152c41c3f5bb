"""Fine-tunes the last layer of a Hugging Face encoder. The rest is frozen, and none of it is ever sent.

    spark-submit python/examples/fine_tune.py --data reviews.parquet    # with columns "text" and "label", 0 or 1

It needs the transformers package. Each executor loads the model itself, from the hub or from a shared folder.
Without --data it trains on generated sentences.
"""

from __future__ import annotations

import argparse
import itertools
from typing import Any

import torch
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from pyspark.sql import SparkSession
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import sparsewire as sw


def generated() -> list[tuple[str, int]]:
    things = ["film", "book", "meal", "hotel", "concert", "phone", "journey", "lecture", "garden", "service"]
    degrees = ["very", "rather", "quite", "truly", "so", "simply"]
    bad = ["awful", "dull", "poor", "nasty", "tedious", "dreadful"]
    good = ["great", "lovely", "superb", "pleasant", "fine", "splendid"]
    return [
        (f"the {thing} was {degree} {verdict}", label)
        for thing, degree, label in itertools.product(things, degrees, (0, 1))
        for verdict in (good if label else bad)
    ]


def main(arguments: list[str] | None = None) -> sw.TorchModel:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a BERT's name or folder")
    parser.add_argument("--data", help="Parquet files")
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args(arguments)
    name, tokenizer = args.model, AutoTokenizer.from_pretrained(args.model)

    def make_model() -> Any:
        model = AutoModelForSequenceClassification.from_pretrained(name, num_labels=2).requires_grad_(False)
        for part in model.base_model.encoder.layer[-1], model.classifier:
            part.requires_grad_(True)
        return model

    def tokenize(texts: list[str]) -> Any:
        return tokenizer(texts, padding=True, truncation=True, max_length=128, return_tensors="pt")

    spark = SparkSession.builder.getOrCreate()
    df = spark.read.parquet(args.data) if args.data else spark.createDataFrame(generated(), "text string, label int")
    train, test = df.randomSplit([0.8, 0.2], seed=0)
    fitted = sw.TorchEstimator(
        model_fn=make_model,
        decode_fn=tokenize,
        loss_fn=torch.nn.functional.cross_entropy,
        optimizer_fn=lambda params: torch.optim.AdamW(params, 5e-4),
        lr_schedule="linear",
        features_col="text",
        batch_size=8,
        epochs=args.epochs,
    ).fit(train)

    accuracy = MulticlassClassificationEvaluator(metricName="accuracy").evaluate(fitted.transform(test))
    frozen = {key: p.numel() for key, p in fitted.module.named_parameters() if not p.requires_grad}
    sent = sum(sum(traffic.values()) for key, traffic in fitted.summary.tensors.items() if key in frozen)
    print(f"test accuracy {accuracy:.1%}, {fitted.summary.bytes_up + fitted.summary.bytes_down:,} bytes at the sockets")
    weights = sum(p.numel() for p in fitted.module.parameters())
    print(f"{sum(frozen.values()):,} of {weights:,} weights are frozen, and cost {sent} bytes")
    return fitted


if __name__ == "__main__":
    main()
