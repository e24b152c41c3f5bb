"""sw.Embedding and sw.EmbeddingBag, alone in one process."""

import copy
import io
import pickle
import random

import numpy as np
import pytest
import torch
from torch import nn

import sparsewire as sw
from sparsewire.core.keyed import keys
from sparsewire.core.keyed.table_file import TableFile

EXTREMES = [0, -1, 7, 2**63 - 1, -(2**63), 2**53 + 1, 2**53]


def built(kind=sw.Embedding, seed=0, **settings):
    torch.manual_seed(seed)
    return kind(4, **settings)


def train(layer, ids, steps=1, target=1.0):
    optimizer = torch.optim.SGD(layer.train().parameters(), 0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        (layer(ids) - target).square().sum().backward()
        optimizer.step()
    return layer.eval()


@pytest.mark.parametrize("ids", [EXTREMES, ["", "a", "A", "a ", "é", "e\u0301", "7"]])
def test_each_id_learns_a_row_of_its_own(ids):
    targets = torch.linspace(-1, 1, len(ids))[:, None].expand(-1, 4)
    torch.testing.assert_close(train(built(), ids, 600, targets)(ids), targets, atol=0.02, rtol=0)


def test_a_row_starts_from_the_seed_and_its_id_alone():
    first = built()(torch.tensor([5, 9]))
    assert torch.equal(built()([1, 9, 2, 5])[[3, 1]], first)
    assert not torch.equal(built(seed=1)([5, 9]), first)
    assert built(init_std=0.3)(torch.arange(5000)).std().item() == pytest.approx(0.3, rel=0.02)


def test_a_row_starts_as_on_the_shards():
    """Go's TestARowStartsAsInPython has the same values."""
    row = keys.starts(keys.Spec(3, 12345, 0.5, 1, 0), np.array([-7]))[0]
    assert row.tolist() == [-0.1211441159248352, -0.41897833347320557, -0.39108192920684814]


def test_only_a_step_makes_a_row_and_all_other_ids_get_one_answer():
    layer = train(built(), [1])
    layer.train()([2]).sum().backward()
    layer.zero_grad()
    train(layer, [1])
    nn.init.constant_(layer.unknown, 0.5)
    assert layer([2, "never", None]).tolist() == [[0.5] * 4, [0.5] * 4, [0.0] * 4]
    assert layer.table.file().rows == 1


def test_an_id_below_min_count_trains_the_unknown_vector_instead():
    layer = train(train(built(min_count=3), [1, 1, 2]), [1, 2])
    assert layer.table.file().read()[0]["key"].tolist() == [1]
    assert layer.unknown.min() > 0
    assert torch.equal(layer(2), layer.unknown)


@pytest.mark.parametrize("mode", ["mean", "sum", "max"])
def test_a_bag_pools_the_rows_of_its_ids_however_they_are_given(mode):
    bag, null = train(built(sw.EmbeddingBag, mode=mode), [[1], [2], [3]]), sw.Embedding.NULL
    rows, pool = bag([[1], [2], [3]]), getattr(torch, mode.replace("max", "amax"))
    expected = torch.stack([pool(rows[[0, 1, 1]], 0), torch.zeros(4), rows[2]])
    for given in (
        ([[1, 2, None, 2], [], [3]],),
        ([[1, 2, 2], None, [None, 3]],),
        (torch.tensor([[1, 2, 2], [null] * 3, [null, 3, null]]),),
        (torch.tensor([1, 2, 2, 3]), torch.tensor([0, 3, 3])),
    ):
        torch.testing.assert_close(bag(*given), expected)
    assert bag([[], []]).tolist() == [[0.0] * 4] * 2


def test_accumulated_passes_and_two_lookups_make_one_step():
    whole, parts = train(built(), [1, 2, 1]), built()
    optimizer = torch.optim.SGD(parts.parameters(), 0.01)
    ((parts([1]) - 1).square().sum() + (parts([2]) - 1).square().sum()).backward()
    (parts([1]) - 1).square().sum().backward()
    optimizer.step()
    torch.testing.assert_close(parts.eval()([1, 2]), whole([1, 2]))


def test_the_rows_follow_their_optimizers_schedule():
    def moved(factor):
        optimizer = torch.optim.Adam((layer := built()).parameters(), 0.001)
        torch.optim.lr_scheduler.LambdaLR(optimizer, lambda _: factor)
        (before := layer([1])).sum().backward()
        optimizer.step()
        return (layer([1]) - before).detach()

    torch.testing.assert_close(moved(0.25), moved(1) / 4)
    assert moved(1).max() < 0


def test_weight_decay_shrinks_a_row_and_freezing_keeps_it():
    free, decayed = (train(built(weight_decay=decay), [1], 300) for decay in (0, 3))
    assert 0 < decayed(1).mean() < 0.95 * free(1).mean()
    before, model = free(1), nn.Sequential(free.requires_grad_(False), nn.Linear(4, 4))
    train(model, [1, 2], 3)
    assert torch.equal(free([1, 2]), torch.stack([before, torch.zeros(4)]))


def through_a_state_dict(layer):
    torch.save(layer.state_dict(), file := io.BytesIO())
    (other := built()).load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    return other.eval()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), through_a_state_dict])
def test_a_copy_has_the_rows_their_texts_and_their_optimizers_state(clone):
    layer = train(built(), ids := [f"id {n}" for n in range(200)], 200)
    other, before = clone(layer), layer(ids)
    assert torch.equal(other(ids), before)
    assert (train(other, ids, target=0.9)(ids) - before).abs().max() < 0.02  # a new row would take a longer step
    assert torch.equal(layer(ids), before)
    assert sorted(name[1:].decode() for name in other.table.file().read()[1]) == sorted(ids)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sw.Embedding(0), "dim must be a whole number from 1 to 4096"),
        (lambda: sw.Embedding(4, min_count=0), "min_count must be"),
        (lambda: sw.Embedding(4, learning_rate=float("nan")), "learning_rate must be"),
        (lambda: sw.EmbeddingBag(4, "median"), "mode must be"),
        (lambda: built()(torch.tensor([1.0])), "must be integers or strings, got a tensor of torch.float32"),
        (lambda: built()([1.5]), "must be an integer of 64 bits, a string or None, got 1.5"),
        (lambda: built()([2**64]), "must be an integer of 64 bits"),
        (lambda: built()(["x" * 70_000]), "has 70000 bytes; the limit is 65534"),
        (lambda: sw.Embedding(5).load_state_dict(train(built(), [1]).state_dict()), "rows of width 4, but 5"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_any_damage_to_a_file_of_rows_is_refused():
    file = train(built(), [f"id {n}" for n in range(130)]).table.file()
    data, rng = file.path.read_bytes(), random.Random(0)
    for _ in range(300):
        damaged, at = bytearray(data), rng.choice([rng.randrange(len(data)), rng.randrange(-90, 30)])
        damaged[at] ^= rng.randrange(1, 256)
        with pytest.raises(sw.SparsewireError, match=r"damaged|upgrade it"):
            TableFile.from_bytes(rng.choice([damaged, data[:at]]))
