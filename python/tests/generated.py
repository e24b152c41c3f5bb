"""From a seed: columns, a model, a loss, settings and a layout, with all that a plain loop needs to train the same."""

import datetime
import decimal
import os
import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from pyspark import TaskContext
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.sql import types as T
from torch import nn

IDS, CLASSES = 9, 3
NOON = datetime.datetime(2024, 1, 15, 12, tzinfo=datetime.timezone.utc)


@dataclass
class Feature:
    kind: str  # "numbers", "id" or "basket"
    type: T.DataType
    stored: list
    plain: list  # each row as a plain loop has it


def feature(rng, rows):
    choice = rng.choice(["array", "vector", "number", "id", "basket"])
    if choice in ("array", "vector"):
        values = (rng.standard_normal((rows, 3)) * (rng.random((rows, 3)) < 0.7)).astype(np.float32).tolist()
        if choice == "array":
            return Feature("numbers", T.ArrayType(pick(rng, T.FloatType(), T.DoubleType())), values, values)
        return Feature("numbers", VectorUDT(), [pick(rng, Vectors.dense(v), sparse(v)) for v in values], values)
    if choice == "number":
        kinds = [(T.ShortType(), int), (T.DoubleType(), float), (T.BooleanType(), bool)]
        kind, make = pick(rng, *kinds, (T.DecimalType(5, 1), decimal.Decimal))
        stored = [make(value) for value in rng.integers(-2, 3, rows).tolist()]
        return Feature("numbers", kind, stored, [[float(value)] for value in stored])
    kind, make = pick(rng, (T.IntegerType(), int), (T.LongType(), int), (T.DoubleType(), float))
    if choice == "id":
        values = rng.integers(0, IDS, rows).tolist()
        return Feature("id", kind, list(map(make, values)), values)
    values = [rng.integers(0, IDS, rng.integers(1, 6)).tolist() for _ in range(rows)]
    return Feature("basket", T.ArrayType(kind), [list(map(make, row)) for row in values], values)


def sparse(values):
    return Vectors.sparse(len(values), {i: value for i, value in enumerate(values) if value})


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def decode(rows, events, training):
    """Reads the one feature that needs decoding. Rows are only marked as augmented, so that the mark can be checked."""
    values = [[event["at"].timestamp() % 86400 / 86400, event["size"] is None, event["size"] or 0] for event in events]
    return torch.tensor(rows) + (0.25 if training else 0), torch.tensor(values, dtype=torch.float32)


def events(rng, rows):
    kind = T.StructType([T.StructField("at", T.TimestampType()), T.StructField("size", T.IntegerType())])
    stored = [(NOON + datetime.timedelta(hours=int(h)), pick(rng, None, 1, 2)) for h in rng.integers(0, 24, rows)]
    plain = [[at.timestamp() % 86400 / 86400, float(size is None), float(size or 0)] for at, size in stored]
    return Feature("numbers", kind, stored, plain)


ENDINGS = {
    "none": lambda z, training: z,
    "flat": lambda z, training: z[:, 0],
    "sigmoid": lambda z, training: z.sigmoid(),
    "mean of sigmoids": lambda z, training: (z.sigmoid() + (2 * z).sigmoid()) / 2,
    "sigmoid in evaluation": lambda z, training: z if training else z.sigmoid(),
    "softmax": lambda z, training: z.softmax(1),
    "log-softmax": lambda z, training: z.log_softmax(1),
    "softmax in evaluation": lambda z, training: z if training else z.softmax(1),
    "capped": lambda z, training: 5 * (z / 5).tanh(),
}


class Net(nn.Module):
    """In a task it notes the rows of each training batch, whose numbers are its first argument."""

    def __init__(self, kinds, widths, hidden, outputs, ending, norm, constant, dtype, log):
        super().__init__()
        makers = {
            "numbers": lambda width: nn.Linear(width, 4),
            "id": lambda _: nn.Embedding(IDS, 4),
            "basket": lambda _: nn.EmbeddingBag(IDS + 1, 4, padding_idx=IDS),
        }
        self.inputs = nn.ModuleList(makers[kind](width) for kind, width in zip(kinds, widths, strict=True))
        layers = [nn.Linear(4, hidden), nn.BatchNorm1d(hidden, 0.1) if norm else nn.Identity(), nn.Tanh()]
        self.body = nn.Sequential(*layers, nn.Linear(hidden, hidden), nn.Tanh(), nn.Linear(hidden, outputs))
        if constant == "buffer":
            self.register_buffer("mixing", torch.randn(4, 4), persistent=False)
        else:
            draws = {"numpy": np.random.randn, "random": lambda n: [random.gauss(0, 1) for _ in range(n)]}
            draws["unseeded"] = np.random.default_rng().standard_normal
            self.mixing = torch.tensor(draws[constant](16)).float().view(4, 4)
        self.ending, self.log = ending, log
        self.to(dtype)

    def forward(self, rows, *features):
        if self.training and torch.is_grad_enabled() and TaskContext.get():
            with Path(self.log, str(os.getpid())).open("a") as file:
                print(*rows.flatten().tolist(), file=file)
        x = sum(layer(values) for layer, values in zip(self.inputs, features, strict=True))
        return ENDINGS[self.ending](self.body(x @ self.mixing / 2), self.training)


