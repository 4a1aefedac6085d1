"""Views of known mutual information. They pair examples by label: an instrument, not a method.

The two examples share their class with some probability, and each carries random bits of which some are shared.
Taking the class to be a function of the example, I(v1;v2) = I(class 1; class 2) + the number of shared bits.
"""

import numpy as np
import torch
from torch import Generator, Tensor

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
    def __init__(self, x: Tensor, y: Tensor, train_shares: np.ndarray, bits: float) -> None:
        self.x, self.y = x.flatten(1), y
        self.same, self.shared_bits = recipe(train_shares, bits)
        self.counts, self.by_class = y.bincount(), y.argsort(stable=True)
        self.starts = self.counts.cumsum(0) - self.counts

    @property
    def true_bits(self) -> float:
        return class_information(self.counts.cpu().numpy() / len(self.y), self.same) + self.shared_bits

    def draw(self, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
        first, other, pick = torch.randint(2**40, (3, count), generator=generator, device=self.x.device)
        first, other = first % len(self.y), other % len(self.y)
        classmate = self.by_class[self.starts[self.y[first]] + pick % self.counts[self.y[first]]]
        second = classmate.where(torch.rand(count, generator=generator, device=self.x.device) < self.same, other)
        one, two = (with_bits(self.x.index_select(0, rows), generator) for rows in (first, second))
        shared = slice(self.x.shape[1], self.x.shape[1] + self.shared_bits)
        two[:, shared] = one[:, shared]
        return one, two


def with_bits(x: Tensor, generator: Generator) -> Tensor:
    bits = torch.randint(2, (len(x), BITS), generator=generator, device=x.device)
    return torch.cat([x.flatten(1), bits * 2.0 - 1], 1)
