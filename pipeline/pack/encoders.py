"""The built-in encoder for images and series, and the choice between it, the MLP and the user's own."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from pipeline.data.dataset import Dataset
from pipeline.deferred import Code
from pipeline.settings import Encoder

Kind = Literal["mlp", "conv", "own"]
CONVOLUTIONAL = Code("pipeline.pack.encoders:convolutional")
CHANNELS = (16, 32, 32, 64, 64, 64)
LAST_SIDE = 4  # of an image's last map
LEAST_EXTENT = 8  # pixels or time steps, from which `auto` convolves
SERIES_KERNEL, SERIES_LAYERS = 7, 3


def kind_of(encoder: Encoder, data: Dataset, own_data: bool) -> Kind:
    """`auto` keeps the papers' MLP for the built-in digits."""
    if isinstance(encoder, Code):
        return "own"
    if data.kind == "table" or encoder == "mlp":
        return "mlp"
    return "conv" if encoder == "conv" or (own_data and min(data.shape[1:]) >= LEAST_EXTENT) else "mlp"


def code_of(encoder: Encoder, kind: Kind) -> Code | None:
    """The function that builds the module, where there is one."""
    if kind == "mlp":
        return None
    return encoder if isinstance(encoder, Code) else CONVOLUTIONAL


class OverTime(nn.Module):
    """Each channel's mean and maximum, which do not depend on where a motion starts."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x.mean(2), x.amax(2)], 1)


def convolutional(shape: Sequence[int]) -> nn.Sequential:
    """Stride-2 convolutions with ReLU, for (channels, height, width) or (channels, time)."""
    is_image = len(shape) == 3
    if is_image:
        depth = max(2, math.ceil(math.log2(max(shape[1:]) / LAST_SIDE)))
        convolution, kernel = nn.Conv2d, 3
    else:
        depth, convolution, kernel = SERIES_LAYERS, nn.Conv1d, SERIES_KERNEL  # type: ignore[assignment]
    layers = nn.Sequential()
    for inputs, outputs in pairwise([shape[0], *CHANNELS[:depth]]):
        layer = convolution(inputs, outputs, kernel, stride=2, padding=kernel // 2)
        nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
        layers.extend([layer, nn.ReLU()])
    return layers.append(nn.Flatten() if is_image else OverTime())
