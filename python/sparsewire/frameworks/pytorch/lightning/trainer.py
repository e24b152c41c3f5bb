"""Makes a Trainer that is fit to run inside a task: one device, no cluster, no files, no signals and no output."""

from __future__ import annotations

import contextlib
import importlib
import logging
import sys
import tempfile
import uuid
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from ...settings import Settings
from ..adapter import uncompiled
from .patches import Patches

#: Callbacks that only write files, draw on a terminal or feed a logger.
_REPORTERS = (
    *("Checkpoint", "ProgressBar", "ModelSummary"),
    *("LearningRateMonitor", "DeviceStatsMonitor", "ThroughputMonitor"),
)


def library_of(module: torch.nn.Module) -> Any:
    """Returns Lightning, under whichever of its two names the module is a LightningModule, or None."""
    found = (sys.modules.get(name) for name in ("lightning.pytorch", "pytorch_lightning"))
    return next((lib for lib in found if lib and isinstance(uncompiled(module), lib.LightningModule)), None)


def defines(module: torch.nn.Module, name: str) -> bool:
    return getattr(type(uncompiled(module)), name) is not getattr(library_of(module).LightningModule, name)


def make_trainer(module: Any, device: torch.device, settings: Settings, patches: Patches, **options: Any) -> Any:
    """The Trainer serves until `patches` is closed."""
    library = library_of(module)
    _silence(library, patches)
    environments = importlib.import_module(f"{library.__name__}.plugins.environments")
    environment = environments.LightningEnvironment()  # or it looks for SLURM, MPI and torchrun
    environment.set_global_rank(0)
    trainer = library.Trainer(
        accelerator=device.type,
        devices=1 if device.type == "cpu" else [device.index or 0],
        plugins=[environment],
        precision="bf16-mixed" if settings.precision == "bf16" else "32-true",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        inference_mode=False,
        # Never made. Under SLURM, a Trainer resumes from any checkpoint that it finds in this folder.
        default_root_dir=Path(tempfile.gettempdir(), f"sparsewire-{uuid.uuid4().hex}"),
        **options,
    )
    patches.set(trainer._signal_connector, "register_signal_handlers", lambda: None)
    patches.set(trainer.strategy, "teardown", lambda: None)  # which would move the module to the CPU
    patches.set(trainer.precision_plugin, "val_step_context", contextlib.nullcontext)  # float32, as in `transform`
    reporters = tuple(getattr(library.callbacks, name) for name in _REPORTERS if hasattr(library.callbacks, name))
    patches.wrap(module, "configure_callbacks", lambda configure: _without(configure(), reporters))
    weights = set(module.parameters())
    patches.wrap(trainer.strategy, "setup", lambda setup, _: _set_up(setup, trainer, weights))
    patches.callback(setattr, module, "trainer", None)
    return trainer


def _silence(library: Any, patches: Patches) -> None:
    """Lightning's advice is about arguments of the Trainer and about DataLoaders, and the user has neither."""
    patches.enter_context(warnings.catch_warnings())
    warnings.simplefilter(
        "ignore", importlib.import_module(f"{library.__name__}.utilities.warnings").PossibleUserWarning
    )
    warnings.filterwarnings("ignore", category=FutureWarning, module=library.__name__)
    for name in library.__name__, "lightning.fabric", "lightning_fabric":
        logger = logging.getLogger(name)
        patches.callback(logger.setLevel, logger.level)
        logger.setLevel(max(logger.level, logging.WARNING))


def _without(callbacks: Any, kinds: tuple[type, ...]) -> list[Any]:
    given = callbacks if isinstance(callbacks, Sequence) else [callbacks] if callbacks else []
    return [callback for callback in given if not isinstance(callback, kinds)]


def _set_up(setup: Callable[[Any], None], trainer: Any, weights: set[torch.nn.Parameter]) -> None:
    """Comes after the module's `setup` and `configure_model`. Weights that they make would be no part of the job."""
    if made := [name for name, weight in trainer.lightning_module.named_parameters() if weight not in weights]:
        raise ValueError(
            f'the LightningModule makes "{made[0]}" in setup or configure_model, but the model must be whole when '
            "model_fn returns: call that hook in model_fn, and have it do nothing the second time"
        )
    setup(trainer)
