"""What a module gets for each kind of column."""

import numpy as np
import pyarrow as pa
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode

import sparsewire as sw
from sparsewire.frameworks.pytorch.collate import Collator
from sparsewire.frameworks.pytorch.framework import Torch
from sparsewire.frameworks.pytorch.sparse import SparseBatch
from sparsewire.frameworks.settings import Settings
from sparsewire.frameworks.signature import Padding, Signature, Source
from sparsewire.frameworks.sparse import SparseRows, side_by_side
from sparsewire.spark.data import padding, vectors

INTS, DOUBLES = np.array([1, 2, 9], np.int8), np.array([1.0, 2.0, 9.0])


def inputs(forward, *columns, rows=10):
    module = type("Net", (nn.Module,), {"forward": forward})()
    module.table, module.linear = nn.Embedding(rows, 1), nn.Linear(1, 1)
    signature = Signature([Source(name, "feature") for name in "abc"[: len(columns)]])
    local = Torch(Settings(model_fn=lambda: module), signature, None, "cpu")
    local.trace(columns)
    batch = Collator(module, torch.device("cpu"), local.signature, Settings())(columns)
    module(*batch.inputs)
    return [(str(tensor.dtype).removeprefix("torch."), tensor.ndim) for tensor in batch.inputs]


ID, NUMBER = ("int64", 1), ("float32", 2)


@pytest.mark.parametrize(
    ("forward", "columns", "want"),
    [
        (lambda m, a, b: m.linear(a) + m.table(b), (DOUBLES, DOUBLES), [NUMBER, ID]),
        (
            lambda m, a, b, c: torch.cat([m.linear(a), m.table(b), m.table(c)], 1),
            (INTS, DOUBLES, INTS),
            [NUMBER, ID, ID],
        ),
        (lambda m, x: m.table(x[:, 0]) + m.table(x[:, 1]), (DOUBLES, INTS), [("int64", 2)]),
        (lambda m, a, b: m.table(a % 7) + m.table(b), (INTS * 10, DOUBLES), [ID, ID]),
        (lambda m, a: m.table(a.clamp(max=9)), (DOUBLES * 10,), [ID]),
        (lambda m, a, b: m.table(a.long()[:, 0]) + b[:, None], (DOUBLES + 0.5, INTS), [NUMBER, ID]),
        (lambda m, x: m.table(x[:, 0].long()) + x[:, 1:], (INTS, DOUBLES * 100), [NUMBER]),
        (lambda m, a: m.table(a.masked_fill(a == -1, 0)), (INTS - 2,), [ID]),
    ],
)
def test_ids_are_the_columns_that_reach_a_table(forward, columns, want):
    assert inputs(forward, *columns) == want


@pytest.mark.parametrize(
    ("forward", "columns", "rows", "message"),
    [
        (lambda m, a, b: m.table(b), (DOUBLES * 9, DOUBLES + 1), 10, '"b": a row has the id 10, but its table has 10'),
        (lambda m, x: m.table(x[:, 1].long()), (np.array([[50.0, 1], [60, 12]]),), 10, '"a": a row has the id 12'),
        (lambda m, a: m.table(a), (DOUBLES / 2,), 10, '"a" holds ids, but a row has the fraction 0.5'),
        (lambda m, x: m.table(x[:, 1]), (DOUBLES, DOUBLES), 10, '"b" shares a tensor with numbers'),
        (lambda m, a: m.table(a.long()), (DOUBLES + 2**24,), 2**24 + 10, '"a": the id 16777225 .* through float32'),
    ],
)
def test_an_id_that_cannot_be_looked_up_names_its_column(forward, columns, rows, message):
    with pytest.raises(sw.DataError, match=message):
        inputs(forward, *columns, rows=rows)


def test_a_double_holds_an_id_beyond_float32():
    assert inputs(lambda m, a: m.table(a), DOUBLES + 2**24, rows=2**24 + 10) == [ID]


MATRIX = np.array([[0, 2.0, 0, -1], [0, 0, 0, 0], [3, 0, 0, 0.5]])
WEIGHT = torch.arange(8.0).reshape(2, 4).requires_grad_()


@pytest.mark.parametrize(
    ("operation", "stays_sparse"),
    [
        (lambda x: F.linear(x.float(), WEIGHT, torch.ones(2)) * x.shape[1] * len(x), True),
        (lambda x: F.dropout(x, 0.5, training=False) @ WEIGHT.T, True),
        (lambda x: torch.sparse.mm(x.to_sparse(), WEIGHT.T), True),
        (lambda x: F.linear(torch.cat([x[:, 2:], x[:, :2]], 1).log1p().nan_to_num(0, 0, 0), WEIGHT), False),
        (lambda x: (x.mul_(2), F.linear(x, WEIGHT))[1], False),
        (lambda x: torch.from_numpy(x.numpy()) @ WEIGHT.T, False),
    ],
)
def test_a_sparse_batch_computes_what_the_dense_one_does(operation, stays_sparse):
    batch = SparseBatch.of(SparseRows.of(MATRIX), torch.float32, torch.device("cpu"))
    got, want = operation(batch), operation(torch.tensor(MATRIX).float())
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(*(torch.autograd.grad(out.square().sum(), WEIGHT) for out in (got, want)))
    assert (batch._dense is None) == stays_sparse


def test_vectors_of_both_kinds_are_joined_and_split_without_loss(monkeypatch):
    monkeypatch.setattr(vectors, "DENSE_WIDTH", 0)
    rows = [(0, 4, [1, 3], [2.0, -1.0]), (0, 4, [], []), (1, None, None, [3.0, 0.0, 0.0, 0.5])]
    stored = pa.array([dict(zip(["type", "size", "indices", "values"], row, strict=True)) for row in rows])
    joined = side_by_side([DOUBLES, vectors.to_batch(stored), INTS])
    np.testing.assert_array_equal(joined[1:3].dense(), np.column_stack([DOUBLES, MATRIX, INTS])[1:])
    np.testing.assert_array_equal(joined.dense()[0], [1, 0, 2, 0, -1, 1])


@pytest.mark.parametrize(
    ("rows", "how", "want"),
    [
        ([[1, 2, 3], []], Padding(9, ignored=True), [[1, 2, 3], [-1] * 3]),
        ([[1, 2, 3]], Padding(3, ignored=True), [[1, 2, 3]]),
        ([[1], [1, 2, 3]], Padding(2), [[1, -1, -1], [1, 2, 3]]),
        ([[[1, 2]], []], Padding(2, [2]), [[[1, 2], [-1, -1]], [[-1, -1]] * 2]),
        (pa.array([[]], pa.list_(pa.list_(pa.float32()))), Padding(5, [2], ignored=True), [[[-1, -1]]]),
    ],
)
def test_padding_follows_each_row(rows, how, want):
    assert padding.to_batch(pa.array(rows), how).filled(-1).tolist() == want


def test_no_float64_reaches_a_device():
    """`mps` has none. The meta device stands in for it."""

    class Made(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if isinstance(result := func(*args, **kwargs or {}), torch.Tensor) and result.is_meta:
                made.add(result.dtype)
            return result

    made, sources = set(), Signature([Source(role, role) for role in ("feature", "label", "weight")])
    for decode_fn in None, lambda values: values:
        with Made():
            Collator(torch.nn.Linear(1, 1), torch.device("meta"), sources, Settings(decode_fn=decode_fn))(
                [np.ones(3)] * 3
            )
    assert made == {torch.float32}
