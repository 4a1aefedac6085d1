"""Modules of the kinds that users bring. Each function takes one example's shape."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn


def mlp(shape: Sequence[int]) -> nn.Module:
    layers = nn.Linear(math.prod(shape), 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 64), nn.ReLU()
    return nn.Sequential(nn.Flatten(), *layers)


def series_cnn(shape: Sequence[int]) -> nn.Module:
    first = nn.Conv1d(shape[0], 16, 5, stride=2, padding=2), nn.BatchNorm1d(16), nn.ReLU()
    second = nn.Conv1d(16, 16, 5, stride=2, padding=2), nn.ReLU()
    return nn.Sequential(*first, *second, nn.AdaptiveAvgPool1d(1), nn.Flatten())


def cnn(shape: Sequence[int], width: int = 8, stride: int = 2) -> nn.Module:
    first = nn.Conv2d(shape[0], width, 3, stride, padding=1), nn.BatchNorm2d(width), nn.ReLU()
    second = nn.Conv2d(width, 2 * width, 3, 2, padding=1), nn.BatchNorm2d(2 * width), nn.ReLU()
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Dropout(0.1), nn.LazyLinear(4 * width), nn.ReLU())


def large_cnn(shape: Sequence[int]) -> nn.Module:
    return cnn(shape, width=64, stride=1)


class Transformer(nn.Module):
    """An image's rows are its tokens."""

    def __init__(self, shape: Sequence[int], width: int = 16) -> None:
        super().__init__()
        self.embed = nn.Linear(shape[-1], width)
        self.places = nn.Parameter(torch.randn(math.prod(shape[:-1]), width) / 2)
        self.layer = nn.TransformerEncoderLayer(width, 2, 2 * width, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(self.embed(x.flatten(1, -2)) + self.places).flatten(1)


class Recurrent(nn.Module):
    """Reads an image's rows in turn."""

    def __init__(self, shape: Sequence[int], width: int = 32) -> None:
        super().__init__()
        self.gru = nn.GRU(shape[-1], width, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.gru(x.flatten(1, -2))[0][:, -1]