def binary(ending):
    """Returns each row's loss, as a plain loop would write it."""

    def loss(out, y, training):
        if ending in ("sigmoid", "mean of sigmoids") or (ending == "sigmoid in evaluation" and not training):
            return F.binary_cross_entropy(out.view_as(y), y, reduction="none")
        return F.binary_cross_entropy_with_logits(out.view_as(y), y, reduction="none")

    return loss


def multiclass(ending):
    def loss(out, y, training):
        chances = ending == "softmax" or (ending == "softmax in evaluation" and not training)
        return F.cross_entropy(out.log() if chances else out, y, reduction="none")

    return loss


def pinball(out, y):
    miss = y - out.squeeze(1)
    return torch.maximum(0.7 * miss, -0.3 * miss).mean()


def known_only(out, y):
    known = y != 0
    return ((out[:, 0] - y.view(-1)).square() * known.view(-1)).sum() / known.sum()


@dataclass
class Goal:
    settings: dict
    outputs: int
    ending: str
    label: np.ndarray
    #: Of all rows of a batch, from the output, the label and the mode. With `task` it is one for each row.
    loss: object
    prediction: object


def goal(rng, rows):
    marks, classes = rng.integers(0, 2, rows).astype(float), rng.integers(0, CLASSES, rows)
    numbers, choice = rng.standard_normal(rows), rng.integers(11)
    some = np.where(rng.random(rows) < 0.5, classes, -100)
    some[:CLASSES] = range(CLASSES)
    likeliest, first = lambda out: out.argmax(1), lambda out: out.reshape(-1)

    def own(loss_fn, outputs, label, prediction, ending="none", plain=None):
        return Goal({"loss_fn": loss_fn}, outputs, ending, label, lambda o, y, _: (plain or loss_fn)(o, y), prediction)

    if choice < 2:
        ending = pick(rng, "none", "flat", "sigmoid", "mean of sigmoids", "sigmoid in evaluation", "capped")
        cut = 0.5 if "sigmoid" in ending else 0
        return Goal({"task": "binary"}, 1, ending, marks, binary(ending), lambda out: first(out) > cut)
    if choice < 4:
        ending = pick(rng, "none", "softmax", "log-softmax", "softmax in evaluation", "capped")
        return Goal({"task": "multiclass"}, CLASSES, ending, classes, multiclass(ending), likeliest)
    if choice == 4:
        return Goal({"task": "regression"}, 1, "none", numbers, lambda o, y, _: (o[:, 0] - y).square(), first)
    if choice == 5:
        loss_fn = nn.CrossEntropyLoss(pick(rng, None, torch.tensor([1.0, 4, 0.5])), reduction=pick(rng, "mean", "sum"))
        return own(loss_fn, CLASSES, pick(rng, classes, some), likeliest)
    if choice == 6:
        return own(lambda o, y: F.nll_loss(o.log_softmax(1), y) + o.square().mean() / 99, CLASSES, some, likeliest)
    if choice == 7:
        return pick(rng, own(pinball, 1, numbers, first), own(known_only, 1, numbers * marks, first))
    if choice == 8:
        plain = lambda o, y: F.poisson_nll_loss(o[:, 0], y)  # noqa: E731
        return own(nn.PoissonNLLLoss(), 1, rng.poisson(2, rows).astype(float), lambda o: first(o).exp(), plain=plain)
    if choice == 9:
        formula = lambda o, y: (F.softplus(o) - y * o).mean()  # noqa: E731
        return own(formula, 1, marks, lambda o: first(o) > 0, plain=lambda o, y: formula(o, y[:, None]))
    return own(F.smooth_l1_loss, 2, rng.standard_normal((rows, 2)), lambda out: out)


