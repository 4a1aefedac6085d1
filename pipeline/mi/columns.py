"""A critic for dependence that runs column to column: a sum of smoothed two-dimensional histograms.

It finds sharp edges and folds between a few of many columns, which a network learns poorly from few pairs.
"""

import torch
from torch import Tensor

from pipeline.mi.infonce import infonce

CELLS, COARSE = 96, 8
# Smoothing in cells, along the rising diagonal and along the falling one. A ridge keeps its edges that way.
BANDWIDTHS = ((0.5, 0.5), (1, 1), (2, 2), (4, 4), (8, 8), (20, 20), (4, 0.6), (12, 0.6), (6, 1.2), (16, 1.2), (10, 2.5))
FLOOR = 0.002  # of the density under independence
MAX_COLUMNS = 128
JUDGED = 1000  # validation pairs


class ColumnCritic:
    """Fitted on normal scores. Validation picks each histogram's smoothing, and whether it is kept."""

    def __init__(self, x: Tensor, y: Tensor, train: Tensor, val: Tensor) -> None:
        self.pairs: list[tuple[int, int]] = []
        self.tables: list[Tensor] = []
        x_train, y_train, x_val, y_val = (_cells(v[rows]) for rows in (train, val) for v in (x, y))
        kernels, padded = _kernels(x.device), (2 * CELLS, 2 * CELLS)

        def smooth(table: Tensor) -> Tensor:
            return torch.fft.irfft2(torch.fft.rfft2(table, padded) * kernels)[:, :CELLS, :CELLS].clamp_min(1e-9)

        total = best = x.new_zeros(())
        for i, j in _strongest_pairs(x_train, y_train):
            counts = (x_train[:, i] * CELLS + y_train[:, j]).bincount(minlength=CELLS**2).view(CELLS, CELLS)
            independent = torch.outer(counts.sum(1), counts.sum(0)) / len(train)
            ratio = smooth(counts.float()) / smooth(independent)
            ratio /= (ratio * independent).sum((1, 2), keepdim=True) / len(train)
            tables = ((1 - FLOOR) * ratio + FLOOR).log()
            table = tables[tables[:, x_val[:, i], y_val[:, j]].mean(1).argmax()]
            # Judged with those before it, so that what two pairs share is not counted twice.
            widened = total + table[:, y_val[:JUDGED, j]].index_select(0, x_val[:JUDGED, i])
            if (bound := infonce(widened)) > best:
                total, best = widened, bound
                self.pairs.append((i, j))
                self.tables.append(table)

    def scores(self, x: Tensor, y: Tensor) -> Tensor:
        x, y = _cells(x), _cells(y)
        total = torch.zeros(len(x), len(y), device=x.device)
        for (i, j), table in zip(self.pairs, self.tables):
            total += table[:, y[:, j]].index_select(0, x[:, i])
        return total


def _kernels(device: torch.device) -> Tensor:
    """Fourier transforms of the Gaussian kernels, each also mirrored."""
    offsets = torch.fft.fftfreq(2 * CELLS, 1 / (2 * CELLS), device=device)
    rising, falling = (offsets[:, None] + offsets) ** 2 / 4, (offsets[:, None] - offsets) ** 2 / 4
    widths = sorted({*BANDWIDTHS, *(pair[::-1] for pair in BANDWIDTHS)})
    return torch.fft.rfft2(torch.stack([(-rising / a**2 - falling / b**2).exp() for a, b in widths]))


def _cells(scores: Tensor) -> Tensor:
    return (torch.special.ndtr(scores[:, -MAX_COLUMNS:]) * CELLS).long().clamp_max(CELLS - 1)


def _strongest_pairs(x: Tensor, y: Tensor) -> list[tuple[int, int]]:
    """Greedily matches columns, each at most once, by χ² over coarse bins, while that is clearly above chance."""
    first, second = (torch.eye(COARSE, device=x.device)[v * COARSE // CELLS].flatten(1) for v in (x, y))
    expected = torch.outer(first.sum(0), second.sum(0)) / len(x)
    misfit = (first.T @ second - expected).square() / expected.clamp_min(1e-9)
    strength = misfit.view(x.shape[1], COARSE, y.shape[1], COARSE).sum((1, 3))
    pairs = []
    while strength.max() > 2 * (COARSE - 1) ** 2:
        i, j = divmod(int(strength.argmax()), y.shape[1])
        pairs.append((i, j))
        strength[i] = strength[:, j] = 0
    return pairs
