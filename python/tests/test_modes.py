"""Which parts of a module are in training mode during a fit."""

import transformers
from torch import nn

from sparsewire.frameworks.pytorch import modes


def modes_in_training(module):
    modes.remember(module)
    modes.set_mode(module.eval(), True)
    return [part.training for part in module]


def test_a_plain_modules_parts_keep_their_modes_unless_they_were_only_loaded_so():
    def pretrained():
        return transformers.GPT2Model(transformers.GPT2Config(vocab_size=8, n_embd=4, n_layer=1, n_head=1)).eval()

    assert modes_in_training(nn.Sequential(nn.BatchNorm1d(4).eval(), nn.Dropout())) == [False, True]
    assert modes_in_training(nn.Sequential(nn.BatchNorm1d(4), nn.Dropout()).eval()) == [True, True]
    assert modes_in_training(nn.Sequential(pretrained(), pretrained().requires_grad_(False))) == [True, False]
