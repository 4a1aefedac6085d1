"""β as the multiplier of the constraint rate ≤ R, set at every step from how far the rate is from R."""

import math
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

# log β is a level plus a push, which is STIFFNESS · √bits · log(rate / R): a high rate heeds β less than a low one.
STIFFNESS = 3.0
PUSHES = -2.0, 0.7  # a harder push upward would close the bottleneck before it has learned what to let through
CATCHING_UP = 0.007  # the share of each push that the level keeps
LEAST_BETA, GREATEST_BETA = 1e-8, 10.0
SMOOTHING = 0.99  # of the training rate, with which held-out rates are compared
TRUST, GREATEST_GAP = 0.5, 3.0  # in each new comparison; and the most that one may say


class Steering(nn.Module):
    """For one network, or with a target for each member of a pack. Rates are means over a batch, in nats."""

    target: Tensor
    stiffness: Tensor
    level: Tensor
    beta: Tensor
    recent: Tensor  # the training rate
    gap: Tensor  # log(held-out rate / training rate)

    def __init__(self, bits: Tensor) -> None:
        super().__init__()
        self.register_buffer("target", bits * math.log(2), persistent=False)
        self.register_buffer("stiffness", STIFFNESS * bits.clamp_min(1).sqrt(), persistent=False)
        self.register_buffer("level", -2 * bits.clamp_min(1).log())  # near where it ends on the digits
        self.register_buffer("beta", self.level.exp())
        self.register_buffer("recent", self.target.clone())
        self.register_buffer("gap", torch.zeros_like(bits))

    @torch.no_grad()
    def forward(self, rate: Tensor) -> None:
        """Sets `beta` for a training step with this rate."""
        rate = _usable(rate, self.target)
        push = (((rate / self.target).log() + self.gap) * self.stiffness).clamp_(*PUSHES)
        limits = math.log(LEAST_BETA), math.log(GREATEST_BETA)
        self.level.add_(push, alpha=CATCHING_UP).clamp_(*limits)
        self.recent.lerp_(rate.minimum(2 * self.target), 1 - SMOOTHING)
        self.beta.copy_((self.level + push).exp())

    @torch.no_grad()
    def hold_out(self, rate: Tensor) -> None:
        """Takes the rate of examples that are not trained on, which is the one to meet the target."""
        self.gap.lerp_(
            (_usable(rate, self.recent * self.gap.exp()) / self.recent).log().clamp(-GREATEST_GAP, GREATEST_GAP), TRUST
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """It follows its model to a device, but not to 16 bits, in which its small steps would be lost."""
        return super()._apply(lambda tensor: tensor.to(fn(tensor).device), recurse)


def _usable(rate: Tensor, otherwise: Tensor) -> Tensor:
    """One overflow must not last."""
    return rate.float().where(rate.isfinite(), otherwise).clamp_min(1e-6)
