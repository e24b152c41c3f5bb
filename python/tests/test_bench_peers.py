"""The benchmark's DiLoCo and Muon, against their equations."""

import copy
import math
from pathlib import Path

import pytest
import torch
from torch import nn

from sparsewire.bench import data, models, muon, peers, top_k
from sparsewire.bench.data import WorkloadError
from sparsewire.bench.diloco import DiLoCo


def _diloco_worker(rank: int, folder: Path) -> None:
    """Each inner step lowers the weight by rank + 1, so by 1.5 on average."""
    module = nn.BatchNorm1d(1)
    seen = []
    with peers.group("diloco", folder / "store", rank, 2):
        diloco = DiLoCo(module, ["running_var", "num_batches_tracked"], period=2, rate=0.5, momentum=0.5)
        for step in range(3):
            module.weight.data -= rank + 1
            module.running_var.fill_(1e6 * (rank + 1))
            diloco.step(last=step == 2)
            with diloco.center():
                center = module.weight.item()
            seen.append((module.weight.item(), center, module.running_var.item()))
        compressor, change = top_k.TopK(4, density=0.25, carry=0.5), torch.tensor([4.0, -3, 0, 0]).roll(2 * rank)
        torch.save([compressor.mean(change).tolist() for _ in range(2)], folder / f"means-{rank}")
    torch.save(seen, folder / f"seen-{rank}")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds what two workers saw."""
    context, folder = torch.multiprocessing.get_context("spawn"), tmp_path_factory.mktemp("peers")
    workers = [context.Process(target=_diloco_worker, args=(rank, folder)) for rank in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(120)
        worker.kill()
    return folder


def test_diloco_takes_nesterov_steps_on_the_mean_change_and_ends_with_one(folder: Path) -> None:
    first = 1 - 0.5 * (3 + 0.5 * 3)
    second = first - 0.5 * (1.5 + 0.5 * (0.5 * 3 + 1.5))
    for rank in range(2):
        alone = (-rank, 1, 1e6 * (rank + 1))
        assert torch.load(folder / f"seen-{rank}") == [alone, (first, first, 1.5e6), (second, second, 1.5e6)]


def test_what_top_k_leaves_out_is_offered_again(folder):
    for rank in range(2):
        assert torch.load(folder / f"means-{rank}") == [[2, 0, 2, 0], [0, -2.25, 0, -2.25]]


@pytest.mark.parametrize(("size", "density"), [(1, 1), (5000, 1), (50_000, 1 / 32), (20_000, 0.001)])
def test_top_k_keeps_each_chunks_largest_values_as_signs_and_two_magnitudes(size, density):
    values = torch.randn(size, generator=torch.Generator().manual_seed(size))
    message = top_k.encode(values, density)
    for chunk, sent in zip(values.split(4096), top_k.decode(message + b"\0\0", size).split(4096), strict=True):
        kept = chunk.abs().topk(math.ceil(density * len(chunk))).indices
        assert set(sent.nonzero().flatten().tolist()) == set(kept.tolist())
        assert torch.equal(sent[kept].sign(), chunk[kept].sign())
        assert len(sent[kept].abs().unique()) <= 2
        assert float(sent.abs().sum()) == pytest.approx(float(chunk[kept].abs().sum()), rel=1e-4)
    if density == 1 / 32:  # the entropy of a place is 6.4 bits
        assert 8 * len(message) / (density * size) < 9.5


def test_augmentation_shifts_and_mirrors_each_image_on_its_own():
    torch.manual_seed(0)
    images = torch.zeros(2000, 1, 28, 28, dtype=torch.uint8)
    images[..., 10, 5] = 1
    places = data.shifted_and_mirrored(images).nonzero()[:, 2:].tolist()
    assert len(places) == len(images)
    assert set(map(tuple, places)) == {(r, c) for r in range(8, 13) for c in (*range(3, 8), *range(20, 25))}


def test_muon_moves_a_kernel_as_it_would_the_same_matrix() -> None:
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(2, 4, 3), nn.Flatten(), nn.Linear(4, 3)).to(memory_format=torch.channels_last)
    optimizers, matrix = muon.optimizers(module), copy.deepcopy(module[0].weight.detach().flatten(1))
    reference = torch.optim.Muon([matrix], 2e-3, 0.01, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        loss = module(torch.randn(5, 2, 3, 3)).square().sum()
        matrix.grad = torch.autograd.grad(loss, module[0].weight, retain_graph=True)[0].flatten(1)
        for optimizer in optimizers:
            optimizer.zero_grad()
        loss.backward()
        for optimizer in *optimizers, reference:
            optimizer.step()
    assert torch.equal(module[0].weight.flatten(1), matrix)


def test_muon_leaves_embeddings_the_head_and_vectors_to_adamw() -> None:
    module = models.CharLSTM(10)
    by_muon, by_adamw = ({p.data_ptr() for p in o.param_groups[0]["params"]} for o in muon.optimizers(module))
    names = {p.data_ptr(): name for name, p in module.named_parameters()}
    assert {names[p] for p in by_muon} == {"lstm.weight_ih_l0", "lstm.weight_hh_l0"}
    assert by_adamw == names.keys() - by_muon
    with pytest.raises(WorkloadError, match="needs a trainable matrix"):
        muon.optimizers(nn.Linear(3, 3))
