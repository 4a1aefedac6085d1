"""One way to read mutual information from rows that it was not fitted to."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pipeline.mi.infonce import infonce_terms

PAIRS = 2000  # K: InfoNCE cannot pass log2 of this
DOUBT = 1e-4  # the weight that every model leaves to independence, so that one surprise cannot ruin a mean
LUCK = 4.0  # bits or nats in all, which a choice among some dozens gains by chance


@dataclass(frozen=True)
class Bound:
    """Both functions take row numbers, and work in nats."""

    name: str
    scores: Callable[[Tensor], Tensor]  # [i, j]: how well x of row i goes with y of row j
    ratios: Callable[[Tensor], Tensor] | None = None  # log q(y|x) / q(y). Without them, it is InfoNCE on the scores
    shortfall: str = ""  # why the truth may be far higher

    def terms(self, rows: Tensor) -> Tensor:
        """Each row's bits."""
        blocks = rows.tensor_split(math.ceil(len(rows) / PAIRS))
        found = [self.ratios(block) if self.ratios else infonce_terms(self.scores(block)) for block in blocks]
        return hedged(torch.cat(found).double()) / math.log(2)

    def bits(self, rows: Tensor) -> float:
        return float(self.terms(rows).mean().nan_to_num(-math.inf))

    def cap_bits(self, rows: int) -> float:
        return math.inf if self.ratios else math.log2(math.ceil(rows / math.ceil(rows / PAIRS)))


def hedged(ratios: Tensor) -> Tensor:
    return torch.logaddexp(ratios + math.log1p(-DOUBT), ratios.new_tensor(math.log(DOUBT)))


def is_gain(gains: Tensor) -> Tensor:
    """Whether (rows, ...) gains on validation sum to more than the luckiest of many tries would."""
    return gains.sum(0) > LUCK + 0.5 * gains.std(0) * math.sqrt(len(gains))
