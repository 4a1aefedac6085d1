"""The ranges over which a layer is measured: the paper's, the caller's, or each unit's own on an example.

One range from the extremes of an example would measure the range: nearly all outputs would land in one bin. So each
input is uniform with its own mean and variance, and each unbounded output is binned over its own mean ± 2.5 standard
deviations. For an affine layer that is a change of its weights, and the exact measures stay exact.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.ei.bins import PAPER_RANGES, Range, checked_range, is_known
from pipeline.ei.channel import CELLS, CONVOLUTIONS, frozen_copy
from pipeline.ei.kernels import kernel_of, linear
from pipeline.ei.moments import Moments, Seen, seen_by_convolution, seen_by_linear
from pipeline.errors import UserError

REACH = 2.5  # standard deviations on either side of a unit's mean
BOUNDED = (nn.Sigmoid, nn.Tanh)
# Each rises from 0 upward, and is lower everywhere below. So bins of its input from 0 upward are bins of its output.
RECTIFIERS = (
    *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.PReLU, nn.ELU, nn.CELU, nn.SELU),
    *(nn.GELU, nn.SiLU, nn.Mish, nn.Hardswish, nn.Softplus),
)
BOTH_SIDES, UPWARD = (-1.0, 1.0), (0.0, 1.0)


class NoRange(UserError):
    """The example gives a layer no range."""


@dataclass(frozen=True)
class Ranged:
    """A layer in units in which all its inputs share one range, and all its outputs another."""

    layer: nn.Module
    activation: nn.Module
    in_range: Range
    out_range: Range
    spans: tuple[Range, Range]  # of all inputs' and all outputs' ranges, in the layer's own units
    has_own_inputs: bool = False


def is_affine(layer: nn.Module, activation: nn.Module) -> bool:
    """With an activation whose bins are intervals of its input, once it has its own range."""
    return type(layer) in (nn.Linear, *CONVOLUTIONS) and isinstance(activation, (nn.Identity, *BOUNDED, *RECTIFIERS))


def ranged_on(
    layer: nn.Module,
    activation: nn.Module,
    example: Tensor | Seen | None,
    in_range: Range | None,
    out_range: Range | None,
    as_kernel: bool = False,
) -> Ranged:
    """A range that is given holds for all units of its side."""
    measured = kernel_of(layer) if as_kernel else layer
    if example is None:
        return _shared_ranges(measured, activation, in_range, out_range)
    if isinstance(example, Seen):
        return _own_ranges(measured, activation, example, example.inputs.mean.shape, in_range, out_range)
    example = torch.as_tensor(example, dtype=torch.float32)
    seen = _seen_on(layer, activation, example)
    shape = seen.inputs.mean.shape if isinstance(measured, nn.Linear) else example.shape[1:]
    return _own_ranges(measured, activation, seen, shape, in_range, out_range)


def _seen_on(layer: nn.Module, activation: nn.Module, example: Tensor) -> Seen:
    module = frozen_copy(layer).to(example.device, torch.float32)
    y = module(example.clone())
    if isinstance(layer, CELLS):
        return seen_by_linear(example, y[0] if isinstance(y, tuple) else y)
    if not is_affine(layer, activation):
        y = frozen_copy(activation).to(example.device, torch.float32)(y)
    if type(layer) in CONVOLUTIONS:
        return seen_by_convolution(module, example, y)
    if isinstance(layer, nn.Linear):
        return seen_by_linear(example, y)
    return seen_by_linear(example.reshape(len(example), -1), y.reshape(len(y), -1))


def _shared_ranges(layer: nn.Module, activation: nn.Module, in_range: Range | None, out_range: Range | None) -> Ranged:
    last = _last(layer, activation)
    paper = PAPER_RANGES.get(type(last))
    out_range = paper if out_range is None else out_range
    if out_range is None:
        raise UserError(f"the range of outputs after {type(last).__name__} is unknown: give `out_range` or `example`")
    out_range = checked_range("out_range", out_range)
    in_range = checked_range("in_range", (paper or out_range) if in_range is None else in_range)
    return Ranged(layer, activation, in_range, out_range, (in_range, out_range))


def _own_ranges(
    layer: nn.Module,
    activation: nn.Module,
    seen: Seen,
    shape: Sequence[int],
    in_range: Range | None,
    out_range: Range | None,
) -> Ranged:
    """`shape` is that of one input."""
    last = _last(layer, activation)
    if out_range is None and isinstance(last, BOUNDED):
        out_range = PAPER_RANGES[type(last)]
    inputs = _input_scale(seen.inputs) if in_range is None else _Scale.given("in_range", in_range, seen.inputs)
    outputs = (
        _output_scale(seen.outputs, last) if out_range is None else _Scale.given("out_range", out_range, seen.outputs)
    )
    ranges = (inputs.range, outputs.range, (inputs.span, outputs.span), in_range is None)

    if isinstance(layer, CELLS):  # whose outputs return as inputs, and so keep their units
        spans = (inputs.span, outputs.span)
        return Ranged(_scaled_cell(layer, inputs), activation, inputs.range, outputs.span, spans, in_range is None)
    if not is_affine(layer, activation):
        return Ranged(_Scaled(layer, activation, inputs, outputs, shape), nn.Identity(), *ranges)
    weight, bias = inputs.folded(layer.weight, layer.bias)  # type: ignore[arg-type]
    if out_range is None:
        activation = nn.ReLU() if isinstance(activation, RECTIFIERS) else activation
        gain = outputs.gain.to(weight.device)
        weight, bias = weight.mul_(gain.unsqueeze(1)), (bias - outputs.origin.to(weight.device)) * gain
    return Ranged(linear(weight.float(), bias.float()), activation, *ranges)


@dataclass(frozen=True)
class _Scale:
    """A unit's real value is origin + unit × its value in `range`."""

    origin: Tensor
    unit: Tensor  # 0 for one that is constant or off on the example, and so carries nothing
    range: Range

    @classmethod
    def given(cls, name: str, bounds: Range, like: Moments) -> "_Scale":
        return cls(torch.zeros_like(like.mean), torch.ones_like(like.mean), checked_range(name, bounds))

    @property
    def gain(self) -> Tensor:
        return self.unit.reciprocal().where(self.unit > 0, 0)

    @property
    def span(self) -> Range:
        low, high = (self.origin + self.unit * end for end in self.range)
        return float(low.min()), float(high.max())

    def folded(self, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
        """Those of the same layer on inputs in `range`."""
        weight = weight.to(torch.float64, copy=True)
        shift = weight @ self.origin.to(weight.device)
        return weight.mul_(self.unit.to(weight.device)), shift if bias is None else shift + bias


def _input_scale(inputs: Moments) -> _Scale:
    _check(inputs, inputs.spread, "inputs")
    return _Scale(inputs.mean, math.sqrt(3) * inputs.spread, BOTH_SIDES)


def _output_scale(outputs: Moments, activation: nn.Module) -> _Scale:
    reach = REACH * outputs.spread
    if not isinstance(activation, RECTIFIERS):
        _check(outputs, reach, "outputs")
        return _Scale(outputs.mean, reach, BOTH_SIDES)
    top = (outputs.mean + reach).clamp(0, 6 if isinstance(activation, nn.ReLU6) else math.inf).where(reach > 0, 0)
    _check(outputs, top, "outputs")
    return _Scale(torch.zeros_like(top), top, UPWARD)


def _check(moments: Moments, widths: Tensor, side: str) -> None:
    if not (moments.mean + moments.variance).isfinite().all():
        raise NoRange(f"the example's {side} are not finite")
    if not widths.any():
        cause = "it has only one row there" if moments.count == 1 else "every unit is constant or switched off"
        raise NoRange(f"the range of the example's {side} is empty: {cause}")


def _last(layer: nn.Module, activation: nn.Module) -> nn.Module:
    if type(activation) is nn.Identity and isinstance(layer, nn.Sequential) and len(layer) and is_known(layer[-1]):
        return layer[-1]
    return activation


def _scaled_cell(cell: Any, inputs: _Scale) -> nn.Module:
    weight, bias = inputs.folded(cell.weight_ih, cell.bias_ih)
    cell = frozen_copy(cell)
    cell.weight_ih, cell.bias_ih = nn.Parameter(weight.to(cell.weight_hh)), nn.Parameter(bias.to(cell.weight_hh))
    return cell


class _Scaled(nn.Module):
    """Any module, between flat inputs and outputs in their own ranges."""

    def __init__(
        self, layer: nn.Module, activation: nn.Module, inputs: _Scale, outputs: _Scale, shape: Sequence[int]
    ) -> None:
        super().__init__()
        self.layer, self.activation, self.shape, self.in_features = layer, activation, shape, math.prod(shape)
        self.inputs = nn.Buffer(torch.stack([inputs.origin, inputs.unit]))
        self.outputs = nn.Buffer(torch.stack([outputs.origin, outputs.gain]))

    def forward(self, x: Tensor) -> Tensor:
        (in_origin, unit), (out_origin, gain) = self.inputs, self.outputs
        y = self.activation(self.layer((in_origin + unit * x).view(-1, *self.shape)))
        return (y.reshape(len(y), -1) - out_origin) * gain
