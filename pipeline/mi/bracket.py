"""I(X;T) from both sides, where T is a function of X plus normal noise. Without noise it is infinite or constant."""

import math

import torch
from torch import Tensor

from pipeline.mi.encoder_bounds import encoder_bounds

SHRINKAGES = (0.0, 0.001, 0.01, 0.1, 0.5)


def bracket(values: Tensor, noise: float, draw: Tensor) -> tuple[float, float, float]:
    """Both ends in bits and their larger standard error, from independent (examples, units) and a normal `draw`.

    The lower end is the value for an X that is uniform over these examples, and so cannot pass log2 of their number.
    The upper end is against a mixture of the other examples and a normal, which each half of them fits for the other.
    """
    values = (values.double() - values.double().mean(0)) / noise
    odd, t = torch.arange(len(values), device=values.device) % 2 == 1, values + draw
    log_prior = t.new_empty(len(t))
    for half in (odd, ~odd):
        log_prior[half] = _log_normal(t[half], values[~half], t[~half])
    bounds = encoder_bounds(values, torch.ones_like(values), draw, log_prior)
    upper = torch.cat([bounds.upper[bounds.upper[:, ~half].mean(1).argmin(), half] for half in (odd, ~odd)])
    lower, error = max(0.0, float(bounds.lower.mean())), float(max(bounds.lower.std(), upper.std())) / math.sqrt(len(t))
    return lower, max(lower, float(upper.mean())), error


def _log_normal(t: Tensor, other_values: Tensor, other_t: Tensor) -> Tensor:
    """Without its constant, under a normal of the other examples. A fifth of those shrink the rest's covariance."""
    cut, units = 4 * len(other_t) // 5, t.shape[1]
    mean = other_values[:cut].mean(0)
    _, sizes, axes = torch.linalg.svd(other_values[:cut] - mean, full_matrices=False)
    shrinkage, spread = t.new_tensor(SHRINKAGES).unsqueeze(1), sizes.square() / cut
    rest = 1 + shrinkage * spread.sum() / units  # the variance off these axes
    variances = (1 - shrinkage) * spread + rest

    def logs(rows: Tensor) -> Tensor:
        """(SHRINKAGES, rows)."""
        along = ((rows - mean) @ axes.T).square()
        off = ((rows - mean).square().sum(1) - along.sum(1)) / rest + (units - len(axes)) * rest.log()
        return -0.5 * (variances.reciprocal() @ along.T + variances.log().sum(1, keepdim=True) + off)

    return logs(t)[logs(other_t[cut:]).mean(1).argmax()]
