"""Volumes of polytopes by expectation propagation (Cunningham, Hennig and Lacoste-Julien, arXiv:1111.6832).

A polytope is the set of points whose coordinates, and whose products with some normals, each lie in an interval.
Each such constraint, a site, is replaced by a Gaussian factor exp(-τs²/2 + νs), chosen so that the true constraint
in its place would leave the mean and variance of s as they are.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

NODES = 24  # of the quadrature along a site
DEPTH = 16.0  # nats below its peak, where a density is cut off
DAMPING, LEAST_DAMPING = 0.9, 0.05  # shares of a step
USUAL_ROUNDS, MAX_ROUNDS = 5, 60
BLOCK = 96  # columns of a product, so that its mirrored or empty half is skipped
LEAST_SHARE = 1e-4  # of its marginal's precision that a site holds, so that τ can be divided by
SINGLE_PRECISION_LIMIT = 3e6  # of a bound on the condition number


@dataclass(frozen=True)
class Polytopes:
    """Several, each around the origin. The sites are the coordinates, and then the normals."""

    normals: Tensor  # (polytopes or 1, normals, dimensions), of length 1
    low: Tensor  # (polytopes, sites), float64 and finite
    high: Tensor


@dataclass(frozen=True)
class Projection:
    """Under the Gaussian, the covariance of the sites' √τ·s. It is UUᵀ or, whichever has the smaller U, I - UUᵀ."""

    basis: Tensor  # U, of (polytopes, sites, rank)
    is_complement: bool
    log_determinant: Tensor  # of the Gaussian's precision

    def diagonal(self) -> Tensor:
        squares = torch.linalg.vector_norm(self.basis, dim=2).double().square()
        return (1 - squares if self.is_complement else squares).clamp_min_(1e-12)

    def apply(self, vectors: Tensor) -> Tensor:
        """To (polytopes, sites)."""
        product = (vectors.unsqueeze(1).to(self.basis) @ self.basis @ self.basis.mT).squeeze(1)
        return vectors - product if self.is_complement else product

    def sample(self, sites: Tensor | slice, count: int, generator: torch.Generator) -> Tensor:
        """(polytopes, some sites, count), in standard deviations from their means."""
        basis = self.basis.float()
        length = basis.shape[1 if self.is_complement else 2]
        noise = torch.randn(length, count, generator=generator, device=basis.device)
        values = noise[sites] - basis[:, sites] @ (basis.mT @ noise) if self.is_complement else basis[:, sites] @ noise
        return values.mul_(self.diagonal()[:, sites, None].rsqrt().float())


@dataclass(frozen=True)
class Tilted:
    """Each site's marginal with the true constraint in place of its factor: exp(-ps²/2 + qs) on its interval."""

    precision: Tensor  # p, of (polytopes, sites)
    slope: Tensor  # q
    log_mass: Tensor
    nodes: Tensor  # (polytopes, sites, nodes)
    weights: Tensor  # which sum to 1

    def moments(self) -> tuple[Tensor, Tensor]:
        mean = (self.weights * self.nodes).sum(2)
        return mean, (self.nodes - mean.unsqueeze(2)).square_().mul_(self.weights).sum(2)


@dataclass(frozen=True)
class Fit:
    log_volume: Tensor  # (polytopes,), in nats
    unsettled: Tensor  # the nats by which further rounds might still change it
    mean: Tensor  # (polytopes, sites)
    variance: Tensor
    tilted: Tilted
    projection: Projection
    rounds: int = 1


def fit(polytopes: Polytopes, tolerance: float) -> Fit:
    """Updates all sites at once, until the mean of `unsettled` is within `tolerance` nats."""
    low, high = polytopes.low, polytopes.high
    tau = 12 / (high - low).square()  # as if each site were uniform
    nu = tau * (low + high) / 2
    nu[:, polytopes.normals.shape[2] :] = 0  # the middles of many slabs may lie far outside, and the origin does not
    start = goal = sites = torch.stack([tau, nu])
    damping, least = torch.full_like(tau[:, :1], DAMPING), torch.full_like(tau[:, :1], math.inf)
    for rounds in range(1, MAX_ROUNDS + 1):
        found, matched = _round(polytopes, *sites)
        # A fit that settles slowly is further from its goal than its last step suggests.
        unsettled = found.unsettled * min(max(1, rounds / USUAL_ROUNDS), 4) ** 2
        if unsettled.mean() <= tolerance:
            break
        # Nearly parallel sites overshoot together. Then the step is taken back, and tried shorter.
        is_better = found.unsettled.unsqueeze(1) < least.masked_fill(damping < LEAST_DAMPING, math.inf)
        least = found.unsettled.unsqueeze(1).where(is_better, least)
        start, goal = sites.where(is_better, start), matched.where(is_better, goal)
        damping = torch.where(is_better, (1.5 * damping).clamp_max(DAMPING), damping / 3)
        sites = start.lerp(goal, damping)
    return replace(found, unsettled=unsettled, rounds=rounds)


