"""The Gaussian model of paired data, by canonical correlation analysis."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

CHANCE = 3.5  # standard errors within which a correlation may be taken for 0
FITTED_VALUES, LEAST_FITTED = 10**7, 10_000  # rows times columns, unless that leaves fewer rows
LEAST_SPARE = 1e-14  # of 1 - correlation², which is 23 bits
FACTOR_COLUMNS = 512  # past which the search for common factors costs more than it finds


@dataclass(frozen=True)
class Canonical:
    """u = (x - x_mean) @ x_axes and its like v are white, and correlated axis by axis."""

    x_mean: Tensor
    y_mean: Tensor
    x_axes: Tensor
    y_axes: Tensor
    correlation: Tensor  # falling

    @property
    def spare(self) -> Tensor:
        """The variance of v given u."""
        return (1 - self.correlation**2).clamp_min(LEAST_SPARE)

    def head(self, axes: int) -> "Canonical":
        return Canonical(
            self.x_mean, self.y_mean, self.x_axes[:, :axes], self.y_axes[:, :axes], self.correlation[:axes]
        )

    def turned(self) -> "Canonical":
        return Canonical(self.y_mean, self.x_mean, self.y_axes, self.x_axes, self.correlation)

    def variates(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return (x - self.x_mean) @ self.x_axes, (y - self.y_mean) @ self.y_axes

    def ratios(self, x: Tensor, y: Tensor) -> Tensor:
        """(rows, axes) of log q(v|u) / q(v)."""
        u, v = self.variates(x, y)
        return 0.5 * (v.square() - (v - self.correlation * u).square() / self.spare - self.spare.log())

    def scores(self, x: Tensor, y: Tensor) -> Tensor:
        """[i, j]: the log ratio of x_i and y_j, up to a function of x_i."""
        u, v = self.variates(x, y)
        pull = self.correlation / self.spare
        return torch.addmm(-0.5 * v.square() @ (pull * self.correlation), u * pull, v.T)


def canonical_fit(x: Tensor, y: Tensor, train: Tensor, val: Tensor) -> Canonical:
    """Of standardised columns in float64.

    Every fitted number costs 0.7 bit / pairs, which adds up to 0.1 bit at 25 columns a side. So validation decides
    how many pairs of axes to keep, and whether to ignore the correlations that chance explains.
    """
    size = x.shape[1]
    train = train[: max(LEAST_FITTED, FITTED_VALUES // (size + y.shape[1]))]
    both, x_val, y_val = torch.cat([x[train], y[train]], 1), x[val], y[val]
    mean = both.mean(0)
    both -= mean
    found = []
    for matrix in _covariances(_moments(both, size), len(train)):
        x_white, y_white = whitener(matrix[:size, :size]), whitener(matrix[size:, size:])
        left, correlation, right = torch.linalg.svd(x_white.T @ matrix[:size, size:] @ y_white, full_matrices=False)
        fit = Canonical(mean[:size], mean[size:], x_white @ left, y_white @ right.T, correlation.clamp_max(1))
        gain, kept = torch.cat([mean.new_zeros(1), fit.ratios(x_val, y_val).mean(0).cumsum(0)]).max(0)
        found.append((float(gain), fit.head(int(kept))))
    return max(found, key=lambda each: each[0])[1]


def _moments(both: Tensor, size: int) -> Tensor:
    """By blocks, of which symmetry saves one."""
    upper, y = both[:, :size].T @ both, both[:, size:]
    return torch.cat([upper, torch.cat([upper[:, size:].T, y.T @ y], 1)]) / len(both)


def _covariances(moments: Tensor, rows: int) -> Iterator[Tensor]:
    """As measured; without small correlations; and as common factors plus white noise."""
    yield moments
    yield moments * (moments.abs() > CHANCE / rows**0.5)
    if 2 < len(moments) <= FACTOR_COLUMNS:
        variances, axes = torch.linalg.eigh(moments)
        noise = torch.ones_like(variances, dtype=torch.bool)
        for _ in range(5):  # white noise reaches up to the Marchenko-Pastur edge
            noise = variances <= variances[noise].mean() * (1.1 + math.sqrt(len(moments) / rows)) ** 2
        yield axes * variances.where(~noise, variances[noise].mean()) @ axes.T


def whitener(covariance: Tensor) -> Tensor:
    variances, axes = torch.linalg.eigh(covariance)
    return axes * variances.clamp_min(1e-9).rsqrt() * (variances > 1e-9)
