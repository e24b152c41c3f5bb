"""Trains a LightningModule under Lightning's own Trainer."""

from .learner import LightningLearner, check, trains_itself

__all__ = ["LightningLearner", "check", "trains_itself"]
