"""The mean and variance of each of a layer's inputs and outputs on an example."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

ROUNDING = 1e-6  # a spread under this share of the mean is a constant's


@dataclass(frozen=True)
class Moments:
    count: int
    mean: Tensor  # (units,), float64
    variance: Tensor

    @classmethod
    def of(cls, rows: Tensor) -> "Moments":
        rows = rows.float()
        mean = rows.mean(0)
        return cls(len(rows), mean.double(), (rows - mean).square_().mean(0).double())

    @property
    def spread(self) -> Tensor:
        spread = self.variance.sqrt()
        return spread.where(spread > ROUNDING * self.mean.abs(), 0)

    def __add__(self, other: "Moments") -> "Moments":
        share = other.count / (self.count + other.count)
        between = share * (1 - share) * (other.mean - self.mean).square()
        variance = self.variance.lerp(other.variance, share) + between
        return Moments(self.count + other.count, self.mean.lerp(other.mean, share), variance)

    def mapped(self, scale: Tensor, shift: Tensor) -> "Moments":
        return Moments(self.count, self.mean * scale + shift, self.variance * scale.double().square())


@dataclass(frozen=True)
class Seen:
    """An affine layer's outputs are those before its activation. A convolution's inputs are its kernel's."""

    inputs: Moments
    outputs: Moments

    def __add__(self, other: "Seen") -> "Seen":
        return Seen(self.inputs + other.inputs, self.outputs + other.outputs)


def seen_by_linear(x: Tensor, y: Tensor) -> Seen:
    """It is the same layer at every position of a sequence."""
    return Seen(Moments.of(x.reshape(-1, x.shape[-1])), Moments.of(y.reshape(-1, y.shape[-1])))


def seen_by_convolution(layer: Any, x: Tensor, y: Tensor) -> Seen:
    """Each tap has moments of its own, as some of them fall on padding."""
    kernel = layer.kernel_size
    x, y = (values.reshape(-1, *values.shape[-len(kernel) - 1 :]).float() for values in (x, y))
    taps = math.prod(kernel)
    options = (layer.stride, layer.padding, layer.dilation)
    picker = getattr(nn, f"Conv{len(kernel)}d")(1, taps, kernel, *options, 1, False, layer.padding_mode, "meta")
    picker.weight = nn.Parameter(torch.eye(taps, dtype=torch.float64, device=x.device).view(taps, 1, *kernel))
    at_each_place = Moments.of(x)
    mean, square = (
        picker(image.unsqueeze(1)).flatten(2).mean(2).flatten()
        for image in (at_each_place.mean, at_each_place.variance + at_each_place.mean.square())
    )
    outputs = Moments.of(y.movedim(1, -1).flatten(0, -2))
    return Seen(Moments(outputs.count, mean, (square - mean.square()).clamp_min_(0)), outputs)
