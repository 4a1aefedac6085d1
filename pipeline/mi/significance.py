"""Tests of independence, from how much better each held-out row's own x and y go together than swapped ones.

Each fold gives a statistic that is standard normal under independence. Folds share their training rows, so the mean of
the five is taken as no surer than one. That holds however they are correlated, and makes the test conservative.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from pipeline.mi.bound import PAIRS, Bound


def p_value(statistics: Sequence[float]) -> float:
    return 0.5 * math.erfc(sum(statistics) / len(statistics) / math.sqrt(2))


def standard_score(terms: Tensor, units: Tensor) -> float:
    """Of terms with a mean of 0, that are independent between units."""
    sums = units.bincount(terms.double())
    return float(sums.sum() / sums.square().sum().sqrt().clamp_min(1e-4))


def _odds(bound: Bound, rows: Tensor) -> Tensor:
    """[i, j]: the probability that x_i and y_j are a true pair, at even odds. It is bounded, as scores are not."""
    return (bound.scores(rows).log_softmax(1) + math.log(len(rows))).float().sigmoid()


def dependence(bound: Bound, rows: Tensor, units: Tensor) -> float:
    terms = []
    for block in rows.tensor_split(math.ceil(len(rows) / PAIRS)):
        odds = _odds(bound, block)
        terms.append(odds.diagonal() - odds.mean(0) - odds.mean(1) + odds.mean())
    return standard_score(torch.cat(terms), units[rows])


def conditional_dependence(whole: Bound, base: Bound, rows: Tensor, units: Tensor, given: Tensor) -> float:
    """x is swapped only between rows that are neighbours in `given`, and what `base` makes of that is taken off."""
    from scipy.spatial import KDTree  # slow to import

    order = KDTree(given[rows].cpu().numpy(), leafsize=1).indices  # in which neighbours follow each other
    couples = rows[rows.new_tensor(order[: len(order) // 2 * 2])].view(-1, 2)
    terms = []
    for block in couples.tensor_split(math.ceil(len(rows) / PAIRS)):
        odds = _odds(whole, block.flatten()) - _odds(base, block.flatten())
        terms.append(odds.diagonal().view(-1, 2).sum(1) - odds.diagonal(1)[::2] - odds.diagonal(-1)[::2])
    return standard_score(torch.cat(terms), units[couples[:, 0]])
