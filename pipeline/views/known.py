"""Views of known mutual information. They pair examples by label: an instrument, not a method.

The two examples share their class with some probability, and each carries random bits of which some are shared.
Taking the class to be a function of the example, I(v1;v2) = I(class 1; class 2) + the number of shared bits.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pipeline.pack.random import below, take

BITS = 16


def class_information(shares: np.ndarray, same: float) -> float:
    """I(c1;c2) in bits, if c2 = c1 with probability `same`, and is drawn afresh otherwise."""
    independent = np.outer(shares, shares)
    joint = same * np.diag(shares) + (1 - same) * independent
    present = joint > 0
    return float((joint[present] * np.log2(joint[present] / independent[present])).sum())


def recipe(shares: np.ndarray, bits: float) -> tuple[float, int]:
    """(probability of one class, shared bits) whose information is nearest to `bits`."""
    entropy = class_information(shares, 1.0)
    if bits >= entropy:
        return 1.0, min(BITS, round(bits - entropy))
    low, high = 0.0, 1.0
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if class_information(shares, middle) < bits else (low, middle)
    return low, 0


class KnownPairs:
    """For a pack, with a number of `bits` for each member."""

    UNIFORMS = 2 * BITS + 4

    def __init__(self, x: Tensor, y: Tensor, train_shares: np.ndarray, bits: Sequence[float]) -> None:
        self.x, self.y = x.flatten(1), y
        self.counts, self.by_class = y.bincount(), y.argsort(stable=True)
        self.starts = self.counts.cumsum(0) - self.counts
        recipes, shares = [recipe(train_shares, each) for each in bits], self.counts.cpu().numpy() / len(y)
        self.true_bits = [class_information(shares, same) + shared for same, shared in recipes]
        self.same = torch.tensor([[same] for same, _ in recipes], device=x.device)
        self.is_shared = torch.tensor(
            [[[bit < shared for bit in range(BITS)]] for _, shared in recipes], device=x.device
        )

    def draw(self, uniform: Tensor) -> tuple[Tensor, Tensor]:
        one, two, of_rows = uniform.split([BITS, BITS, 4], 2)
        first, other, pick, same = of_rows.unbind(2)
        first, other = below(first, len(self.y)), below(other, len(self.y))
        labels = self.y[first]
        classmate = self.by_class[self.starts[labels] + below(pick, self.counts[labels])]
        second = classmate.where(same < self.same, other)
        return with_bits(take(self.x, first), one), with_bits(take(self.x, second), one.where(self.is_shared, two))


def with_bits(x: Tensor, uniform: Tensor) -> Tensor:
    return torch.cat([x.flatten(2), (uniform[..., :BITS] < 0.5) * 2.0 - 1], 2)
