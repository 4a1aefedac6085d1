"""Effective information of one layer (Marrow, Michaud and Hoel 2020)."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from pipeline.ei import exact
from pipeline.ei.bins import (
    MAX_BINS,
    PAPER_RANGES,
    Activation,
    OutputBins,
    Range,
    activation_module,
    checked_range,
    is_known,
    thresholds,
)
from pipeline.ei.channel import CELLS, Channel, frozen_copy, open_channel
from pipeline.ei.counting import counted_edges
from pipeline.ei.nested import Sampler, Unresolved, whole_ei
from pipeline.errors import UserError

COLUMNS = ("ei", "ei_stderr", "ei_parts", "sensitivity", "degeneracy", "phi", "missing")


class ConstantOnExample(UserError):
    """The example gives a layer no range."""


@dataclass(frozen=True)
class Measurement:
    """All in bits. Where whole EI cannot be resolved, it and what follows from it are NaN, and `missing` says why.

    The matrices have the shape of the layer's weight, (outputs, inputs), and sum to their totals. For a
    convolution, each entry sums that weight's edges over all positions.
    """

    ei: float
    ei_stderr: float
    parts_matrix: Tensor
    sensitivity_matrix: Tensor
    exact: bool  # whether the matrices were computed, not sampled
    in_range: Range
    out_range: Range
    missing: str | None = None

    @property
    def ei_parts(self) -> float:
        return float(self.parts_matrix.sum())

    @property
    def sensitivity(self) -> float:
        return float(self.sensitivity_matrix.sum())

    @property
    def degeneracy(self) -> float:
        return self.sensitivity - self.ei

    @property
    def phi(self) -> float:
        return self.ei - self.ei_parts

    def row(self) -> dict[str, float | str | None]:
        return {name: getattr(self, name) for name in COLUMNS}


@torch.no_grad()
def measure(
    layer: nn.Module,
    activation: Activation = None,
    bins: int = 8,
    overflow: Literal["clip", "drop"] = "clip",
    *,
    in_range: Range | None = None,
    out_range: Range | None = None,
    in_bins: int | None = None,
    out_bins: int | None = None,
    example: Tensor | None = None,
    input_shape: Sequence[int] | None = None,
    inputs: Sequence[int] | None = None,
    outputs: Sequence[int] | None = None,
    tolerance: float = 0.01,
    max_samples: int = 2**25,
    seed: int = 0,
    device: torch.device | str | None = None,
) -> Measurement:
    """Forces the layer's inputs to be independent and uniform, and measures what reaches its binned outputs.

    Args:
        layer: Any module of one input tensor, or a recurrent cell.
        activation: A name or a module, applied after `layer`. A recurrent cell has its own.
        overflow: An output past its range is clipped into the edge bin, or its sample is dropped.
        in_range, out_range: By default those of `example`, if given, else the activation's in the paper.
            Sigmoid and tanh outputs always default to their own range.
        example: A batch of real inputs. It gives the input shape and the ranges.
        inputs, outputs: Measure between these units alone. The other inputs still vary, as noise.
        tolerance: The standard error of EI, in bits, at which sampling stops. It also stops near `max_samples`.

    >>> layer = nn.Linear(1, 1, bias=False)
    >>> _ = nn.init.ones_(layer.weight)
    >>> measure(layer, "relu", bins=8).ei
    3.0
    """
    in_bins, out_bins = (bins if count is None else count for count in (in_bins, out_bins))
    _check(layer, in_bins, out_bins, overflow, tolerance)
    device = torch.device(device or next(layer.parameters(), torch.empty(0)).device)
    after = _activation(layer, activation)
    example = None if example is None else torch.as_tensor(example, dtype=torch.float32)
    # RNNCell is measured as an affine layer and its nonlinearity, unless only some of its units are.
    whole_layer = inputs is None and outputs is None
    applied = nn.Identity() if isinstance(layer, CELLS) and not (whole_layer and type(layer) is nn.RNNCell) else after

    # The caller's modules may draw from the global generator, even in eval mode.
    with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.autocast(device.type, enabled=False):
        in_range, out_range = _ranges(layer, after, in_range, out_range, example)
        out = OutputBins(*out_range, out_bins, overflow == "drop")
        shape = input_shape if input_shape is not None or example is None else example.shape[1:]
        channel = open_channel(layer, applied, shape, in_range, out_range, whole_layer, device)
        held = None
        if outputs is not None:
            channel = _only_outputs(channel, outputs)
        if inputs is not None:
            held = torch.zeros_like(channel.low, dtype=torch.bool)
            held[_units("inputs", inputs, len(held))] = True

        if channel.units:
            sensitivity, parts = _exact_edges(channel, applied, in_bins, out)
        else:
            chosen = torch.arange(len(channel.low)) if inputs is None else torch.tensor(inputs)
            sensitivity, parts = counted_edges(channel, in_bins, out, chosen.to(device), seed)
        edges = (parts, sensitivity, bool(channel.units), in_range, out_range)
        if channel.units and len(channel.low) == parts.numel() == 1:
            return Measurement(float(parts), 0.0, *edges)  # one edge is the whole
        try:
            ei, stderr = whole_ei(Sampler(channel, in_bins, out, held, seed), tolerance, max_samples)
        except Unresolved as reason:
            return Measurement(math.nan, math.nan, *edges, str(reason))
    return Measurement(ei, stderr, *edges)


def _check(layer: nn.Module, in_bins: int, out_bins: int, overflow: str, tolerance: float) -> None:
    if not isinstance(layer, nn.Module):
        raise UserError(f"the layer must be a torch module, not a {type(layer).__name__}")
    if isinstance(layer, nn.RNNBase):
        raise UserError(f"measure one step of a {type(layer).__name__} through its {type(layer).__name__}Cell")
    for count in (in_bins, out_bins):
        if count not in range(2, MAX_BINS + 1):
            raise UserError(f"bins must be a whole number from 2 to {MAX_BINS}, not {count!r}")
    if overflow not in ("clip", "drop"):
        raise UserError(f"overflow must be 'clip' or 'drop', not {overflow!r}")
    if not tolerance > 0:
        raise UserError(f"tolerance must be positive, not {tolerance!r}")
    for name, values in layer.named_parameters():
        if not values.isfinite().all():
            raise UserError(f"the layer's {name} holds NaN or infinite values")


def _activation(layer: nn.Module, activation: Activation) -> nn.Module:
    module = activation_module(activation)
    if not isinstance(layer, CELLS):
        return module
    own = activation_module(getattr(layer, "nonlinearity", "tanh"))
    if type(module) not in (nn.Identity, type(own)):
        raise UserError(f"this {type(layer).__name__} applies {type(own).__name__} itself: give no other activation")
    return own


def _ranges(
    layer: nn.Module, activation: nn.Module, in_range: Range | None, out_range: Range | None, example: Tensor | None
) -> tuple[Range, Range]:
    last = activation
    if type(activation) is nn.Identity and isinstance(layer, nn.Sequential) and len(layer) and is_known(layer[-1]):
        last = layer[-1]
    paper = PAPER_RANGES.get(type(last))
    if example is not None:
        if in_range is None:
            in_range = _range_of("inputs", example)
        if out_range is None and type(last) not in (nn.Sigmoid, nn.Tanh):
            span = frozen_copy(nn.Sequential(layer, activation)).to(example.device, torch.float32)
            out_range = _range_of("outputs", span(example.clone()))
    out_range = paper if out_range is None else out_range
    if out_range is None:
        raise UserError(f"the range of outputs after {type(last).__name__} is unknown: give `out_range` or `example`")
    out_range = checked_range("out_range", out_range)
    return checked_range("in_range", (paper or out_range) if in_range is None else in_range), out_range


def _range_of(what: str, values: Tensor) -> Range:
    if values.min() == values.max():
        raise ConstantOnExample(f"the range of the example's {what} is empty: all are {float(values.min()):g}")
    return checked_range(f"the range of the example's {what}", (float(values.min()), float(values.max())))


def _units(name: str, chosen: Sequence[int], count: int) -> list[int]:
    if not len(chosen) or len(set(chosen)) < len(chosen) or any(unit not in range(count) for unit in chosen):
        raise UserError(f"{name} must be distinct unit numbers from 0 to {count - 1}, not {list(chosen)}")
    return list(chosen)


def _only_outputs(channel: Channel, outputs: Sequence[int]) -> Channel:
    rows = _units("outputs", outputs, len(channel.respond(torch.zeros_like(channel.low).float().unsqueeze(1))))
    return dataclasses.replace(channel, respond=lambda u: channel.respond(u)[rows])


def _exact_edges(channel: Channel, activation: nn.Module, bins: int, out: OutputBins) -> tuple[Tensor, Tensor]:
    cuts = thresholds(activation, out, channel.low.device)
    sensitivity, parts = channel.low.new_zeros(2, *channel.units[0].weight.shape)
    for units in channel.units:
        # A convolution's inputs all have one range, so its first few stand for any patch.
        low, high = (
            bound[:1].expand(parts.shape[1]) if len(channel.edge_shape) > 2 else bound
            for bound in (channel.low, channel.high)
        )
        sensitivity.add_(exact.sensitivity(units.weight, units.bias, low, high, bins, cuts), alpha=units.repeats)
        parts.add_(exact.parts(units.weight, units.bias, low, high, bins, cuts), alpha=units.repeats)
    return sensitivity.view(channel.edge_shape), parts.view(channel.edge_shape)


def as_layer(weight: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    layer.weight = nn.Parameter(weight)
    return layer
