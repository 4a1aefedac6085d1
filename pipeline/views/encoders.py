"""A pack of encoders for two views, each with a projection head for InfoNCE."""

import math
from collections.abc import Sequence

import torch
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
        sides = [number % len(self.heads) for number in range(len(views))]
        return [self._through_body(side, self._through_module(side, x)) for side, x in zip(sides, views)]

    def codes(self, features: Sequence[Tensor]) -> list[Tensor]:
        return [self._scaled(self.heads[side % len(self.heads)](part)) for side, part in enumerate(features)]

    def contrast(self, first: Tensor, second: Tensor) -> tuple[Sequence[Tensor], Tensor]:
        """The features of a batch's two views, and (members,) their I_NCE in nats. Products run in the views' dtype."""
        if len(self.heads) == 2:
            features: Sequence[Tensor] = self(first, second)
            codes = torch.cat([head(part) for head, part in zip(self.heads, features)], 1)
        else:  # shared layers take both views at once. A module does not, as it may normalise over its batch
            both = self._through_body(0, torch.cat([self._through_module(0, x) for x in (first, second)], 1))
            features, codes = both.chunk(2, 1), self.heads[0](both)
        one, two = self._scaled(codes).to(first.dtype).chunk(2, 1)
        return features, infonce((one @ two.mT).float())

    def _scaled(self, codes: Tensor) -> Tensor:
        """So that a dot product is cosine / temperature."""
        codes = codes.float()
        return codes * (codes.square().sum(-1, keepdim=True) * self.temperature + 1e-12).rsqrt()

    def _through_module(self, side: int, x: Tensor) -> Tensor:
        return self.firsts[side](x) if self.firsts else x

    def _through_body(self, side: int, x: Tensor) -> Tensor:
        return self.bodies[side].in_same_dtype(x).relu_() if self.bodies else x  # type: ignore[operator]
