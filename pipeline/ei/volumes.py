"""Whole EI of an affine layer of any width: the mean over draws x of log P(y | x's cell) - log P(y).

Each draw is picked from many candidates, in proportion to the surprise of its units taken one by one, so that rare
inputs that carry many bits are not missed. Such sums over units are cheap, and also serve as control variates.
"""

import math

import numpy as np
import torch
from torch import Tensor

from pipeline.ei.bins import Thresholds
from pipeline.ei.channel import Unresolved
from pipeline.ei.nested import Precision
from pipeline.ei.preimages import Preimages, round_flops

CANDIDATES = 128
LEAST_DRAWS, ENOUGH_DRAWS = 4, 8  # whatever they cost; to trust their spread
ROUGH, ROUGH_DRAWS = 0.05, 20  # an error past this share of EI is worth so many draws, beyond the budget
CHEAP_SHARE, CHEAP_DRAWS = 1 / 24, 512  # so much of the budget is spent even once the error is small
CORRECTED_DRAWS, CORRECTED_SHARE = 4, 1 / 6  # all the first draws, and a share of the rest
FLOPS_A_SAMPLE = 22_000  # by which `max_samples` bounds the work: 2²⁵ are 8 s on one core
USUAL_ROUNDS = 8  # of a draw's two volumes
BATCH_ELEMENTS, CUDA_BATCH_ELEMENTS = 2**18, 2**26
MARGIN = 1.2  # on the variance, since sampling stops when that looks low
SETTLED = 5e-4  # of EI, at which a volume's rounds stop
LEAST_KEPT = 0.01
HIDING_POINTS = 1024
MAX_SIDE = 2**14
# The bias that counts as error: shares of EI, of the correction for overlap, and of its lack of samples.
DOUBT, CORRECTION_DOUBT, STARVED_DOUBT = 0.001, 0.05, 0.5


