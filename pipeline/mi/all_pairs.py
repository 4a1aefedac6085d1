"""The Donsker-Varadhan bound over all K (K - 1) false pairs. Its ceiling is nearly twice InfoNCE's log K.

For any critic T, I >= E T(true pair) - log E exp T(false pair). Here T is at most 0, so no false pair weighs more
than 1. Two more of that weight are added, as two rows that meet make two: so a sample with none cannot read high.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

UNSEEN = 2.0
SATURATION_MARGIN = 4.0  # bits from the cap, within which a handful of false pairs decides the value
TOPS = (0.05, 0.2, 0.5, 0.75, 0.9, 1.0)  # quantiles of the true pairs' scores, at which all scores are clipped
SHARPNESS = (0.5, 1.0, 1.5, 2.0, 3.0, 4.5, 7.0, 10.0, 15.0, 22.0)  # nats from a typical true pair to a close false one
FLOOR = -30.0
CLOSEST, THINNING = 2000, 61  # the search reads the closest false pairs, and one in so many of the rest


@dataclass(frozen=True)
class AllPairs:
    top: float
    factor: float

    def terms(self, scores: Tensor) -> Tensor:
        """Each row's bits, from (K, K) scores. They hold its part in the sum of false pairs, for intervals."""
        critic = (self.factor * (scores - self.top)).clamp(FLOOR, 0)
        false = critic.exp().fill_diagonal_(0)
        total, parts = false.sum() + UNSEEN, false.sum(0) + false.sum(1)
        rows = len(scores)
        nats = critic.diagonal() - (total / (rows * (rows - 1))).log() - rows * (parts - parts.mean()) / total
        return nats / math.log(2)


def cap_bits(rows: int) -> float:
    return math.log2(rows * (rows - 1) / UNSEEN)


def fit_all_pairs(scores: Tensor) -> AllPairs:
    """The best clipping and sharpness for (K, K) scores of validation rows."""
    true, false = scores.diagonal(), scores.clone().fill_diagonal_(-math.inf).flatten()
    closest, places = false.topk(min(CLOSEST, len(scores) * 2))
    false = torch.cat([closest, false.index_fill_(0, places, -math.inf)[::THINNING]])
    weights = torch.full_like(false, THINNING)
    weights[: len(closest)] = 1
    unit = torch.stack([true.median() - closest[len(closest) // 2], true.std(), true.new_tensor(1e-6)]).max()
    tops, factors = torch.cartesian_prod(true.quantile(true.new_tensor(TOPS)), true.new_tensor(SHARPNESS) / unit).T

    def critic(values: Tensor) -> Tensor:
        return (factors.unsqueeze(1) * (values - tops.unsqueeze(1))).clamp(FLOOR, 0)

    best = (critic(true).mean(1) - (critic(false).exp() @ weights + UNSEEN).log()).argmax()
    return AllPairs(float(tops[best]), float(factors[best]))
