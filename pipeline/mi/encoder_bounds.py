"""Bounds on I(Z;X) for an encoder whose density p(z|x) is a known diagonal Gaussian (Poole et al. 2019)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

PRIOR_SHARES = (0.001, 0.01, 0.03, 0.1, 0.3, 0.6, 1.0)


@dataclass(frozen=True)
class Bounds:
    """Each example's term, in bits. Their means are the bounds."""

    lower: Tensor  # (examples,); cannot pass log2 of their number
    upper: Tensor  # (PRIOR_SHARES, examples)


def encoder_bounds(mean: Tensor, scale: Tensor, noise: Tensor, log_prior: Tensor | None = None) -> Bounds:
    """From the (examples, size) posteriors of independent examples, and one draw of standard normal noise.

    Any q(z) that does not depend on x gives I(Z;X) <= E log p(z|x) / q(z). The rate takes the prior for q.
    The leave-one-out bound takes the mixture of the other examples' posteriors, and explodes once those stop
    overlapping. Here q mixes the two, and the caller picks the prior's share on other data.
    The prior is N(0, I), unless `log_prior` gives another's log density at each z, without the normal's constant.
    """
    mean, scale, noise = mean.double(), scale.double(), noise.double()
    z = mean + scale * noise
    precision = scale**-2
    constants = (mean.square() * precision + 2 * scale.log()).sum(1)
    terms = torch.cat([-0.5 * precision, mean * precision], 1)
    log_p = torch.addmm(-0.5 * constants, torch.cat([z.square(), z], 1), terms.T)  # [i, j]: z_i given x_j
    own = -0.5 * (noise.square() + 2 * scale.log()).sum(1)  # the diagonal, without cancellation
    # Only the differences need float64, and exp is slow where it underflows.
    peak = log_p.fill_diagonal_(-math.inf).amax(1)
    rest = log_p.sub_(peak.unsqueeze(1)).float().clamp_(min=-60).exp_().sum(1).log() + peak
    lower = (own - torch.logaddexp(own, rest)) / math.log(2) + math.log2(len(z))  # InfoNCE

    others = rest - math.log(len(z) - 1)
    shares = z.new_tensor(PRIOR_SHARES).unsqueeze(1)
    log_prior = -0.5 * z.square().sum(1) if log_prior is None else log_prior
    log_q = torch.logaddexp(shares.log() + log_prior, (1 - shares).log() + others)
    return Bounds(lower, (own - log_q) / math.log(2))
