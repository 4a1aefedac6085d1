"""A pack of encoders for two views, each with a projection head for InfoNCE."""

import math
from collections.abc import Sequence

from torch import Tensor, nn

from pipeline.mi.infonce import infonce
from pipeline.pack.layers import MLP, Linear
from pipeline.pack.random import Seeds
from pipeline.views.settings import Training

LAYERS = {"mlp": 2, "conv": 1, "own": 0}  # of the MLP, by the kind of encoder
Module = tuple[nn.Module, int]  # from (members, batch, ...) to (members, batch, features), with that number


class Encoders(nn.Module):
    """One encoder for each of `shapes`. If there is only one, both views share it.

    The loss sees the heads' codes, and a probe the features before them: a head drops whatever its views do not share.
    An encoder is an MLP of `layers`, which follows the side's module if there are `modules`.
    """

    def __init__(
        self,
        seeds: Seeds,
        name: str,
        shapes: Sequence[Sequence[int]],
        training: Training,
        layers: int = 2,
        modules: Sequence[Module] = (),
    ) -> None:
        super().__init__()
        self.temperature = training.temperature
        self.firsts = nn.ModuleList(module for module, _ in modules)
        inputs = [features for _, features in modules] or [math.prod(shape) for shape in shapes]
        self.bodies = nn.ModuleList(
            MLP(seeds, f"{name}{side}", [size, *[training.hidden] * layers])
            for side, size in enumerate(inputs)
            if layers
        )
        self.sizes = [training.hidden if layers else size for size in inputs]
        self.heads = nn.ModuleList(
            Linear(seeds, f"{name}{side} head", size, training.code) for side, size in enumerate(self.sizes)
        )

    def forward(self, *views: Tensor) -> list[Tensor]:
        """Features of (members, batch, size), in the dtype of the views."""
        features = []
        for number, x in enumerate(views):
            side = number % len(self.heads)
            if self.firsts:
                x = self.firsts[side](x)
            features.append(self.bodies[side](x).to(x.dtype).relu() if self.bodies else x)
        return features

    def codes(self, features: Sequence[Tensor]) -> list[Tensor]:
        """Scaled so that a dot product is cosine / temperature."""
        codes = [self.heads[side % len(self.heads)](part).float() for side, part in enumerate(features)]
        return [code * (code.square().sum(-1, keepdim=True) * self.temperature + 1e-12).rsqrt() for code in codes]

    def bound(self, features: Sequence[Tensor]) -> Tensor:
        """(members,) I_NCE of one batch, in nats, with products in the dtype of the features."""
        one, two = (code.to(features[0].dtype) for code in self.codes(features))
        return infonce((one @ two.mT).float())
