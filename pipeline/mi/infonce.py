"""The InfoNCE lower bound on mutual information (van den Oord et al. 2018)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

SATURATION_MARGIN = 2.0  # bits. This close to log K, the bound reads at least 0.3 bit low
NEAR_CAP = 5.0  # bits from log K, at which it starts to


def infonce_terms(scores: Tensor) -> Tensor:
    """Each pair's log K - loss, in nats, from (..., K, K) scores whose diagonal holds the true pairs."""
    return scores.log_softmax(-1).diagonal(dim1=-2, dim2=-1) + math.log(scores.shape[-1])


def infonce(scores: Tensor) -> Tensor:
    """At most log K."""
    return infonce_terms(scores).mean(-1)


def dot(first: Tensor, second: Tensor) -> Tensor:
    return first @ second.mT


def held_out_terms(
    first: Tensor, second: Tensor, pairs: int, score: Callable[[Tensor, Tensor], Tensor] = dot
) -> Tensor:
    """(members, rows) bits from paired rows of (members, n, size), over whole blocks of K = `pairs`."""
    starts = range(0, first.shape[1] - pairs + 1, pairs)
    blocks = [
        [infonce_terms(score(a[start : start + pairs], b[start : start + pairs])) for start in starts]
        for a, b in zip(first, second)
    ]
    return torch.stack([torch.cat(member) for member in blocks]) / math.log(2)