def _round(polytopes: Polytopes, tau: Tensor, nu: Tensor) -> tuple[Fit, Tensor]:
    """The fit with these factors, and the τ and ν with which each site alone would match its moments."""
    projection = _projection(polytopes.normals, tau)
    variance = projection.diagonal() / tau
    mean = projection.apply(nu / tau.sqrt()) / tau.sqrt()
    cavity = (1 / variance - tau).clamp_min_(1e-9 / variance)
    tilted = _tilted(cavity, mean / variance - nu, polytopes.low, polytopes.high)
    new_mean, new_variance = tilted.moments()
    new_tau = torch.maximum(1 / new_variance - cavity, LEAST_SHARE / variance)
    new_nu = new_mean * (cavity + new_tau) - tilted.slope
    ratio = 1 / (variance * (cavity + new_tau))
    unsettled = (ratio - 1 - ratio.log() + (new_mean - mean).square() / variance).sum(1) / 2

    sites = tilted.log_mass - (2 * math.pi * variance).log() / 2 - mean.square() / variance / 2 + nu * mean / 2
    gaussian = (polytopes.normals.shape[2] * math.log(2 * math.pi) - projection.log_determinant) / 2
    found = Fit(gaussian + sites.sum(1), unsettled, mean, variance, tilted, projection)
    return found, torch.stack([new_tau, new_nu])


def _projection(normals: Tensor, tau: Tensor) -> Projection:
    """The precision is diag(τ) + normalsᵀ diag(τ) normals. Only a matrix of the normals' shorter side is factored."""
    count, dimensions = normals.shape[1:]
    own, others = tau.split([dimensions, count], 1)
    scaled = (normals * others.sqrt().float().unsqueeze(2)).mul_(own.rsqrt().float().unsqueeze(1))
    if torch.linalg.vector_norm(scaled, dim=2).square().sum(1).max() > SINGLE_PRECISION_LIMIT:
        scaled = scaled.double()
    is_complement = count < dimensions
    tall = scaled.neg_().mT if is_complement else scaled
    rank = tall.shape[2]
    blocks = [(slice(start, start + BLOCK), slice(start + BLOCK)) for start in range(0, rank, BLOCK)]

    identity = torch.eye(rank, dtype=tall.dtype, device=tall.device)
    gram = identity.repeat(len(tall), 1, 1)
    for columns, so_far in blocks:
        gram[:, so_far, columns] += tall[:, :, so_far].mT @ tall[:, :, columns]
    factor, _ = torch.linalg.cholesky_ex(gram, upper=True)  # it reads the upper half. A failed step is taken back
    basis = tall.new_empty(len(tall), count + dimensions, rank)
    of_coordinates, of_normals = basis.split([dimensions, count], 1)
    inverse, product = (of_normals, of_coordinates) if is_complement else (of_coordinates, of_normals)
    inverse.zero_()
    for columns, so_far in blocks:
        upper = torch.linalg.solve_triangular(factor[:, so_far, so_far], identity[so_far, columns], upper=True)
        inverse[:, so_far, columns], product[:, :, columns] = upper, tall[:, :, so_far] @ upper
    log_determinant = own.log().sum(1) + 2 * factor.diagonal(dim1=1, dim2=2).double().log().sum(1)
    return Projection(basis, is_complement, log_determinant)


def _tilted(p: Tensor, q: Tensor, low: Tensor, high: Tensor) -> Tilted:
    """By quadrature around the peak, which holds up where closed forms cancel: in flat cavities and far tails."""
    peak = (q / p).clamp(low, high)
    steepness = (q - p * peak).abs()
    reach = 2 * DEPTH / (steepness + (steepness.square() + 2 * DEPTH * p).sqrt())
    start, stop = torch.maximum(low, peak - reach), torch.minimum(high, peak + reach)
    places, shares = _quadrature(low.device)
    nodes = torch.addcmul(start.unsqueeze(2), (stop - start).unsqueeze(2), places)
    top = peak * (q - p * peak / 2)
    weights = (
        torch.addcmul(q.unsqueeze(2), p.unsqueeze(2) / -2, nodes).mul_(nodes).sub_(top.unsqueeze(2)).exp_().mul_(shares)
    )
    mass = weights.sum(2)
    return Tilted(p, q, (mass * (stop - start)).log() + top, nodes, weights.div_(mass.unsqueeze(2)))


@lru_cache
def _quadrature(device: torch.device) -> tuple[Tensor, Tensor]:
    """Gauss and Legendre's, from 0 to 1."""
    places, shares = np.polynomial.legendre.leggauss(NODES)
    return torch.tensor((places + 1) / 2, device=device), torch.tensor(shares / 2, device=device)
