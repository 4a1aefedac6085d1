"""A pack of encoder-decoder networks. VIB, its baselines and the β-VAE are all this one model."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from pipeline.data.dataset import Dataset
from pipeline.pack.layers import MLP
from pipeline.pack.random import Seeds
from pipeline.vib.bottleneck import Posterior, head_size
from pipeline.vib.settings import Design, Member

STOCHASTIC = ("vib", "vib_2d", "vae")


class Model(nn.Module):
    noisy: Tensor

    def __init__(self, data: Dataset, design: Design, members: Sequence[Member], seeds: Seeds) -> None:
        super().__init__()
        self.size, self.image = design.bottleneck, data.kind == "image"
        head = head_size(self.size, full_covariance=design.task == "embed")
        self.encoder = MLP(seeds, "encoder", [data.features, *design.hidden, head])
        for weight in self.encoder.parameters():
            weight.data *= design.initial_scale
        outputs = [*design.hidden[::-1], data.features] if design.task == "reconstruct" else [len(data.classes)]
        self.decoder = MLP(seeds, "decoder", [self.size, *outputs])
        # A baseline is the same network with its noise switched off.
        noisy = [float(member.method in STOCHASTIC) for member in members]
        self.register_buffer("noisy", torch.tensor(noisy, device=seeds.device).view(-1, 1, 1))
        self.any_noisy, self.all_noisy = any(noisy), all(noisy)

    def encode(self, x: Tensor, dropout: Callable[[Tensor, int], Tensor] | None = None) -> Posterior:
        """x is (members, batch, features), in the dtype that the products should run in."""
        return Posterior.from_head(self.encoder(centred(x, self.image), dropout), self.size)

    def decode(self, posterior: Posterior, noise: Tensor | None, dtype: torch.dtype = torch.float32) -> Tensor:
        """(members, samples, batch, outputs) from noise of (members, samples, batch, size), or from the mean."""
        if noise is None or not self.any_noisy:
            z = posterior.mean.unsqueeze(1)
        else:
            noise = noise.transpose(0, 1)
            z = posterior.sample(noise if self.all_noisy else noise * self.noisy).transpose(0, 1)
        return self.decoder(z.flatten(1, 2).to(dtype)).unflatten(1, z.shape[1:3])


def centred(x: Tensor, image: bool) -> Tensor:
    """Pixels go from [0, 1] to [-1, 1]; other data is standardised already."""
    return (x * 2).sub_(1) if image else x
