"""What expectation propagation misses where constraints overlap: it counts nearly parallel ones twice.

With F the ratio of a site's tilted density to its Gaussian marginal, the true volume is the fitted one times E[Π F]
under the Gaussian (Opper, Paquet and Winther, JMLR 2013). In a random order of the sites, log E[Π F] is a sum over
sites of log E[F], with the Gaussian weighted by the earlier sites' F. Earlier sites that correlate closely with this
one are weighed by importance sampling. The rest enter in pairs, by Mehler's series.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from pipeline.ei.polytope import LEAST_SHARE, Fit, Polytopes

SITES = 192  # at most, whose terms stand for those of all sites
SAMPLES = 1024
CLOSE = 0.6  # correlation
LOAD = (
    8.0  # the dimensions that one site's close ones may span, as their sum of leverages. More would need more samples
)
OUTSIDE = -1e4  # log F there: finite, so that a product with a mask of zeros can add it up


class Correction(NamedTuple):
    nats: Tensor  # (polytopes,), to add to the log volume
    size: Tensor  # of its parts, which may cancel
    starved: Tensor  # the sum over sites of 1 / effective samples


def correction(polytopes: Polytopes, fit: Fit, generator: torch.Generator) -> Correction:
    sites, device = fit.mean.shape[1], fit.mean.device
    place, chosen = (torch.randperm(sites, generator=generator, device=device) for _ in range(2))
    chosen = chosen[:SITES]
    leverage = fit.projection.diagonal().float()
    directions = fit.projection.basis.float() * leverage.rsqrt().unsqueeze(2)
    correlations = (directions[:, chosen] @ directions.mT).mul_(place < place[chosen, None]).clamp_(-1, 1)
    if fit.projection.is_complement:
        correlations.neg_()

    close = _close(correlations, leverage, chosen)
    series = _series(fit, correlations.masked_fill_(close, 0), chosen)
    sampled, starved = _sampled(polytopes, fit, close, chosen, generator)
    scale = sites / len(chosen)
    return Correction(scale * (series + sampled), scale * (series.abs() + sampled.abs()), scale * starved)


def _close(correlations: Tensor, leverage: Tensor, chosen: Tensor) -> Tensor:
    """(polytopes, chosen, sites). A site of no leverage cuts off nothing."""
    cuts = leverage > 2 * LEAST_SHARE
    close = (correlations.abs() > CLOSE) & cuts.unsqueeze(1) & cuts[:, chosen].unsqueeze(2)
    loads = close * leverage.unsqueeze(1)
    if loads.sum(2).max() > LOAD:
        order = correlations.abs().argsort(2, descending=True)
        close &= torch.empty_like(close).scatter_(2, order, loads.gather(2, order).cumsum(2) <= LOAD)
    return close


def _series(fit: Fit, correlations: Tensor, chosen: Tensor) -> Tensor:
    """The terms of orders 3 and 4. Those of orders 1 and 2 vanish, as means and variances match."""
    t = (fit.tilted.nodes - fit.mean.unsqueeze(2)) / fit.variance.sqrt().unsqueeze(2)
    hermite = {3: (t**2 - 3) * t, 4: (t**2 - 6) * t**2 + 3}
    total = correlations.new_zeros(len(t))
    for order, polynomial in hermite.items():
        moments = (polynomial * fit.tilted.weights).sum(2, keepdim=True).float()
        total += (moments[:, chosen] * (correlations**order @ moments)).sum((1, 2)) / math.factorial(order)
    return total


def _sampled(
    polytopes: Polytopes, fit: Fit, close: Tensor, chosen: Tensor, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    has_close = close.any(2)
    if not (rows := has_close.any(0)).any():
        return (torch.zeros(len(close), device=close.device),) * 2
    involved = close.any(1).any(0)
    involved[chosen[rows]] = True
    log_ratios = _log_ratios(polytopes, fit, involved, generator)
    weights = (close[:, rows][:, :, involved].float() @ log_ratios).softmax(2)
    own = log_ratios[:, (involved.cumsum(0) - 1)[chosen[rows]]].exp()
    terms = (weights * own).sum(2).clamp_min_(1 / SAMPLES).log_()
    return (terms * has_close[:, rows]).sum(1), (weights.square().sum(2) * has_close[:, rows]).sum(1)


def _log_ratios(polytopes: Polytopes, fit: Fit, sites: Tensor, generator: torch.Generator) -> Tensor:
    """(polytopes, some sites, samples): log F, on samples of the Gaussian."""
    mean, variance = fit.mean[:, sites, None], fit.variance[:, sites, None]
    s = torch.addcmul(mean.float(), variance.sqrt().float(), t := fit.projection.sample(sites, SAMPLES, generator))
    p, q, log_mass = (part[:, sites, None] for part in (fit.tilted.precision, fit.tilted.slope, fit.tilted.log_mass))
    constant = mean * (q - p * mean / 2) - log_mass + (2 * math.pi * variance).log() / 2
    slope, bend = (q - p * mean) * variance.sqrt(), (1 - p * variance) / 2
    outside = (s < polytopes.low[:, sites, None].float()) | (s > polytopes.high[:, sites, None].float())
    return torch.addcmul(slope.float(), bend.float(), t).mul_(t).add_(constant.float()).masked_fill_(outside, OUTSIDE)
