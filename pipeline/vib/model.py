"""A pack of encoder-decoder networks. VIB, its baselines and the β-VAE are all this one model."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.data.dataset import Dataset
from pipeline.data.pixels import coarse_shape, floats, in_batches
from pipeline.pack.layers import MLP
from pipeline.pack.modules import Modules, Start
from pipeline.pack.random import Seeds
from pipeline.vib.bottleneck import Posterior, head_size
from pipeline.vib.distributed import EachInput
from pipeline.vib.inputs import inputs_of
from pipeline.vib.prior import Mixture
from pipeline.vib.settings import Design, Member

STOCHASTIC = ("vib", "vib_rate", "vib_2d", "vae")


def layer_sizes(data: Dataset, design: Design, start: Start | None) -> tuple[list[int], list[int]]:
    """Of the packed encoder and decoder. The user's own module takes the place of the hidden layers."""
    if design.encoder == "each":
        return [], [design.bottleneck, *design.hidden, data.outputs]
    head = head_size(design.bottleneck, full_covariance=design.task == "embed")
    encoder = [start.profile.features if start else data.features, *(() if design.encoder == "own" else design.hidden)]
    outputs = [data.outputs]
    if design.task == "reconstruct":
        outputs = [*design.hidden[::-1], math.prod(coarse_shape(data.shape))]
    return [*encoder, head], [design.bottleneck, *outputs]


class Model(nn.Module):
    """`starts` has each member's convolutions or own module, which the examples pass first."""

    noisy: Tensor

    def __init__(
        self, data: Dataset, design: Design, members: Sequence[Member], seeds: Seeds, starts: Sequence[Start] = ()
    ) -> None:
        super().__init__()
        self.size, self.shape, self.image = design.bottleneck, data.shape, data.kind == "image"
        self.centres = self.image and design.encoder != "own"
        self.body = Modules(starts, seeds.device, design.batch, alike=True) if starts else None
        encoder, decoder = layer_sizes(data, design, starts[0] if starts else None)
        is_distributed = design.encoder == "each"
        self.encoder = (
            EachInput(seeds, list(inputs_of(data).values())) if is_distributed else MLP(seeds, "encoder", encoder)
        )
        for weight in self.encoder.parameters():
            weight.data *= design.initial_scale
        self.depth = len(encoder) - 2  # hidden layers
        # By depth, the inputs that dropout thins: the hidden layers', or the first if there is none.
        self.dropped_widths = dict(enumerate(encoder[1:-1], 1)) or dict(enumerate(encoder[:1]))
        self.decoder = MLP(seeds, "decoder", decoder)
        self.prior, self.knows_classes = None, design.prior == "class"
        if design.prior != "standard":
            shares = torch.tensor(np.bincount(data.train.y) / len(data.train.y)) if self.knows_classes else None
            self.prior = Mixture(seeds, self.size, None if shares is None else shares.float().to(seeds.device))
        # A baseline is the same network with its noise switched off.
        noisy = [float(member.method in STOCHASTIC) for member in members]
        self.register_buffer("noisy", torch.tensor(noisy, device=seeds.device).view(-1, 1, 1))
        self.any_noisy, self.all_noisy = any(noisy), all(noisy)
        self.kept_steps = [design.steps] * len(members)  # after which each member had these weights

    def encode(self, x: Tensor) -> Posterior:
        """x is (members, batch, ...), in the dtype that the products should run in."""
        return self.encode_scaled(self.scaled(x))

    def scaled(self, x: Tensor) -> Tensor:
        return centred(x) if self.centres else x

    def encode_scaled(self, x: Tensor, dropout: Callable[[Tensor, int], Tensor] | None = None) -> Posterior:
        x = x.flatten(2) if self.body is None else self.body(x)
        if dropout is not None and 0 in self.dropped_widths:
            x = dropout(x, 0)
        return Posterior.from_head(self.encoder(x, dropout), self.size)

    def decode(self, posterior: Posterior, noise: Tensor | None, dtype: torch.dtype = torch.float32) -> Tensor:
        """(members, samples, batch, outputs) from noise of (members, samples, batch, size), or from the mean."""
        if noise is None or not self.any_noisy:
            z = posterior.mean.unsqueeze(1)
        else:
            noise = (noise if self.all_noisy else noise * self.noisy.unsqueeze(1)).transpose(0, 1)
            # A single sample drops its axis, over which the backward pass would sum.
            z = posterior.sample(noise.squeeze(0)).reshape(noise.shape).transpose(0, 1)
        return self.decoder(z.flatten(1, 2).to(dtype)).unflatten(1, z.shape[1:3])

    @torch.no_grad()
    def widen(self, shift: Tensor) -> None:
        """Its posteriors become those `widened` by a shift of (members, 1, 1)."""
        self.get_parameter(f"encoder.layers.{self.depth}.bias")[..., self.size :] += shift

    def rate(self, posterior: Posterior, noise: Tensor) -> Tensor:
        """(members, batch) terms of an upper bound on I(Z;X), in nats. A learned prior's are at this sample of z."""
        return posterior.rate() if self.prior is None else self.prior.rate(posterior, noise)

    def paid_rate(self, posterior: Posterior, noise: Tensor, y: Tensor) -> Tensor:
        """What β multiplies. Under a prior for each class, that is only what z holds beyond the label."""
        if self.prior is not None and self.knows_classes:
            return self.prior.residual(posterior, y)
        return self.rate(posterior, noise)


def posteriors(model: Model, x: Tensor, batch: int = 1000, dtype: torch.dtype = torch.float32) -> Posterior:
    """Of the same examples for every member."""
    parts = [model.encode(floats(part, dtype).expand(len(model.noisy), *part.shape)) for part in in_batches(x, batch)]
    fields = zip(*((part.mean, part.scale, part.shear) for part in parts))
    return Posterior(*(None if field[0] is None else torch.cat(field, 1) for field in fields))  # type: ignore[arg-type]


def centred(pixels: Tensor) -> Tensor:
    """From [0, 1] to [-1, 1]. Other data is standardised already."""
    return (pixels * 2).sub_(1)
