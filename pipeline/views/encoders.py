"""A pack of encoders for two views, each with a projection head for InfoNCE."""

import math
from collections.abc import Sequence

from torch import Tensor, nn

from pipeline.mi.infonce import infonce
from pipeline.pack.layers import MLP, ConvNet, Linear
from pipeline.pack.random import Seeds
from pipeline.views.settings import Training

CONV_CHANNELS = (16, 32)


class Encoders(nn.Module):
    """One encoder for each of `shapes`. If there is only one, both views share it.

    The loss sees the heads' codes, and a probe the features before them: a head drops whatever its views do not share.
    """

    def __init__(
        self, seeds: Seeds, name: str, shapes: Sequence[Sequence[int]], training: Training, layers: int = 2
    ) -> None:
        super().__init__()
        self.temperature = training.temperature
        self.bodies = nn.ModuleList(
            ConvNet(seeds, f"{name}{side}", shape, CONV_CHANNELS, [training.hidden])
            if training.encoder == "conv" and len(shape) in (2, 3)
            else MLP(seeds, f"{name}{side}", [math.prod(shape), *[training.hidden] * layers])
            for side, shape in enumerate(shapes)
        )
        self.heads = nn.ModuleList(
            Linear(seeds, f"{name}{side} head", training.hidden, training.code) for side in range(len(shapes))
        )

    def forward(self, *views: Tensor) -> list[Tensor]:
        """Features of (members, batch, hidden), in the dtype of the views."""
        return [self.bodies[side % len(self.bodies)](view).to(view.dtype).relu() for side, view in enumerate(views)]

    def codes(self, features: Sequence[Tensor]) -> list[Tensor]:
        """Scaled so that a dot product is cosine / temperature."""
        codes = [self.heads[side % len(self.heads)](part).float() for side, part in enumerate(features)]
        return [code * (code.square().sum(-1, keepdim=True) * self.temperature + 1e-12).rsqrt() for code in codes]

    def bound(self, features: Sequence[Tensor]) -> Tensor:
        """(members,) I_NCE of one batch, in nats, with products in the dtype of the features."""
        one, two = (code.to(features[0].dtype) for code in self.codes(features))
        return infonce((one @ two.mT).float())