class _Draws:
    def __init__(self, preimages: Preimages, kept: "_Kept | None", seed: int) -> None:
        self.preimages, self.kept = preimages, kept
        (units, self.inputs), self.device = preimages.normals.shape, preimages.normals.device
        # The inputs have a stream of their own, so that measurements with one seed share them.
        self.uniform, self.generator = (torch.Generator(self.device).manual_seed(2 * seed + n) for n in range(2))
        elements = CUDA_BATCH_ELEMENTS if self.device.type == "cuda" else BATCH_ELEMENTS
        self.batch = int(np.clip(elements // (preimages.nearest * self.inputs + 24 * (units + self.inputs)), 1, 64))
        self.rows: list[Tensor] = []  # (draws, 5): a weighted log ratio, its unsettled part, and its controls
        self.corrections: list[Tensor] = []

    def __len__(self) -> int:
        return sum(map(len, self.rows))

    @property
    def cost(self) -> float:
        """Of one draw."""
        if self.rows:
            return self.preimages.flops / len(self)
        return USUAL_ROUNDS * round_flops(self.preimages.nearest, self.inputs)

    def add(self, most: int) -> None:
        corrects = sum(map(len, self.corrections)) < max(CORRECTED_DRAWS, CORRECTED_SHARE * len(self))
        count = min(most, self.batch, max(CORRECTED_DRAWS, len(self) // 8) if corrects else most)
        u = self.candidates(count * CANDIDATES)
        in_cube, in_cell, nearby = self.preimages.surprises(u).view(3, count, CANDIDATES)
        sizes = in_cube + 0.05 * in_cube.mean() + 1e-3
        picked = torch.multinomial(sizes, 1, generator=self.uniform)
        weights = sizes.mean(1) / sizes.gather(1, picked)[:, 0]
        controls = [
            weights * figure.gather(1, picked)[:, 0] - figure.mean(1)
            for figure in (torch.ones_like(sizes), in_cube - in_cell, nearby)
        ]

        u = u.view(count, CANDIDATES, -1).take_along_dim(picked.unsqueeze(2), 1)[:, 0]
        tolerance = SETTLED * max(
            1, min(float((in_cube - in_cell).mean()), self.inputs * math.log(self.preimages.bins))
        )
        found = self.preimages.log_ratios(u, tolerance, corrects, self.generator)
        if self.kept:
            found -= self.kept.preimages.log_ratios(u, tolerance, corrects, self.generator)
        self.rows.append(torch.stack([weights * found.fitted, weights * found.unsettled, *controls], 1))
        if found.corrections is not None:
            self.corrections.append(found.corrections * weights.unsqueeze(1))

    def estimate(self) -> tuple[float, float, float]:
        """EI, the standard error from sampling, and the doubt about the method, in bits."""
        rows, corrections = (torch.cat(parts).cpu().numpy() / math.log(2) for parts in (self.rows, self.corrections))
        if not (np.isfinite(rows).all() and np.isfinite(corrections).all()):
            raise Unresolved("the volumes of its polytopes are beyond double precision")
        controls = rows[:, 2:][:, : (len(rows) - LEAST_DRAWS) // 3]
        fitted, variance = _intercept(rows[:, 0], controls)
        corrected, corrected_variance = _intercept(corrections[:, 0], corrections[:, :0])
        ei, (size, starved) = max(fitted + corrected, 0.0), corrections[:, 1:].mean(0)
        doubts = DOUBT * ei, rows[:, 1].mean(), CORRECTION_DOUBT * size, STARVED_DOUBT * starved
        return ei, math.sqrt(MARGIN * (variance + corrected_variance)), math.hypot(*doubts)

    def candidates(self, count: int) -> Tensor:
        parts: list[Tensor] = []
        while sum(map(len, parts)) < count:
            if len(parts) > 1 / LEAST_KEPT:
                raise Unresolved("nearly every sample has an output past the range, and is dropped")
            u = torch.rand(count, self.inputs, generator=self.uniform, device=self.device)
            parts.append(u[self.kept.holds(u)] if self.kept else u)
        return torch.cat(parts)[:count]


class _Kept:
    """Where overflow is dropped, each probability is one given that no output is."""

    def __init__(self, weight: Tensor, bias: Tensor, cuts: Thresholds, bins: int) -> None:
        self.weight, self.bias, self.cuts = weight.float(), bias, cuts
        self.preimages = Preimages(weight, bias, cuts, bins)

    def holds(self, u: Tensor) -> Tensor:
        return self.cuts.is_kept[torch.bucketize(u @ self.weight.T + self.bias, self.cuts.at)].all(1)


def by_volumes(
    weight: Tensor, bias: Tensor, cuts: Thresholds, kept: Thresholds | None, bins: int, precision: Precision, seed: int
) -> tuple[float, float]:
    """(EI, its standard error) in bits, of weight @ u + bias for u in the unit cube. `kept` bounds the range."""
    if min(weight.shape) > MAX_SIDE:
        raise Unresolved(f"it has more than {MAX_SIDE:,} inputs and as many outputs")
    if not (used := weight.any(0)).all():
        weight = weight[:, used]
    within = None if kept is None else _Kept(weight, bias, kept, bins)
    draws = _Draws(
        Preimages(weight, bias, cuts, bins), within if within and len(within.preimages.normals) else None, seed
    )
    while True:
        most = max(LEAST_DRAWS, int(precision.max_samples * FLOPS_A_SAMPLE / draws.cost))
        least = min(most, int(np.clip(CHEAP_SHARE * most, ENOUGH_DRAWS, CHEAP_DRAWS)))
        if len(draws) >= least:
            ei, noise, doubt = draws.estimate()
            if noise > max(ROUGH, 4 * precision.share) * ei:
                most = max(most, ROUGH_DRAWS)
            if noise <= max(precision.bits, precision.share * ei) or len(draws) >= most:
                hidden = (
                    min(ei, _hidden_bits(weight, bias, cuts, draws.candidates(HIDING_POINTS)))
                    if cuts.has_split_bins
                    else 0
                )
                return ei - hidden / 2, math.hypot(noise, doubt, hidden / 4)
        draws.add(least - len(draws) if len(draws) < least else min(most - len(draws), len(draws)))


def _hidden_bits(weight: Tensor, bias: Tensor, cuts: Thresholds, u: Tensor) -> float:
    """The most that is lost as a bin does not tell its two segments apart: each unit's entropy of that, summed.

    The inputs of such a bin are no polytope, so EI is known only to lie within this much below that of the segments.
    """
    assert cuts.bins is not None
    segments = torch.searchsorted((cuts.at - bias.unsqueeze(1)).to(weight), weight @ u.T)
    shares = torch.stack([(segments == segment).double().mean(1) for segment in range(len(cuts.bins))], 1)
    return float(torch.special.entr(shares).sum() - torch.special.entr(shares @ cuts.bins).sum()) / math.log(2)


def _intercept(values: np.ndarray, controls: np.ndarray) -> tuple[float, float]:
    """The mean of the values where the controls are at their true mean of 0, and its variance, by Student's t."""
    design = np.column_stack([np.ones(len(values)), controls / (np.abs(controls).max(0, initial=0) + 1e-9)])
    solver = np.linalg.pinv(design, rcond=1e-6)
    residuals = values - design @ (solver @ values)
    spare = len(values) - design.shape[1]
    return float(solver[0] @ values), float(residuals @ residuals / (spare - 2) * solver[0] @ solver[0])
