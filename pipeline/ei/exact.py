"""Sensitivity and EI_parts of an affine layer, edge by edge, without sampling.

Input i is uniform on (low_i, high_i). Both measures need the CDF of a unit's pre-activation at the bin
thresholds, given the input's bin. All is float64, because a wide layer sums millions of tiny terms.
"""

import math

import torch
from torch import Tensor

from pipeline.ei.bins import Thresholds, table_information

CHUNK = 2**18  # elements of the largest temporary: it stays in cache, and memory stays flat
CUDA_CHUNK = 2**25
TAIL_SIGMAS = 7.0  # a sum of uniforms lies beyond this with probability under 5e-11
SERIES_ERROR = 1e-3  # the first omitted term of the series, summed over the layer's edges
WIDE, RANKS = 256, 48  # of a unit with more inputs, at most so many edges are computed, and the others interpolated
TERMS = [2**power for power in range(4, 15)]


def sensitivity(weight: Tensor, bias: Tensor, low: Tensor, high: Tensor, bins: int, cuts: Thresholds) -> Tensor:
    """(outputs, inputs) bits. With the other inputs at 0, the pre-activation is uniform within a bin."""
    bits = torch.zeros_like(weight)
    steps = torch.arange(bins, device=weight.device).view(-1, 1)
    for units in chunks(weight, len(weight), weight.shape[1]):
        width = (weight[units] * (high - low)).abs()
        start = bias[units, None] + torch.minimum(weight[units] * low, weight[units] * high)
        # In a wide layer most edges cross no threshold, and carry nothing.
        crosses = torch.bucketize(start, cuts.at, right=True) < torch.bucketize(start + width, cuts.at)
        width, start = width[crosses].view(-1, 1, 1) / bins, start[crosses].view(-1, 1, 1)
        found = torch.empty(len(width), dtype=weight.dtype, device=weight.device)
        for edges in chunks(weight, len(width), bins * len(cuts.at)):
            found[edges] = _information((cuts.at - start[edges]) / width[edges] - steps, cuts)
        bits[units][crosses] = found
    return bits


def parts(weight: Tensor, bias: Tensor, low: Tensor, high: Tensor, bins: int, cuts: Thresholds) -> Tensor:
    """(outputs, inputs) bits, with all inputs perturbed.

    The centred pre-activation S is a sum of uniforms with half-widths h, and |S| <= R. With ω = π / 2R,
    P(S < t) = ½ + (2/π) Σ over odd k of E[sin(kω(t - S))] / k, and that mean is a product of sincs.
    """
    bits = torch.zeros_like(weight)
    computed = RANKS if weight.shape[1] > WIDE else weight.shape[1]
    for units in chunks(weight, len(weight), weight.shape[1] * 4):
        half = (weight[units] * (high - low)).abs() / 2
        centre = bias[units] + weight[units] @ ((low + high) / 2)
        reach = torch.minimum(half.sum(1), TAIL_SIGMAS * (half.square().sum(1) / 3).sqrt())
        scale = math.pi / 2 / reach.clamp_min(1e-300).unsqueeze(1)
        angles = (half * scale).clamp_min_(1e-30)
        levels = ((cuts.at - centre.unsqueeze(1)) * scale).clamp_(-math.pi / 2, math.pi / 2)
        terms = _terms_needed(angles, bins, SERIES_ERROR / weight.numel())
        terms[(levels.abs() == math.pi / 2).all(1)] = 0  # the unit never changes bin

        # A lone input's series converges slowly, and the interval formula is exact for it.
        for unit in ((half > 0).sum(1) == 1).nonzero().flatten().tolist():
            terms[unit] = 0
            alone = slice(units.start + unit, units.start + unit + 1)
            bits[alone] = sensitivity(weight[alone], bias[alone], low, high, bins, cuts)
        for count in set(terms.tolist()) - {0}:
            group = (terms == count).nonzero().flatten()
            for some in chunks(weight, len(group), computed * bins * max(count, len(cuts.at))):
                rows = group[some]
                if computed < weight.shape[1]:
                    bits[units.start + rows] = _interpolated(angles[rows], levels[rows], bins, count, cuts)
                else:
                    bits[units.start + rows] = _series(angles[rows], angles[rows], levels[rows], bins, count, cuts)
    return bits


