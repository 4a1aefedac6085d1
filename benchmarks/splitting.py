"""Volumes of polytopes by multilevel splitting: slow, but with none of expectation propagation's bias."""

import math

import torch
from scipy.special import digamma
from torch import Tensor

from pipeline.ei.polytope import Polytopes


def log_volumes(polytopes: Polytopes, particles: int = 1000) -> Tensor:
    """In nats."""
    normals = polytopes.normals.expand(len(polytopes.low), -1, -1)
    bounds = zip(normals, polytopes.low.float(), polytopes.high.float())
    return torch.tensor([_log_volume(*each, particles) for each in bounds])


def _log_volume(normals: Tensor, low: Tensor, high: Tensor, particles: int) -> float:
    """The normals' intervals start slack, and tighten so that half of the particles survive each time."""
    dimensions = normals.shape[1]
    sites = torch.cat([torch.eye(dimensions), normals])
    centre, half = (low + high).unsqueeze(1) / 2, (high - low).unsqueeze(1) / 2
    yields = (torch.arange(len(sites)) >= dimensions).unsqueeze(1)
    values = sites @ (centre[:dimensions] + half[:dimensions] * (2 * torch.rand(dimensions, particles) - 1)) - centre
    log_volume = float((2 * half[:dimensions]).log().sum())
    while True:
        excess = (values.abs() - half)[dimensions:].amax(0)
        slack = max(float(excess.median()), 0.0)
        alive = (excess <= slack).nonzero().flatten()
        if not slack:
            return log_volume + math.log(len(alive) / particles)
        log_volume += digamma(len(alive)) - digamma(particles + 1)  # the mean log of the share below a median
        values = values[:, alive.repeat(2)[:particles]]
        _stir(values, sites, half + slack * yields)


def _stir(values: Tensor, sites: Tensor, half: Tensor) -> None:
    """Gibbs sampling, along axes in which the polytope is about round."""
    factor = torch.linalg.cholesky((sites / half).double().T @ (sites / half).double())
    directions = torch.linalg.solve_triangular(factor, sites.double().T, upper=False).float()
    for direction in directions[torch.randperm(len(directions))].unsqueeze(2):
        inverse = 1 / direction.where(direction.abs() > 1e-12, 1e-12)
        room = half * inverse.abs()
        ahead, behind = (torch.addcmul(room, values, sign * inverse).amin(0).clamp_min_(0) for sign in (-1, 1))
        values.addcmul_(direction, torch.rand(len(ahead)) * (ahead + behind) - behind)
