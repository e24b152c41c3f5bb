"""What makes two fits the same run, in any process."""

import os
import subprocess
import sys

import pytest
from torch import nn

from sparsewire.spark.fit.digest import digest

SCRIPT = """
import argparse, functools, logging, threading, torch
from torch import nn

args, config = argparse.Namespace(epochs=3, slope=0.1), {"epochs": 3, "scale": 2.0}
args.kept = argparse.Namespace(_hash=hash("text"))
NAMES, log, lock = {"a", "b", "c"}, logging.getLogger("mine"), threading.Lock()

def helper(x):
    '''Scales.'''
    return x * config["scale"]

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.act = nn.utils.parametrizations.weight_norm(nn.Linear(2, 2)), torch.relu
        self.layer.register_forward_hook(lambda *_: None)

    def forward(self, x):
        with lock:
            log.debug("names: %s", [name for name in NAMES if name in {"a", "b"}])
        return nn.functional.leaky_relu(self.act(helper(self.layer(x))), args.slope)

torch.manual_seed(0)
run = [Net(), functools.partial(torch.optim.SGD, lr=0.1), nn.CrossEntropyLoss(torch.ones(2)), nn.functional.mse_loss]
run.append(args.kept)
"""


def digest_of(script):
    exec(compile(script, f"{len(script)}.py", "exec"), names := {"__name__": "__main__"})
    return digest(names["run"])


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("epochs=3", "epochs=9", True),
        ('"epochs": 3', '"epochs": 9', True),
        ("def helper", "\n\n# a comment\ndef helper", True),
        ("Scales.", "Multiplies.", True),
        ("slope=0.1", "slope=0.2", False),
        ('"scale": 2.0', '"scale": 3.0', False),
        ("x * config", "x / config", False),
        ("torch.relu", "torch.tanh", False),
        ("leaky_relu", "elu", False),
        ("manual_seed(0)", "manual_seed(1)", False),
        ("lr=0.1", "lr=0.2", False),
        ("optim.SGD", "optim.Adam", False),
        ("ones(2)", "ones(2) * 2", False),
        ("mse_loss", "l1_loss", False),
    ],
)
def test_it_follows_what_decides_the_result(old, new, same):
    assert old in SCRIPT
    assert (digest_of(SCRIPT.replace(old, new)) == digest_of(SCRIPT)) == same


def test_layers_without_weights_count():
    assert len({digest(nn.Sequential(layer)) for layer in (nn.ReLU(), nn.Tanh(), nn.Dropout(), nn.Dropout(0.1))}) == 4


def test_it_is_the_same_in_another_process():
    script = f"{SCRIPT}\nfrom sparsewire.spark.fit.digest import digest\nprint(digest(run))"
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    found = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True, timeout=120)
    assert found.strip() == digest_of(SCRIPT)
