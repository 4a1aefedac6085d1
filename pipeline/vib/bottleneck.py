"""The Gaussian bottleneck p(z|x) and its loss, for packs and for anyone's `torch.nn` model."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.errors import UserError
from pipeline.vib.steering import Steering

SCALE_SHIFT = 5.0  # σ = softplus(s - 5) starts the encoder almost noiseless, as in Alemi et al. (2017)


def head_size(size: int, full_covariance: bool = False) -> int:
    """How many outputs describe a posterior over `size` dimensions."""
    return 2 * size + full_covariance * size * (size - 1) // 2


@dataclass(frozen=True)
class Posterior:
    """N(mean, L·Lᵀ), where L has `scale` on its diagonal and `shear`, if any, below it."""

    mean: Tensor  # (..., size)
    scale: Tensor  # (..., size)
    shear: Tensor | None = None  # (..., size, size)

    @classmethod
    def from_head(cls, head: Tensor, size: int) -> "Posterior":
        mean, raw_scale, below = head.to(torch.promote_types(head.dtype, torch.float32)).split(
            [size, size, head.shape[-1] - 2 * size], -1
        )
        # The floor keeps log σ finite when nothing in the loss holds σ up.
        scale = functional.softplus(raw_scale - SCALE_SHIFT) + 1e-8
        if not below.shape[-1]:
            return cls(mean, scale)
        rows, columns = torch.tril_indices(size, size, -1, device=head.device)
        shear = mean.new_zeros(*mean.shape, size)
        shear[..., rows, columns] = below * 0.01  # small at first, like the diagonal
        return cls(mean, scale, shear)

    def widened(self, shift: Tensor) -> "Posterior":
        """As if `shift` had been added to the head's outputs for the scale."""
        raw_scale = self.scale + (-(-self.scale).expm1()).log()
        return Posterior(self.mean, functional.softplus(raw_scale + shift), self.shear)

    def sample(self, noise: Tensor) -> Tensor:
        """mean + L·noise. Standard normal `noise` may have more leading axes."""
        z = torch.addcmul(self.mean, self.scale, noise)
        return z if self.shear is None else z + (self.shear * noise.unsqueeze(-2)).sum(-1)

    def rates(self) -> Tensor:
        """(..., size): each dimension's KL from N(0, 1) in nats, were there no shear."""
        return 0.5 * (self.mean.square() + self.scale.square() - 1) - self.scale.log()

    def rate(self) -> Tensor:
        """KL(p(z|x) || N(0, I)) in nats, summed over dimensions: one value for each example."""
        rate = self.rates().sum(-1)
        return rate if self.shear is None else rate + 0.5 * self.shear.square().sum((-2, -1))

    def covariance(self) -> Tensor:
        factor = torch.diag_embed(self.scale) + (0 if self.shear is None else self.shear)
        return factor @ factor.mT


def rate_penalty(rate: Tensor, beta: float | Tensor, squared: bool = False) -> Tensor:
    """β·R, or β·R² (Kolchinsky et al. 2019), where R is the mean of `rate` over its last axis."""
    mean = rate.mean(-1)
    return beta * (mean.square() if squared else mean)


class Bottleneck(nn.Module):
    """A stochastic layer: `z, rate = layer(features)`. In eval mode z is the mean.

    z has the dtype of the features, and the rate at least fp32. With `samples`, z has a leading axis of that many.
    With `rate_bits`, each call in train mode sets `beta` to what steers the rate to that many bits.
    """

    def __init__(self, inputs: int, size: int, full_covariance: bool = False, rate_bits: float | None = None) -> None:
        super().__init__()
        if rate_bits is not None and not 0 < rate_bits < math.inf:
            raise UserError(f"rate_bits must be a positive number, not {rate_bits!r}")
        self.size = size
        self.head = nn.Linear(inputs, head_size(size, full_covariance))
        self.steering = None if rate_bits is None else Steering(torch.tensor(float(rate_bits)))

    @property
    def beta(self) -> Tensor:
        return self._steering().beta.clone()

    @torch.no_grad()
    def hold_out(self, features: Tensor) -> None:
        """Give it validation examples every 50 steps or so. Their rate then meets the target, and not training's."""
        self._steering().hold_out(Posterior.from_head(self.head(features), self.size).rate().mean())

    def _steering(self) -> Steering:
        if self.steering is None:
            raise UserError("this Bottleneck has no target: make it with rate_bits")
        return self.steering

    def forward(self, features: Tensor, samples: int | None = None) -> tuple[Tensor, Tensor]:
        posterior = Posterior.from_head(self.head(features), self.size)
        z = posterior.mean if samples is None else posterior.mean.expand(samples, *posterior.mean.shape)
        rate = posterior.rate()
        if self.training:
            z = posterior.sample(torch.randn(z.shape, dtype=z.dtype, device=z.device))
            if self.steering is not None:
                self.steering(rate.mean())
        return z.to(features.dtype), rate


def vib_loss(outputs: Tensor, targets: Tensor, rate: Tensor, beta: float | Tensor, squared: bool = False) -> Tensor:
    """-log q(y|z) plus the rate penalty, both in nats and averaged over the batch.

    Whole numbers are classes, and `outputs` their logits. So are rows of floats that each sum to 1. Other floats are
    amounts, and `outputs` the mean of a normal of unit variance, whose constant is left out. `outputs` may have a
    leading axis of samples of z.
    """
    if not targets.is_floating_point():
        has_samples = outputs.shape[1:-1] == targets.shape
    elif _are_distributions(targets):
        has_samples = outputs.shape[1:] == targets.shape
    else:
        return _normal_misfit(outputs, targets) + rate_penalty(rate.flatten(), beta, squared)
    if has_samples:
        outputs, targets = outputs.flatten(0, 1), torch.cat([targets] * len(outputs))
    if outputs.ndim > 1 and outputs.shape[1] == 1:
        raise UserError("one logit cannot tell classes apart. Give two or more, or float targets for a regression")
    return functional.cross_entropy(outputs, targets) + rate_penalty(rate.flatten(), beta, squared)


def _are_distributions(targets: Tensor) -> bool:
    if targets.ndim < 2 or targets.shape[1] < 2:
        return False
    return bool((targets >= 0).all() and ((targets.float().sum(1) - 1).abs() < 0.01).all())


def _normal_misfit(outputs: Tensor, targets: Tensor) -> Tensor:
    truth = targets.unsqueeze(1) if targets.ndim == 1 < outputs.ndim else targets
    means = outputs.unsqueeze(1) if outputs.ndim == 1 < truth.ndim else outputs
    if truth.shape not in (means.shape, means.shape[1:]):
        raise UserError(
            f"float targets of the shape {tuple(targets.shape)} need one output for each, not {tuple(outputs.shape)}. "
            "If they are classes, give them as whole numbers"
        )
    return 0.5 * (means - truth).square().mean() * truth[0].numel()
