"""The learner of a LightningModule that brings its own steps."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from ...base import Columns
from ...figures import Figures
from ...learner import Feed, Learner
from ...settings import Settings
from .. import modes
from ..adapter import uncompiled
from ..collate import Collator
from ..loss_watch import Watch
from ..losses import Labels
from .fitting import OUT_OF_MEMORY, Fitting
from .patches import Patches
from .steps import Steps
from .trainer import defines, library_of, make_trainer
from .validation import Validation

#: What a Trainer replaces with compiled versions when it is given a compiled module.
_COMPILED = ("forward", "training_step", "validation_step", "test_step", "predict_step")


def trains_itself(settings: Settings, module: torch.nn.Module) -> bool:
    own = settings.loss_fn is None and settings.step_fn is None
    return own and library_of(module) is not None and defines(module, "training_step")


def check(settings: Settings, module: Any) -> None:
    if module.automatic_optimization:
        return
    if settings.clip_grad_norm or settings.accumulate > 1:
        raise ValueError("clip_grad_norm and accumulate do not apply to a LightningModule that optimizes manually")
    if settings.validation is not None and settings.eval_fn is None and not defines(module, "validation_step"):
        raise ValueError("validation needs a validation_step in the LightningModule, or eval_fn")


class LightningLearner(Learner):
    OUT_OF_MEMORY = OUT_OF_MEMORY

    def __init__(self, module: Any, collate: Collator, labels: Labels, watch: Watch, settings: Settings) -> None:
        self._given, self._device, self._settings = module, collate.device, settings
        self._module: Any = uncompiled(module)
        self._steps = Steps(collate, labels, watch)
        self._validation = Validation(self._module, self._steps, settings.eval_fn)

    def train(self, feed: Feed) -> None:
        if feed.finished():
            return
        module, settings = self._module, self._settings
        with Patches() as patches:
            trainer = make_trainer(
                module,
                self._device,
                settings,
                patches,
                max_epochs=feed.epochs,
                accumulate_grad_batches=settings.accumulate,
                gradient_clip_val=settings.clip_grad_norm,
                limit_val_batches=None if feed.validates else 0,
            )
            self._validation.attach(patches)
            if self._given is not module:
                for name in (*_COMPILED, "_compiler_ctx"):
                    patches.set(module, name, getattr(module, name))
            rows = Fitting(trainer, self._validation, self._steps, feed, settings, patches)
            modes.restore(module)
            trainer.fit(self._given, rows, self._validation)
        module.eval()

    def try_step(self, columns: Columns) -> None:
        """Runs the training step without training, so that its loss can be watched. One that optimizes cannot be."""
        self._validation = Validation(self._module, self._steps)
        with Patches() as patches:
            if self._module.automatic_optimization:
                patches.set(self._module, "validation_step", self._validation.by_training_step)
            self._validate([columns], Figures())

    def validate(self, batches: Iterable[Columns], figures: Figures) -> None:
        if self._settings.eval_fn is not None:
            self._validation.by_eval_fn(batches, figures)
        else:
            self._validate(batches, figures)

    def _validate(self, batches: Iterable[Columns], figures: Figures) -> None:
        module, epochs = self._module, self._settings.epochs
        with Patches() as patches:
            trainer = make_trainer(module, self._device, self._settings, patches, max_epochs=epochs)
            trainer.fit_loop.epoch_progress.current.completed = epochs - 1  # as in the history's last validation
            self._validation.attach(patches)
            loop = trainer.validate_loop
            patches.wrap(loop, "run", lambda run: self._validation.run(trainer, loop, run, batches, figures))
            trainer.validate(module, self._validation, verbose=False)

    def conclude(self, figures: Figures) -> dict[str, float]:
        return self._validation.conclude(figures)
