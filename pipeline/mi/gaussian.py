"""The Gaussian model of paired data, by canonical correlation analysis."""

import torch
from torch import Tensor

CHANCE = 3.5  # standard errors within which a correlation may be taken for 0


def canonical_fit(x: Tensor, y: Tensor, train: Tensor, val: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(x axes, y axes, (1, axes) correlations) of standardised columns.

    Every fitted number costs 0.7 bit / pairs, which adds up to 0.1 bit at 25 columns a side. So validation decides
    how many pairs of axes to keep, and whether to ignore the correlations that chance explains.
    """
    both, size = torch.cat([x[train], y[train]], 1).double(), x.shape[1]
    moments = both.T @ both / len(train)
    best_gain, best = -torch.inf, (moments, moments, moments)
    for matrix in (moments, moments * (moments.abs() > CHANCE / len(train) ** 0.5)):
        x_white, y_white = _whitener(matrix[:size, :size]), _whitener(matrix[size:, size:])
        left, correlation, right = torch.linalg.svd(x_white.T @ matrix[:size, size:] @ y_white, full_matrices=False)
        x_axes, y_axes, correlation = x_white @ left, y_white @ right.T, correlation.clamp_max(1 - 1e-9)
        u, v, spare = x[val].double() @ x_axes, y[val].double() @ y_axes, 1 - correlation**2
        gains = 0.5 * (v.square() - (v - correlation * u).square() / spare - spare.log()).mean(0)
        gain, kept = torch.cat([gains.new_zeros(1), gains.cumsum(0)]).max(0)
        if gain > best_gain:
            correlation = correlation * (torch.arange(len(gains), device=x.device) < kept)
            best_gain, best = float(gain), (x_axes, y_axes, correlation.unsqueeze(0))
    return best


def _whitener(covariance: Tensor) -> Tensor:
    variances, axes = torch.linalg.eigh(covariance)
    return axes * variances.clamp_min(1e-9).rsqrt() * (variances > 1e-9)
