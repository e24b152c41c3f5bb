"""The function that the stages in `fixtures/jvm` name, so change nothing here. clusters/ReleasedJob.java wrote them."""

from torch import nn


def make_model():
    return nn.Sequential(nn.Linear(2, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 1))
