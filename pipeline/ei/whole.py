"""Whole EI by the method that suits the layer: counting states where they are few, and else polytope volumes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pipeline.ei import exact
from pipeline.ei.bins import OutputBins, thresholds
from pipeline.ei.channel import Affine, Channel, Unresolved, affine_channel
from pipeline.ei.nested import Precision, Sampler, TooManyStates, whole_ei
from pipeline.ei.volumes import by_volumes

COUNTED_EDGES = 4096  # a larger layer gets fewer samples in proportion, as volumes are then the cheaper way
LEAST_SAMPLES = 2**18
BLOCK_BIAS = 0.001  # bits that counting may miss in every block alike


@dataclass(frozen=True)
class Whole:
    ei: float
    stderr: float
    method: str | None
    missing: str | None = None


def whole(
    channel: Channel, bins: int, out: OutputBins, precision: Precision, seed: int, held: Tensor | None = None
) -> Whole:
    """`held` marks the inputs that make up X. The others are noise."""
    if (
        channel.affine and len(channel.low) == channel.outputs == channel.units[0].weight.numel() == 1
    ):  # one edge is the whole
        cuts, edge = thresholds(channel.affine().activation, out, channel.low.device), channel.units[0]
        bits = exact.sensitivity(edge.weight.double(), edge.bias, channel.low, channel.high, bins, cuts)
        return Whole(float(bits.sum()), 0.0, "exact")
    try:
        try:
            samples = _counted_samples(channel, precision.max_samples)
            return Whole(*whole_ei(Sampler(channel, bins, out, held, seed), precision.bits, samples), "counting")
        except TooManyStates:
            if channel.affine is None:
                raise
            return _of_affine(channel.affine(), bins, out, precision, seed)
    except Unresolved as reason:
        return Whole(math.nan, math.nan, None, str(reason))


def _counted_samples(channel: Channel, most: int) -> int:
    if channel.affine is None:
        return most
    edges = sum(units.weight.numel() * units.repeats for units in channel.units)
    return min(most, max(LEAST_SAMPLES, most * COUNTED_EDGES // edges))


def _of_affine(layer: Affine, bins: int, out: OutputBins, precision: Precision, seed: int) -> Whole:
    if len(blocks := list(_blocks(layer))) > 1:
        # Their errors average out, so each may be rougher.
        rougher = replace(
            precision,
            share=precision.share * min(3, math.sqrt(len(blocks))),
            max_samples=min(precision.max_samples, max(LEAST_SAMPLES, precision.max_samples // len(blocks))),
        )
        parts = [whole(affine_channel(block), bins, out, rougher, seed + place) for place, block in enumerate(blocks)]
        if missing := [part for part in parts if part.missing]:
            return missing[0]
        stderr = math.hypot(*(part.stderr for part in parts), BLOCK_BIAS * sum(part.stderr > 0 for part in parts))
        methods = " and ".join(sorted({str(part.method) for part in parts}))
        return Whole(sum(part.ei for part in parts), stderr, f"{methods}, in {len(parts)} blocks")
    device = layer.weight.device
    cuts = thresholds(layer.activation, out, device)
    kept = thresholds(layer.activation, replace(out, count=1), device) if out.drop else None
    return Whole(*by_volumes(layer.weight, layer.bias, cuts, kept, bins, precision, seed), "volumes")


def _blocks(layer: Affine) -> Iterator[Affine]:
    """The groups of units that share no input with any other. A unit without weights carries nothing."""
    linked = layer.weight != 0
    left = linked.any(1)
    while left.any():
        units = torch.zeros_like(left).index_fill_(0, left.byte().argmax(), True)
        inputs, fresh = torch.zeros_like(linked[0]), units
        while fresh.any():
            reached = linked[fresh].any(0) & ~inputs
            inputs |= reached
            fresh = linked[:, reached].any(1) & ~units
            units = units | fresh
        if torch.equal(units, linked.any(1)):
            yield layer
        else:
            yield replace(layer, weight=layer.weight[units][:, inputs], bias=layer.bias[units])
        left &= ~units
