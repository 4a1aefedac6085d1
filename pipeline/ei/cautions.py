"""Where a layer's figures show its ranges or its bins more than the layer."""

import torch
from torch import Tensor

from pipeline.ei.bins import OutputBins, thresholds
from pipeline.ei.channel import Channel
from pipeline.ei.ranges import Ranged

SATURATED = 0.5  # share of outputs beyond their range
NO_BITS = 0.02
BLURRED = 0.9  # share of edges that move their unit by less than a bin
PROBED_OUTPUTS = 2**15


def some_outputs(channel: Channel, seed: int) -> Tensor:
    """(outputs, samples), under the intervention."""
    generator = torch.Generator(channel.low.device).manual_seed(seed)
    samples = min(1024, max(64, PROBED_OUTPUTS // channel.outputs))
    u = torch.rand(len(channel.low), samples, generator=generator, device=channel.low.device)
    return channel.respond(channel.embed(u))


def share_beyond(channel: Channel, out: OutputBins, seed: int) -> float:
    y = some_outputs(channel, seed)
    return float(((y < out.low) | (y > out.high)).float().mean())


def note(ei: float, beyond: float, channel: Channel, ranged: Ranged, out: OutputBins) -> str | None:
    notes = []
    if beyond > SATURATED:
        notes.append(f"saturated: {beyond:.0%} of outputs lie beyond their range")
    elif ei < NO_BITS:
        notes.append("saturated or dead: the outputs hardly leave one bin")
    if channel.units and not ranged.has_own_inputs:
        at, weight = thresholds(ranged.activation, out, channel.low.device).at, channel.units[-1].weight
        narrowest = at.diff().min() if len(at) > 1 else 0
        swings = weight[weight != 0].abs() * (ranged.in_range[1] - ranged.in_range[0])
        if (share := float((swings < narrowest).float().mean())) > BLURRED:
            notes.append(f"sensitivity is not resolved: {share:.0%} of edges move their unit by less than a bin")
    return "; ".join(notes) or None
