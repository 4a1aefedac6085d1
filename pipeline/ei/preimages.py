"""The inputs of an affine layer that give one binned output: a polytope, cut by two thresholds for each unit."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pipeline.ei.bins import Thresholds
from pipeline.ei.overlap import correction
from pipeline.ei.polytope import Fit, Polytopes, fit

NEAREST, LEAST_NEAREST = 6, 256  # of very many units, only so many for each input can touch a polytope
FAR = 4.5  # standard deviations of a box, from which a unit's thresholds hardly cut it
WORTH_CHOOSING = 0.8  # share of the units, under which leaving the others out pays
FLOPS_A_SITE = 7e4  # in one round, beside the matrix products
PARALLEL = 1e-5  # the distance within which two normals are one
OVERLOOKED = 3  # times the tolerance, and again with each attempt, that the other units may cut off. It counts as error
PROBES = 64
SCORED_UNITS = 4096


@dataclass(frozen=True)
class LogRatios:
    """For each draw x, log P(y | x's cell) - log P(y) in nats."""

    fitted: Tensor
    unsettled: Tensor
    corrections: Tensor | None  # (draws, 3): the sum of the two volumes' `Correction`s, field by field

    def __sub__(self, other: "LogRatios") -> "LogRatios":
        corrections = None
        if self.corrections is not None and other.corrections is not None:
            corrections = self.corrections + other.corrections * self.corrections.new_tensor([-1, 1, 1])
        return LogRatios(self.fitted - other.fitted, self.unsettled + other.unsettled, corrections)


def round_flops(units: int, inputs: int) -> float:
    """Floating-point operations, or their time."""
    return (units + inputs) * (3 * min(units, inputs) ** 2 + FLOPS_A_SITE)


class Preimages:
    """Of z = weight @ u + bias, for u in the unit cube. Each stretch between two thresholds counts as a bin."""

    def __init__(self, weight: Tensor, bias: Tensor, cuts: Thresholds, bins: int) -> None:
        reach = weight.abs().sum(1).double() / 2
        centre = bias + weight.sum(1, dtype=torch.float64) / 2
        moves = torch.bucketize(centre - reach, cuts.at, right=True) < torch.bucketize(centre + reach, cuts.at)
        self.length = torch.linalg.vector_norm(weight, dim=1)[moves].double()
        self.normals = weight[moves].float().div_(self.length.float().unsqueeze(1))
        # From here on a unit is the product of its normal with u - ½.
        ends = torch.nn.functional.pad(cuts.at, (1, 1), value=math.inf)
        ends[0] = -math.inf
        reach = reach[moves, None]
        self.fences = (ends - centre[moves, None]).clamp_(-reach, reach).div_(self.length.unsqueeze(1))
        self.bins = bins
        self.leaders, self.lines, self.is_reversed = _parallel(self.normals)
        self.distinct = self.normals if len(self.leaders) == len(self.normals) else self.normals[self.leaders]
        self.nearest = min(len(self.distinct), max(NEAREST * weight.shape[1], LEAST_NEAREST))
        self.flops = 0.0  # of all polytopes so far
        self.spreads = torch.ones_like(self.length[self.leaders])  # of each unit within the last polytope

    def surprises(self, u: Tensor) -> Tensor:
        """(3, draws) nats: the sum of the units' own -log P(y), as if normal, in the cube, x's cell and around x."""
        step = max(1, math.ceil(len(self.normals) / SCORED_UNITS))
        normals, fences = self.normals[::step], self.fences[::step].float()
        z, in_cell = (normals @ (points - 0.5).T for points in (u, ((u * self.bins).floor() + 0.5) / self.bins))
        segments = torch.searchsorted(fences[:, 1:-1].contiguous(), z, right=True)
        low, high = fences.gather(1, segments), fences.gather(1, segments + 1)
        found = []
        for centre, width in ((0, 1), (in_cell, 1 / self.bins), (z, 0.5)):
            scale = math.sqrt(6) / width  # 1 / (√2 standard deviations)
            share = ((high - centre).mul_(scale).erf_() - (low - centre).mul_(scale).erf_()).div_(2)
            found.append(share.clamp_min_(1e-6).log_().sum(0).double() * -step)
        return torch.stack(found)

    def log_ratios(self, u: Tensor, tolerance: float, corrects: bool, generator: torch.Generator) -> LogRatios:
        u = u.double()
        z = (self.normals @ (u - 0.5).float().T).double()
        segments = torch.searchsorted(self.fences[:, 1:-1].contiguous(), z, right=True)
        slabs = self._merged(torch.stack([(self.fences.gather(1, fence) - z).T for fence in (segments, segments + 1)]))

        def log_shares(corner: Tensor, side: float) -> LogRatios:
            """Of a box, the share that gives the draw's output."""
            polytopes, found = self._fitted(torch.stack([corner, corner + side]), slabs, tolerance, generator)
            corrections = torch.stack(correction(polytopes, found, generator), 1) if corrects else None
            return LogRatios(found.log_volume - u.shape[1] * math.log(side), found.unsettled, corrections)

        return log_shares((u * self.bins).floor() / self.bins - u, 1 / self.bins) - log_shares(-u, 1)

    def _merged(self, slabs: Tensor) -> Tensor:
        """Of (2, draws, units) intervals. Parallel units are one constraint: the tightest on either side."""
        if self.distinct is self.normals:
            return slabs
        low, high = torch.where(self.is_reversed, -slabs.flip(0), slabs)
        lines, merged = self.lines.expand_as(low), low.new_empty(len(low), len(self.leaders))
        ends = ((low, "amax"), (high, "amin"))
        return torch.stack([merged.scatter_reduce(1, lines, end, pick, include_self=False) for end, pick in ends])

    def _fitted(
        self, box: Tensor, slabs: Tensor, tolerance: float, generator: torch.Generator
    ) -> tuple[Polytopes, Fit]:
        """With the nearest units, and more until the others cut off little."""
        units, allowed = None, tolerance
        slack, spread = slabs.abs().amin(0), float(box[1, 0, 0] - box[0, 0, 0]) / math.sqrt(12)
        count = min(self.nearest, max(1, int((slack < FAR * spread).sum(1).max())))
        if count < WORTH_CHOOSING * len(self.distinct):
            units = (slack / self.spreads if count == self.nearest else slack).topk(count, largest=False).indices
        while True:
            normals, taken = self.distinct.unsqueeze(0), slabs
            if units is not None:
                normals, taken = self.distinct[units], slabs.take_along_dim(units.unsqueeze(0), 2)
            polytopes = Polytopes(normals, *torch.cat([box, taken], 2))
            found = fit(polytopes, tolerance)
            self.flops += found.rounds * box.shape[1] * round_flops(*normals.shape[1:])
            if units is None:
                return polytopes, found
            cut = self._cut_by(found, slabs, generator).scatter_(1, units, -1)
            overlooked, allowed = cut.clamp_min(0).sum(1), OVERLOOKED * allowed
            if overlooked.mean() <= allowed:
                return polytopes, replace(found, unsettled=found.unsettled + overlooked)
            more = min(cut.shape[1] - units.shape[1], math.ceil(units.shape[1] / 4))
            units = torch.cat([units, cut.topk(more).indices], 1)

    def _cut_by(self, found: Fit, slabs: Tensor, generator: torch.Generator) -> Tensor:
        """(polytopes, units): the share of the fitted Gaussian that each unit alone would cut off."""
        coordinates = slice(self.normals.shape[1])
        offsets = found.projection.sample(coordinates, PROBES, generator) * found.variance[:, coordinates, None].sqrt()
        spreads = (offsets.float().mT @ self.distinct.T).square_().mean(1).sqrt_().double()
        means = found.mean[:, coordinates].float() @ self.distinct.T
        self.spreads = spreads.mean(0)
        low, high = (slabs - means) / spreads
        return torch.special.ndtr(low) + torch.special.ndtr(-high)


def _parallel(normals: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """One unit of each direction; each unit's place among those; and whether it points the other way."""
    probes = torch.randn(normals.shape[1], 8, generator=torch.Generator().manual_seed(0)).to(normals.device)
    shadows = normals @ probes  # which lie about as far apart as the normals do
    signs = torch.where(shadows[:, 0] < 0, -1, 1)
    shadows *= signs.unsqueeze(1)
    order = shadows[:, 0].argsort()
    is_new = torch.ones_like(order, dtype=torch.bool)
    is_new[1:] = shadows[order].diff(dim=0).abs().amax(1) > PARALLEL
    if is_new.all():
        order = order.sort().values
    leaders, lines = order[is_new], (is_new.cumsum(0) - 1)[order.argsort()]
    return leaders, lines, signs != signs[leaders][lines]
