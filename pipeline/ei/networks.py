"""The built-in networks that depart from the paper, as plain modules. The study adds their last layer."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.data.pixels import flat
from pipeline.deferred import Code
from pipeline.ei.bins import ACTIVATIONS
from pipeline.ei.settings import Design
from pipeline.pack.encoders import convolutional


class Flat(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return flat(x)


def built_in(design: Design) -> Code:
    return Code("built in", partial(network, **options_of(design)))


def options_of(design: Design) -> dict[str, Any]:
    assert design.method is not None
    layers = {"hidden": list(design.hidden), "activation": design.activation, "scale": design.initial_scale}
    return layers | {"bias": design.method.bias, "convolves": design.method.model == "conv"}


def network(
    shape: Sequence[int], hidden: Sequence[int], activation: str, bias: bool, convolves: bool, scale: float
) -> nn.Sequential:
    layers = nn.Sequential()
    layers.add_module("conv" if convolves else "flat", convolutional(shape) if convolves else Flat())
    inputs = layers(torch.zeros(1, *shape)).shape[1]
    for depth, pair in enumerate(pairwise([inputs, *hidden]), 1):
        layers.add_module(f"hidden{depth}", layer := nn.Linear(*pair, bias=bias))
        layers.add_module(f"{activation}{depth}", deepcopy(ACTIVATIONS[activation]))
        layer.weight.data.mul_(scale)
    return layers
