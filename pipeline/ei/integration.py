"""Integrated information of a small layer: the EI that is lost by cutting it in two where that costs least.

A partition gives each of two parts some inputs and some outputs. It loses EI - I(X_A; Y_A) - I(X_B; Y_B), where the
other part's inputs act as noise, and that is never negative. Cutting off one input and one output would nearly
always lose least, so partitions are compared by their loss for each unit of the narrowest side (Tononi 2004).
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from pipeline.ei.bins import Activation, OutputBins, Range, activation_module
from pipeline.ei.cautions import some_outputs
from pipeline.ei.channel import Channel, only_inputs, only_outputs, open_channel
from pipeline.ei.kernels import plain
from pipeline.ei.layer import check
from pipeline.ei.nested import Precision
from pipeline.ei.ranges import ranged_on
from pipeline.ei.whole import Whole, whole
from pipeline.errors import UserError

MAX_UNITS = 16  # inputs and outputs together
MAX_SAMPLES = 2**23


@dataclass(frozen=True)
class Integration:
    """In bits. `inputs` and `outputs` are those of one part of the minimum partition."""

    bits: float
    stderr: float
    ei: float
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    partitions: int  # that the layer has
    sampled: int  # of them. The others lost more in a normal approximation
    missing: str | None = None


@torch.no_grad()
def integrated_information(
    layer: nn.Linear,
    activation: Activation = None,
    bins: int = 8,
    *,
    in_range: Range | None = None,
    out_range: Range | None = None,
    example: Tensor | None = None,
    candidates: int = 16,
    tolerance: float = 0.02,
    seed: int = 0,
) -> Integration:
    """All partitions are ranked as if the layer were a normal channel, and the best `candidates` are sampled.

    The winner is sampled anew, so that its luck does not count. The other arguments are as for `measure`.
    """
    precision = Precision(tolerance / math.sqrt(3), 0.005, MAX_SAMPLES)
    check(layer, bins, bins, "clip", replace(precision, bits=tolerance))
    layer = plain(layer)
    if type(layer) is not nn.Linear or min(layer.weight.shape) < 2 or sum(layer.weight.shape) > MAX_UNITS:
        raise UserError(
            f"integrated information needs a Linear of at least 2 units a side, and at most {MAX_UNITS} in all"
        )
    if candidates < 1:
        raise UserError(f"candidates must be positive, not {candidates!r}")
    ranged = ranged_on(layer, activation_module(activation), example, in_range, out_range)
    out = OutputBins(*ranged.out_range, bins)
    affine, general = (
        open_channel(
            ranged.layer, ranged.activation, None, ranged.in_range, ranged.out_range, exact, layer.weight.device
        )
        for exact in (True, False)
    )
    if affine.affine is None:
        raise UserError(f"integrated information is not measured after {type(ranged.activation).__name__}")

    def kept(inputs: Tensor, outputs: Tensor, precision: Precision, seed: int) -> list[Whole]:
        """By each of the two parts."""
        parts: list[Whole] = []
        for own_inputs, own_outputs in ((inputs, outputs), (~inputs, ~outputs)):
            part, held = only_outputs(general, _numbers(own_outputs)), only_inputs(general, _numbers(own_inputs))
            parts.append(whole(part, bins, out, precision, 2 * seed + len(parts), held))
        return parts

    inputs, outputs = _partitions(*reversed(layer.weight.shape))
    narrowest = torch.stack([side.sum(1) for side in (inputs, ~inputs, outputs, ~outputs)]).amin(0)
    best = (_normal_losses(affine, out, inputs, outputs) / narrowest).argsort(stable=True)[:candidates].tolist()
    total = whole(affine, bins, out, precision, seed)

    def loss(parts: list[Whole]) -> float:
        return total.ei - sum(part.ei for part in parts)

    rough = replace(precision, bits=2 * precision.bits)
    tried = {row: kept(inputs[row], outputs[row], rough, seed + 1) for row in best}
    counts = len(inputs), len(best)
    if reason := next((part.missing for parts in ([total], *tried.values()) for part in parts if part.missing), None):
        return Integration(math.nan, math.nan, total.ei, (), (), *counts, reason)
    row = min(tried, key=lambda row: loss(tried[row]) / int(narrowest[row]))
    parts = kept(inputs[row], outputs[row], precision, seed + 2)
    stderr = math.hypot(total.stderr, *(part.stderr for part in parts))
    sides = _numbers(inputs[row]), _numbers(outputs[row])
    return Integration(max(loss(parts), 0.0), stderr, total.ei, *sides, *counts, parts[0].missing or parts[1].missing)


def _partitions(inputs: int, outputs: int) -> tuple[Tensor, Tensor]:
    """(partitions, inputs) and (partitions, outputs): who is in the part that lacks the last input."""
    codes = torch.cartesian_prod(torch.arange(1, 2 ** (inputs - 1)), torch.arange(1, 2**outputs - 1))
    return (codes[:, :1] >> torch.arange(inputs) & 1).bool(), (codes[:, 1:] >> torch.arange(outputs) & 1).bool()


def _numbers(marks: Tensor) -> tuple[int, ...]:
    return tuple(marks.nonzero().flatten().tolist())


def _normal_losses(channel: Channel, out: OutputBins, inputs: Tensor, outputs: Tensor) -> Tensor:
    """With normal inputs, and for each unit's bins the normal noise that lets as many bits through."""
    assert channel.affine is not None
    entropies = torch.special.entr(out.one_hot(some_outputs(channel, 0)).double().mean(1)).sum(1, keepdim=True).cpu()
    weight = nn.functional.normalize(channel.affine().weight.double().cpu()) * (2 * entropies).expm1().sqrt()

    def information(inputs: Tensor, outputs: Tensor) -> Tensor:
        rows, noise = weight * outputs.unsqueeze(2), torch.eye(len(weight))
        left = rows * torch.where(inputs, 1 / out.count, 1).unsqueeze(1)
        return ((noise + rows @ rows.mT).logdet() - (noise + left @ left.mT).logdet()) / 2

    everything = information(torch.ones_like(inputs[:1]), torch.ones_like(outputs[:1]))
    return everything - information(inputs, outputs) - information(~inputs, ~outputs)
