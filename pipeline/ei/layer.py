"""Effective information of one layer (Marrow, Michaud and Hoel 2020)."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from pipeline.ei import averaged, cautions, exact
from pipeline.ei.bins import MAX_BINS, Activation, OutputBins, Range, activation_module, thresholds
from pipeline.ei.channel import CELLS, CONVOLUTIONS, Channel, only_inputs, only_outputs, open_channel
from pipeline.ei.counting import counted_edges
from pipeline.ei.kernels import as_weight, plain, with_shuffled_weights
from pipeline.ei.measurement import Measurement
from pipeline.ei.moments import Seen
from pipeline.ei.nested import Precision
from pipeline.ei.ranges import Ranged, ranged_on
from pipeline.ei.whole import Whole, whole
from pipeline.errors import UserError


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
    example: Tensor | Seen | None = None,
    input_shape: Sequence[int] | None = None,
    inputs: Sequence[int] | None = None,
    outputs: Sequence[int] | None = None,
    shuffled: bool = False,
    tolerance: float = 0.01,
    relative_tolerance: float = 0.006,
    max_samples: int = 2**25,
    seed: int = 0,
    device: torch.device | str | None = None,
) -> Measurement:
    """Forces the layer's inputs to be independent and uniform, and measures what reaches its binned outputs.

    Args:
        layer: Any module of one input tensor, or a recurrent cell.
        activation: A name or a module, applied after `layer`. A recurrent cell has its own.
        overflow: An output past its range is clipped into the edge bin, or its sample is dropped.
        in_range, out_range: For all units. By default each has its own on `example`, or else the activation's
            in the paper. Sigmoid and tanh outputs always default to their own range.
        example: A batch of real inputs. It gives the input shape and the ranges.
        input_shape: Of one input, where there is no example. A convolution is its kernel unless this is given.
        inputs, outputs: Measure between these units alone. The other inputs still vary, as noise.
        shuffled: Also measure whole EI with the weights in a random order, if the layer is affine.
        tolerance, relative_tolerance: The standard error of EI at which sampling stops, in bits. Volumes also stop
            at that share of EI. Both stop near the work of `max_samples`.

    >>> layer = nn.Linear(1, 1, bias=False)
    >>> _ = nn.init.ones_(layer.weight)
    >>> measure(layer, "relu", bins=8).ei
    3.0
    """
    in_bins, out_bins = (bins if count is None else count for count in (in_bins, out_bins))
    precision = Precision(tolerance, relative_tolerance, max_samples)
    check(layer, in_bins, out_bins, overflow, precision)
    layer = plain(layer)
    device = torch.device(device or next(layer.parameters(), torch.empty(0)).device)
    after, is_whole = _activation(layer, activation), inputs is None and outputs is None

    # The caller's modules may draw from the global generator, even in eval mode.
    with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.autocast(device.type, enabled=False):
        as_kernel = type(layer) in CONVOLUTIONS and (example is not None or input_shape is None)
        ranged = ranged_on(layer, after, example, in_range, out_range, as_kernel)
        out = OutputBins(*ranged.out_range, out_bins, overflow == "drop")
        channel = _channel(ranged, input_shape if example is None else None, is_whole, device)
        if outputs is not None:
            channel = only_outputs(channel, outputs)
        held = None if inputs is None else only_inputs(channel, inputs)

        sensitivity, parts = _edges(channel, ranged, in_bins, out, inputs, seed)
        found = whole(channel, in_bins, out, precision, seed, held)
        if as_kernel and channel.units:
            sensitivity, parts = as_weight(sensitivity, layer), as_weight(parts, layer)

        null = Whole(math.nan, math.nan, None)
        if shuffled and channel.units and type(ranged.layer) is nn.Linear:
            twin = replace(ranged, layer=with_shuffled_weights(ranged.layer, getattr(layer, "groups", 1), seed))
            rougher = replace(precision, share=2 * precision.share, max_samples=max_samples // 4)
            null = whole(_channel(twin, None, True, device), in_bins, out, rougher, seed)
        beyond = cautions.share_beyond(channel, out, seed)
        return Measurement(
            ei=found.ei,
            ei_stderr=found.stderr,
            parts_matrix=parts,
            sensitivity_matrix=sensitivity,
            exact=bool(channel.units),
            in_range=ranged.spans[0],
            out_range=ranged.spans[1],
            missing=found.missing,
            method=found.method,
            inputs=len(channel.low if inputs is None else inputs),
            outputs=channel.outputs,
            beyond_range=beyond,
            note=cautions.note(found.ei, beyond, channel, ranged, out),
            ei_shuffled=null.ei,
            ei_shuffled_stderr=null.stderr,
        )


def check(layer: nn.Module, in_bins: int, out_bins: int, overflow: str, precision: Precision) -> None:
    if not isinstance(layer, nn.Module):
        raise UserError(f"the layer must be a torch module, not a {type(layer).__name__}")
    if isinstance(layer, nn.RNNBase):
        raise UserError(f"measure one step of a {type(layer).__name__} through its {type(layer).__name__}Cell")
    for count in (in_bins, out_bins):
        if count not in range(2, MAX_BINS + 1):
            raise UserError(f"bins must be a whole number from 2 to {MAX_BINS}, not {count!r}")
    if overflow not in ("clip", "drop"):
        raise UserError(f"overflow must be 'clip' or 'drop', not {overflow!r}")
    for name, value in (("tolerance", precision.bits), ("relative_tolerance", precision.share)):
        if not value > 0:
            raise UserError(f"{name} must be positive, not {value!r}")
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


def _channel(ranged: Ranged, shape: Sequence[int] | None, is_whole: bool, device: torch.device) -> Channel:
    # RNNCell is measured as an affine layer and its nonlinearity, unless only some of its units are.
    applies_its_own = isinstance(ranged.layer, CELLS) and not (is_whole and type(ranged.layer) is nn.RNNCell)
    activation = nn.Identity() if applies_its_own else ranged.activation
    return open_channel(ranged.layer, activation, shape, ranged.in_range, ranged.out_range, is_whole, device)


def _edges(
    channel: Channel, ranged: Ranged, bins: int, out: OutputBins, inputs: Sequence[int] | None, seed: int
) -> tuple[Tensor, Tensor]:
    """(sensitivity, EI_parts) of each edge."""
    if not channel.units:
        chosen = torch.tensor(range(len(channel.low)) if inputs is None else inputs, device=channel.low.device)
        return counted_edges(channel, bins, out, chosen, seed, averages=ranged.has_own_inputs)
    cuts = thresholds(ranged.activation, out, channel.low.device)
    low, high = channel.low, channel.high
    if len(channel.edge_shape) > 2:  # a convolution's inputs all have one range
        low, high = (bound[:1].expand(channel.units[0].weight.shape[1]) for bound in (low, high))

    def summed(of_edges: Any) -> Tensor:
        each = (
            of_edges(units.weight, units.bias, low, high, bins, cuts).mul_(units.repeats) for units in channel.units
        )
        return functools.reduce(Tensor.add_, each).view(channel.edge_shape)

    return summed(averaged.sensitivity if ranged.has_own_inputs else exact.sensitivity), summed(exact.parts)
