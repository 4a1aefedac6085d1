"""A prior r(z) that is learned with its encoder: a mixture of diagonal normals. Log densities lack their constant."""

import torch
from torch import Tensor, nn

from pipeline.pack.random import Seeds
from pipeline.vib.bottleneck import Posterior

COMPONENTS = 32
PACE = 5.0  # Adam moves every weight alike, and these have further to go than a layer's


class Mixture(nn.Module):
    logits: Tensor

    def __init__(self, seeds: Seeds, size: int, class_shares: Tensor | None = None) -> None:
        """With `class_shares` it has a component for each class, at that weight."""
        super().__init__()
        count = COMPONENTS if class_shares is None else len(class_shares)
        self.means = nn.Parameter(seeds.weights("prior", 1 / PACE, count, size))
        self.log_scales = nn.Parameter(torch.zeros_like(self.means))
        if class_shares is None:
            self.logits = nn.Parameter(self.means.new_zeros(len(seeds), 1, count))
        else:
            self.register_buffer("logits", class_shares.log().repeat(len(seeds), 1, 1) / PACE)

    def log_density(self, z: Tensor) -> Tensor:
        """(members, n) from (members, n, size)"""
        means, log_scales = PACE * self.means, PACE * self.log_scales
        precision = (-2 * log_scales).exp()
        pull = means * precision
        constants = (PACE * self.logits).log_softmax(2) - (0.5 * means * pull + log_scales).sum(2).unsqueeze(1)
        factors = torch.cat([-0.5 * precision, pull], 2)
        return torch.baddbmm(constants, torch.cat([z.square(), z], 2), factors.mT).logsumexp(2)

    def rate(self, posterior: Posterior, noise: Tensor) -> Tensor:
        """log p(z|x) - log r(z) at one sample of each example. Its mean bounds I(Z;X) from above."""
        own = -(0.5 * noise.square() + posterior.scale.log()).sum(2)
        return own - self.log_density(posterior.sample(noise))

    def residual(self, posterior: Posterior, y: Tensor) -> Tensor:
        """KL(p(z|x) || r(z|y)), whose mean bounds I(Z;X|Y) from above (Fischer 2020). `y` is (members, n)."""
        picked = y.unsqueeze(2).expand_as(posterior.mean)
        means, shrink = PACE * self.means.gather(1, picked), (-PACE * self.log_scales).exp().gather(1, picked)
        return Posterior((posterior.mean - means) * shrink, posterior.scale * shrink).rate()
