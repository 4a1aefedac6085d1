"""A critic for dependence that runs column to column: a sum of two-dimensional densities.

It finds sharp edges and folds between a few of many columns, which a network learns poorly from few pairs.
"""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from pipeline.mi.additive import additive, best_slope
from pipeline.mi.bound import LUCK, Bound
from pipeline.mi.folds import Fold
from pipeline.mi.infonce import infonce_terms
from pipeline.mi.variables import Variable

CELLS, COARSE = 96, 8
# Smoothing in cells, along the rising diagonal and along the falling one. A ridge keeps its edges that way.
BANDWIDTHS = ((0.5, 0.5), (1, 1), (2, 2), (4, 4), (8, 8), (20, 20), (4, 0.6), (12, 0.6), (6, 1.2), (16, 1.2), (10, 2.5))
FLOOR = 0.002  # of the density under independence
MAX_COLUMNS, MAX_PAIRS = 128, 32
ROWS_A_PAIR = 30  # of validation, which more choices would overfit
FITTED, JUDGED = 50_000, 1000  # rows
CLEAR = 2 * (COARSE - 1) ** 2  # of χ²: twice what chance gives

Part = Callable[[Tensor], Tensor]  # from row numbers to the log ratios of one pair of columns, as Bound.scores


class Columns:
    """The first numeric columns of two variables, and the sizes of their rows."""

    def __init__(self, x: Variable, y: Variable) -> None:
        self.x, self.y = (
            torch.cat([each.numbers[:, :MAX_COLUMNS], each.sizes], 1).cpu().numpy().T.copy() for each in (x, y)
        )
        self.x_cells, self.y_cells = (
            _cells(torch.cat([each.ranked[:, :MAX_COLUMNS], each.sizes], 1)) for each in (x, y)
        )

    def strengths(self, train: Tensor) -> Tensor:
        """(x columns, y columns) of χ² over coarse bins."""
        x, y = self.x_cells[train[:FITTED]], self.y_cells[train[:FITTED]]
        first, second = (torch.eye(COARSE, device=x.device)[v * COARSE // CELLS].flatten(1) for v in (x, y))
        expected = torch.outer(first.sum(0), second.sum(0)) / len(x)
        misfit = (first.T @ second - expected).square() / expected.clamp_min(1e-9)
        return misfit.view(x.shape[1], COARSE, y.shape[1], COARSE).sum((1, 3))

    def bound(self, fold: Fold, strengths: Tensor) -> Bound:
        """Validation picks each pair's model, and whether it is kept."""
        train, val = fold.train[:FITTED], fold.val[:JUDGED]
        parts: list[Part] = []
        total = torch.zeros(len(val), len(val), device=val.device)
        best = infonce_terms(total)
        for i, j in _matched(strengths, min(MAX_PAIRS, 1 + len(val) // ROWS_A_PAIR)):
            rivals = (self._histogram(i, j, train, fold.val), self._additive(i, j, train))
            scores, part = max(((part(val), part) for part in rivals), key=lambda each: each[0].diagonal().mean())
            # Judged with those before it, so that what two pairs share is not counted twice.
            if ((terms := infonce_terms(total + scores)) - best).sum() > LUCK:
                total, best = total + scores, terms
                parts.append(part)

        def summed(rows: Tensor) -> Tensor:
            found = total.new_zeros(len(rows), len(rows))
            for part in parts:
                found += part(rows)
            return found

        return Bound("columns", summed)

    def _histogram(self, i: int, j: int, train: Tensor, val: Tensor) -> Part:
        x, y = self.x_cells[:, i], self.y_cells[:, j]

        def smooth(table: Tensor) -> Tensor:
            spectra = torch.fft.rfft2(table, (2 * CELLS, 2 * CELLS)) * _kernels(x.device)
            return torch.fft.irfft2(spectra)[:, :CELLS, :CELLS].clamp_min(1e-9)

        counts = (x[train] * CELLS + y[train]).bincount(minlength=CELLS**2).view(CELLS, CELLS)
        independent = torch.outer(counts.sum(1), counts.sum(0)) / len(train)
        ratio = smooth(counts.float()) / smooth(independent)
        tables = _floored(ratio / ((ratio * independent).sum((1, 2), keepdim=True) / len(train)))
        table = tables[tables[:, x[val], y[val]].mean(1).argmax()]
        return lambda rows: table[:, y[rows]].index_select(0, x[rows])

    def _additive(self, i: int, j: int, train: Tensor) -> Part:
        x, y, fitted = self.x[i], self.y[j], train.cpu().numpy()
        forward, backward = best_slope(x[fitted], y[fitted]), best_slope(y[fitted], x[fitted])
        cause, effect = (x, y) if forward >= backward else (y, x)
        ratios = additive(cause[fitted], effect[fitted], max(forward, backward)[1])

        def part(rows: Tensor) -> Tensor:
            cells, table = ratios(cause[rows.cpu().numpy()], effect[rows.cpu().numpy()])
            logs = _floored(torch.tensor(table, dtype=torch.float32, device=rows.device).contiguous())
            scores = logs.index_select(0, rows.new_tensor(cells))
            return scores if cause is x else scores.T

        return part


def _floored(ratios: Tensor) -> Tensor:
    return ((1 - FLOOR) * ratios + FLOOR).log()


@cache
def _kernels(device: torch.device) -> Tensor:
    """Fourier transforms of the Gaussian kernels, each also mirrored."""
    offsets = torch.fft.fftfreq(2 * CELLS, 1 / (2 * CELLS), device=device)
    rising, falling = (offsets[:, None] + offsets) ** 2 / 4, (offsets[:, None] - offsets) ** 2 / 4
    widths = sorted({*BANDWIDTHS, *(pair[::-1] for pair in BANDWIDTHS)})
    return torch.fft.rfft2(torch.stack([(-rising / a**2 - falling / b**2).exp() for a, b in widths]))


def _cells(scores: Tensor) -> Tensor:
    return (torch.special.ndtr(scores) * CELLS).long().clamp_max(CELLS - 1)


def _matched(strengths: Tensor, most: int) -> list[tuple[int, int]]:
    """Greedily matches columns, each at most once, while their dependence is clear."""
    strengths = strengths.clone()
    pairs: list[tuple[int, int]] = []
    while strengths.numel() and strengths.max() > CLEAR and len(pairs) < most:
        i, j = divmod(int(strengths.argmax()), strengths.shape[1])
        pairs.append((i, j))
        strengths[i] = strengths[:, j] = 0
    return pairs