class Case:
    def __init__(self, seed, log):
        rng = np.random.default_rng(seed)
        self.rows = rows = int(rng.integers(40, 120))
        decoded = rng.random() < 0.15
        self.features = [events(rng, rows)] if decoded else [feature(rng, rows) for _ in range(rng.integers(1, 4))]
        self.goal, self.held = goal(rng, rows), rng.random(rows) < 0.3
        self.weight = rng.integers(0, 4, rows).astype(float) if "task" in self.goal.settings else None
        self.weight = self.weight if rng.random() < 0.4 else None
        accumulate, rate = pick(rng, 1, 1, 3), 0.05
        if getattr(self.goal.settings.get("loss_fn"), "reduction", "") == "sum":
            rate = 0.002
        shape = {
            "kinds": [f.kind for f in self.features],
            "widths": [len(np.atleast_1d(f.plain[0])) for f in self.features],
            "hidden": pick(rng, 8, 80),  # the wider is whitened by default
            "outputs": self.goal.outputs,
            "ending": self.goal.ending,
            "norm": accumulate == 1 and rng.random() < 0.3,
            "constant": pick(rng, "buffer", "numpy", "random", "unseeded"),
            "dtype": pick(rng, torch.float32, torch.float32, torch.bfloat16, torch.float16),
            "log": str(log),
        }
        if shape["norm"]:  # on batches this small, a higher rate or a tiny eps makes the plain loop itself chaotic
            rate = min(rate, 0.01)
        optimizer_fn = pick(
            rng,
            lambda weights: torch.optim.SGD(weights, rate, 0.5, weight_decay=0.01),
            lambda weights: torch.optim.AdamW(weights, 0.003, eps=1e-3),
        )
        self.settings = self.goal.settings | {
            "model_fn": lambda: Net(**shape),
            "optimizer_fn": optimizer_fn,
            "decode_fn": decode if decoded else None,
            "features_col": ["row", *(f"f{i}" for i in range(len(self.features)))],
            "weight_col": None if self.weight is None else "weight",
            "validation": pick(rng, None, "held", 0.3),
            "accumulate": accumulate,
            "batch_size": pick(rng, 4, 7, 16),
            "epochs": pick(rng, 1, 2),
            "clip_grad_norm": pick(rng, None, None, 0.5),
            "num_workers": pick(rng, 1, 1, 1, 2),
            "seed": int(rng.integers(1000)),
            "verbose": False,
        }
        self.layout, self.parts = pick(rng, "even", "sorted", "skewed", "shuffled"), int(rng.integers(1, 5))
        self.zone = pick(rng, "UTC", "America/Los_Angeles", "Asia/Kolkata")
        self.label_type = pick(rng, "double", "int") if not (self.goal.label % 1).any() else "double"
        self.saves = rng.random() < 0.15
        self.name = f"{self.settings} {shape} {self.layout} in {self.parts}"

    def frame(self, spark):
        label = self.goal.label
        columns = {"row": (T.DoubleType(), np.arange(self.rows, dtype=float).tolist())}
        columns |= {f"f{i}": (f.type, f.stored) for i, f in enumerate(self.features)}
        columns["label"] = T.ArrayType(T.DoubleType()) if label.ndim > 1 else T.DoubleType(), (label * 1.0).tolist()
        columns["held"] = T.BooleanType(), self.held.tolist()
        columns["weight"] = T.DoubleType(), (np.ones(self.rows) if self.weight is None else self.weight).tolist()
        schema = T.StructType([T.StructField(name, kind) for name, (kind, _) in columns.items()])
        df = spark.createDataFrame(list(zip(*(values for _, values in columns.values()), strict=True)), schema)
        df = df if label.ndim > 1 else df.withColumn("label", df.label.cast(self.label_type))
        if self.layout == "sorted":
            return df.repartitionByRange(self.parts, "label")
        if self.layout == "skewed":
            return df.where("row < 7").union(df.where("row >= 7"))
        return df.repartition(self.parts) if self.layout == "shuffled" else df.coalesce(self.parts)

    def output(self, module, rows):
        def tensor(feature):
            values = [torch.tensor(feature.plain[row]) for row in rows]
            return nn.utils.rnn.pad_sequence(values, True, IDS) if feature.kind == "basket" else torch.stack(values)

        return module(torch.tensor(rows), *map(tensor, self.features))

    def loss(self, module, rows):
        """Of one batch of these rows. Weights multiply in training, and divide too in validation."""
        label = torch.tensor(self.goal.label[rows])
        loss = self.goal.loss(
            self.output(module, rows), label.float() if label.is_floating_point() else label, module.training
        )
        if self.weight is None:
            return loss.mean()
        weight = torch.tensor(self.weight[rows]).float()
        return (loss * weight).sum() / (len(rows) if module.training else weight.sum())