def _terms_needed(angles: Tensor, bins: int, error: float) -> Tensor:
    """For each unit, from |sinc x| <= 1 / √(1 + x²/3), with its strongest input held within one bin."""
    squares = angles.square() / 3
    squares.scatter_(1, squares.argmax(1, keepdim=True), squares.amax(1, keepdim=True) / bins**2)
    terms = torch.full((len(angles),), TERMS[-1], device=angles.device)
    for count in TERMS[:-1]:
        open_ = terms == TERMS[-1]
        if not open_.any():
            break
        terms[open_ & ((squares * (2 * count) ** 2).log1p().sum(1) > -2 * math.log(error))] = count
    return terms


def _interpolated(angles: Tensor, levels: Tensor, bins: int, terms: int, cuts: Thresholds) -> Tensor:
    """Within a unit, an edge's bits depend on its h alone, and weak edges' are all but linear in h²."""
    inputs = angles.shape[1]
    ordered, order = angles.sort(1, descending=True)
    ranks = torch.logspace(0, math.log10(inputs), RANKS, device=angles.device).round().long().unique() - 1
    known = _series(angles, ordered[:, ranks], levels, bins, terms, cuts)
    later = torch.bucketize(torch.arange(inputs, device=angles.device), ranks).clamp_(1, len(ranks) - 1)
    squares = ordered.square_()
    slopes = (known.diff() / squares[:, ranks].diff().clamp_max_(-1e-300))[:, later - 1]
    bits = slopes.mul_(squares - squares[:, ranks[later]]).add_(known[:, later])
    return torch.empty_like(bits).scatter_(1, order, bits)


def _series(angles: Tensor, wanted: Tensor, levels: Tensor, bins: int, terms: int, cuts: Thresholds) -> Tensor:
    """The bits of the `wanted` among ωh of (units, inputs), from those and ωt of (units, thresholds)."""
    odd = torch.arange(1, 2 * terms, 2, dtype=angles.dtype, device=angles.device)
    each = len(angles) * terms * bins // 4
    factors = (angles[:, inputs, None] * odd for inputs in chunks(angles, angles.shape[1], each))
    whole = torch.stack([x.sin().div_(x).prod(1) for x in factors]).prod(0)
    phases = odd.view(-1, 1) * levels.unsqueeze(1)
    factor = (whole * (2 / math.pi) * bins / odd).unsqueeze(2)
    sines, cosines = phases.sin() * factor, phases.cos() * factor
    # Bin centres come in pairs ±c, which share a sine and a cosine. An odd count has one more, at 0.
    centres = torch.arange(bins - 1, -1, -2, dtype=angles.dtype, device=angles.device).view(-1, 1) / bins
    bits = []
    for inputs in chunks(angles, wanted.shape[1], each):
        x = wanted[:, inputs, None] * odd
        narrowed = ((x / bins).sin_() / x.sin()).unsqueeze(2)  # swaps this input's sinc for its bin's
        shifts = x.unsqueeze(2) * centres
        even = (shifts.cos().mul_(narrowed).flatten(1, 2) @ sines).add_(0.5).unflatten(1, shifts.shape[1:3])
        skew = (shifts.sin_().mul_(narrowed).flatten(1, 2) @ cosines).unflatten(1, shifts.shape[1:3])
        bits.append(_information(torch.cat([even + skew, (even - skew)[:, :, : bins // 2]], 2), cuts))
    return torch.cat(bits, 1)


def _information(cdf: Tensor, cuts: Thresholds) -> Tensor:
    """From P(pre-activation < threshold | input bin), of (..., bins, thresholds)."""
    joint = torch.nn.functional.pad(cdf.clamp_(0, 1), (0, 1), value=1.0)
    joint[..., 1:] -= cdf
    joint.clamp_min_(0)
    return table_information(joint if cuts.bins is None else joint @ cuts.bins)


def chunks(like: Tensor, count: int, each: int) -> list[slice]:
    size = max(1, (CUDA_CHUNK if like.is_cuda else CHUNK) // max(1, each))
    return [slice(start, start + size) for start in range(0, count, size)]
