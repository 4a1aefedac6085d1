"""Sensitivity averaged over where the other inputs rest: the information of an edge, given all other inputs.

In a wide layer one input moves a unit by a small part of a bin. With the others at one point, an edge then gives 0 or
nearly a bit, as that point happens to lie beside a threshold. Here each other input is normal, with its own mean and
variance, and so an edge counts by how often it carries its unit across a threshold.
"""

import math

import torch
from torch import Tensor

from pipeline.ei import exact
from pipeline.ei.bins import Thresholds

RESTS = 64  # quantiles of the normal law
STRONG = 0.04  # share of a unit's variance, from which the law of the rest is not flat across an edge's reach


def normal_quantiles(device: torch.device) -> Tensor:
    return torch.special.ndtri((torch.arange(RESTS, dtype=torch.float64, device=device) + 0.5) / RESTS)


def sensitivity(weight: Tensor, bias: Tensor, low: Tensor, high: Tensor, bins: int, cuts: Thresholds) -> Tensor:
    """(outputs, inputs) bits."""
    bits = torch.empty_like(weight)
    half = weight.new_tensor([0.5])
    for units in exact.chunks(weight, len(weight), weight.shape[1]):
        swings = (weight[units] * (high - low)).abs()
        centres = bias[units] + weight[units] @ ((low + high) / 2)
        variances = swings.square().sum(1) / 12
        bits[units] = _of_weak_edges(swings, centres, variances.sqrt().clamp_min(1e-300), bins, cuts)

        strong = swings.square() / 12 > STRONG * variances.unsqueeze(1)
        owners, swings = strong.nonzero()[:, 0], swings[strong]
        spreads = (variances[owners] - swings.square() / 12).clamp_min_(0).sqrt_()
        rests = centres[owners, None] + spreads.unsqueeze(1) * normal_quantiles(weight.device)
        alone = exact.sensitivity(
            swings.repeat_interleave(RESTS).unsqueeze(1), rests.flatten(), -half, half, bins, cuts
        )
        bits[units][strong] = alone.view(-1, RESTS).mean(1)
    return bits


def _of_weak_edges(swings: Tensor, centres: Tensor, spreads: Tensor, bins: int, cuts: Thresholds) -> Tensor:
    """H(Y) as the edge sweeps its range, less that as it sweeps one bin, where the rest's density is locally flat.

    A sweep of length L puts the share p into a bin of width Δ. Over all offsets, -p ln p integrates to
    L·(a²/2 - a ln a) with a = min(1, Δ/L), and to L/4 for an outer bin.
    """
    spreads = spreads.unsqueeze(1)
    density = (((cuts.at - centres.unsqueeze(1)) / spreads).square() / -2).exp() / (spreads * math.sqrt(2 * math.pi))
    density *= cuts.is_kept[1:] & cuts.is_kept[:-1]
    nats = swings * ((1 - 1 / bins) / 4 * (density[:, :1] + density[:, -1:]))
    widths, kinds = cuts.at.diff().round(decimals=9).unique(return_inverse=True)
    for kind, width in enumerate(widths):
        in_bins = (density[:, 1:] + density[:, :-1])[:, kinds == kind].sum(1, keepdim=True) / 2
        for lengths, sign in ((swings, 1), (swings / bins, -1)):
            share = (width / lengths).clamp_max_(1)
            nats.addcmul_((share / 2 - share.log()).mul_(share).mul_(lengths), in_bins, value=sign)
    return nats / math.log(2)
