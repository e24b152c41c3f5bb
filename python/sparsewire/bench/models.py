"""The benchmark's own models."""

from __future__ import annotations

import torch
from torch import nn


class _Standardize(nn.Module):
    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return (pixels / 255 - 0.286) / 0.353  # Fashion-MNIST's mean and deviation


def cnn() -> nn.Module:
    return nn.Sequential(
        _Standardize(),
        nn.Conv2d(1, 16, 5, stride=2, padding=2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(1568, 128),
        nn.ReLU(),
        nn.Linear(128, 10),
    )


def _normalized(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class _Residual(nn.Module):
    """Halves the picture's sides."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential(_normalized(inputs, outputs, 3, 2), nn.ReLU(), _normalized(outputs, outputs, 3, 1))
        self.shortcut = _normalized(inputs, outputs, 1, 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.body(x) + self.shortcut(x))


def resnet() -> nn.Module:
    return nn.Sequential(
        _Standardize(),
        _normalized(1, 32, 3, 2),
        nn.ReLU(),
        _Residual(32, 64),
        _Residual(64, 128),
        _Residual(128, 256),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(256, 10),
    )


class CharLSTM(nn.Module):
    def __init__(self, alphabet: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(alphabet, 32)
        self.lstm = nn.LSTM(32, 128, batch_first=True)
        self.head = nn.Linear(128, alphabet)

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.lstm(self.embedding(text.long()))[0])
        return logits


class CharTransformer(nn.Module):
    def __init__(self, alphabet: int, context: int, width: int, layers: int) -> None:
        super().__init__()
        self.embedding, self.position = nn.Embedding(alphabet, width), nn.Embedding(context, width)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0, batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, alphabet))

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        x = self.embedding(text.long()) + self.position.weight
        mask = nn.Transformer.generate_square_subsequent_mask(text.shape[1])
        for layer in self.layers:
            x = layer(x, mask, is_causal=True)
        logits: torch.Tensor = self.head(x)
        return logits
