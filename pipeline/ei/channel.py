"""A layer seen as a map from the unit cube of its inputs to its outputs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.ei.bins import Range, is_known
from pipeline.errors import UserError
from pipeline.pack.modules import copy_of

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
CELLS = (nn.RNNCell, nn.GRUCell, nn.LSTMCell)
MAX_MATRIX = 2**22  # entries, of a convolution over all its positions. Volumes of a larger one take minutes


class Unresolved(Exception):
    """Whole EI cannot be given; the message says why."""


@dataclass(frozen=True)
class Units:
    """`repeats` copies of some affine units, as the positions of a convolution with the same padding are."""

    weight: Tensor  # (outputs, inputs), float64
    bias: Tensor
    repeats: int = 1


@dataclass(frozen=True)
class Affine:
    """outputs = activation(weight @ u + bias), for u in the unit cube."""

    weight: Tensor
    bias: Tensor
    activation: nn.Module


@dataclass(frozen=True)
class Channel:
    """outputs = respond(embed(u)), for u of (inputs, samples) in the unit cube.

    `embed` is linear, so samplers add embedded points instead of embedding sums: the cost then follows the
    outputs, not the inputs. `respond` may overwrite its argument.
    """

    low: Tensor  # (inputs,), float64
    high: Tensor
    embed: Callable[[Tensor], Tensor]
    respond: Callable[[Tensor], Tensor]
    units: Sequence[Units] = ()  # empty unless the layer is affine with a known activation
    edge_shape: tuple[int, ...] = ()
    affine: Callable[[], Affine] | None = None  # with `units`. A convolution's matrix is built only on request

    @cached_property
    def outputs(self) -> int:
        return len(self.respond(self.embed(torch.zeros_like(self.low).float().unsqueeze(1))))


def only_inputs(channel: Channel, inputs: Sequence[int]) -> Tensor:
    held = torch.zeros_like(channel.low, dtype=torch.bool)
    held[_units("inputs", inputs, len(held))] = True
    return held


def only_outputs(channel: Channel, outputs: Sequence[int]) -> Channel:
    rows = _units("outputs", outputs, channel.outputs)
    return replace(channel, respond=lambda u: channel.respond(u)[rows])


def _units(name: str, chosen: Sequence[int], count: int) -> list[int]:
    if not len(chosen) or len(set(chosen)) < len(chosen) or any(unit not in range(count) for unit in chosen):
        raise UserError(f"{name} must be distinct unit numbers from 0 to {count - 1}, not {list(chosen)}")
    return list(chosen)


def affine_channel(layer: Affine) -> Channel:
    low, shift = layer.bias.new_zeros(layer.weight.shape[1]), layer.bias.float().unsqueeze(1)
    units, shape = [Units(layer.weight, layer.bias)], tuple(layer.weight.shape)
    return Channel(
        low, low + 1, layer.weight.matmul, lambda z: layer.activation(z.add_(shift)), units, shape, lambda: layer
    )


def frozen_copy(module: nn.Module) -> nn.Module:
    """A copy in eval mode, so that the caller's dropout and batch norm stay as they are."""
    return copy_of(module).eval()


def open_channel(
    layer: nn.Module,
    activation: nn.Module,
    shape: Sequence[int] | None,
    in_range: Range,
    state_range: Range,
    exact: bool,
    device: torch.device,
) -> Channel:
    """`shape` is that of one input example. A recurrent cell's state counts as further inputs."""
    shape = input_shape(layer, shape)
    states = layer.hidden_size * (1 + isinstance(layer, nn.LSTMCell)) if isinstance(layer, CELLS) else 0
    bounds = torch.tensor([in_range] * math.prod(shape) + [state_range] * states, dtype=torch.float64, device=device)
    low, high = bounds.T
    offset, width = low.float().unsqueeze(1), (high - low).float().unsqueeze(1)

    if exact and is_known(activation) and type(layer) in (nn.Linear, nn.RNNCell) and len(shape) == 1:
        units = _dense_units(layer, device)
        on_cube = Affine(units.weight.float().mul_(width.T), units.bias + units.weight @ low, activation)
        return replace(affine_channel(on_cube), low=low, high=high, units=[units])

    module: Any = frozen_copy(layer).to(device, torch.float32)
    activation = frozen_copy(activation).to(device, torch.float32)

    def forward(u: Tensor) -> Tensor:
        x = torch.addcmul(offset, u, width).T
        if isinstance(module, CELLS):
            inputs, *state = x.split([shape[0], *[module.hidden_size] * (states // module.hidden_size)], 1)
            return module(inputs, tuple(state))[0] if len(state) == 2 else module(inputs, state[0])
        return module(x.reshape(-1, *shape))

    def flat(y: Tensor) -> Tensor:
        return y.reshape(len(y), -1).T.contiguous()

    if exact and is_known(activation) and type(module) in CONVOLUTIONS and module.padding_mode == "zeros":
        origin = flat(forward(torch.zeros_like(offset)))

        def embed(u: Tensor) -> Tensor:
            return flat(forward(u)) - origin

        def matrix() -> Affine:
            if max(len(origin), len(low)) * len(low) > MAX_MATRIX:
                raise Unresolved(
                    "too many output states, and too many positions: without input_shape, its kernel is measured"
                )
            return Affine(embed(torch.eye(len(low), device=device)), origin.flatten().double(), activation)

        return Channel(
            low,
            high,
            embed,
            lambda z: activation(z.add_(origin)),
            _convolution_units(module, shape),
            tuple(module.weight.shape),
            matrix,
        )
    return Channel(low, high, lambda u: u, lambda u: flat(activation(forward(u))))


def input_shape(layer: nn.Module, shape: Sequence[int] | None) -> tuple[int, ...]:
    if shape is not None:
        return tuple(shape)
    first = layer
    while isinstance(first, nn.Sequential) and len(first):
        first = first[0]
    if isinstance(features := getattr(first, "in_features", None), int):
        return (features,)
    if isinstance(first, CELLS):
        return (first.input_size,)
    raise UserError(f"the input size of a {type(first).__name__} is unknown: give `input_shape` or `example`")


def _dense_units(layer: nn.Module, device: torch.device) -> Units:
    suffixes = ("_ih", "_hh") if isinstance(layer, nn.RNNCell) else ("",)
    weight = torch.cat([getattr(layer, f"weight{s}") for s in suffixes], 1).to(device, torch.float64)
    bias = weight.new_zeros(len(weight))
    for suffix in suffixes:
        if (part := getattr(layer, f"bias{suffix}")) is not None:
            bias += part.to(bias)
    return Units(weight, bias)


def _convolution_units(layer: Any, shape: Sequence[int]) -> list[Units]:
    """One set of units for each pattern of kernel taps that fall on padding."""
    weight = layer.weight.double()
    bias = weight.new_zeros(len(weight)) if layer.bias is None else layer.bias.double()
    kernel = weight.shape[2:]
    taps = torch.eye(math.prod(kernel), device=weight.device).view(-1, 1, *kernel)
    convolve = getattr(nn.functional, f"conv{len(kernel)}d")
    inside = convolve(taps.new_ones(1, 1, *shape[1:]), taps, None, layer.stride, layer.padding, layer.dilation)
    patterns, repeats = inside[0].flatten(1).T.round().unique(dim=0, return_counts=True)
    return [
        Units((weight * pattern.view(kernel)).flatten(1), bias, int(count)) for pattern, count in zip(patterns, repeats)
    ]
