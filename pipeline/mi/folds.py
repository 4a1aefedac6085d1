"""Splits paired rows five ways, so that rows which depend on each other stay together."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pipeline.errors import UserError

FOLDS, PARTS = 5, 10  # a fold tests on two parts, validates on one and trains on the rest
TESTED, VALIDATED = 10_000, 2000  # rows of a fold, at most
LEAST_PART = 5


@dataclass(frozen=True)
class Fold:
    """Row numbers, shuffled."""

    train: Tensor
    val: Tensor
    test: Tensor


def units_of(copies: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Groups that share a copied row become one."""
    from scipy.sparse import coo_array, csgraph  # slow to import

    rows = len(copies)
    links = coo_array((np.ones(rows), (copies, rows + groups)), shape=(2 * rows, 2 * rows))
    return np.unique(csgraph.connected_components(links, directed=False)[1][copies], return_inverse=True)[1]


def folds_of(units: np.ndarray, random: np.random.Generator, device: torch.device) -> list[Fold]:
    """Units are dealt out from the largest down, so that the parts are of about one size."""
    sizes = np.bincount(units)
    dealt = np.empty(len(sizes), int)
    dealt[np.lexsort((random.random(len(sizes)), -sizes))] = np.arange(len(sizes)) % PARTS
    order = random.permutation(len(units))
    part = dealt[units[order]]
    if np.bincount(part, minlength=PARTS).min() < LEAST_PART:
        raise UserError(
            f"at least {PARTS} groups are needed, that make {PARTS} parts of {LEAST_PART} rows or more. There are "
            f"{len(sizes)}, once groups that share a repeated row are joined"
        )
    folds = []
    for number in range(FOLDS):
        turned = (part - 2 * number) % PARTS
        rows = order[turned > 2], order[turned == 2][:VALIDATED], order[turned < 2][:TESTED]
        folds.append(Fold(*(torch.tensor(each, device=device) for each in rows)))
    return folds
