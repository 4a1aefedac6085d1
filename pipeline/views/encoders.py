"""A pack of encoders for two views, and their InfoNCE training."""

import math
from collections.abc import Callable, Sequence

from torch import Tensor, nn

from pipeline.mi.infonce import infonce
from pipeline.pack.adam import Adam
from pipeline.pack.layers import MLP, ConvNet
from pipeline.pack.loop import Loop, member_rows
from pipeline.pack.random import Seeds
from pipeline.views.settings import Design

CONV_CHANNELS = (16, 32)
CURVE_POINTS = 10


class Encoders(nn.Module):
    """One encoder for each of `shapes`. If there is only one, both views share it."""

    def __init__(self, seeds: Seeds, name: str, shapes: Sequence[Sequence[int]], design: Design) -> None:
        super().__init__()
        self.temperature = design.temperature
        self.networks = nn.ModuleList(
            ConvNet(seeds, f"{name}{side}", shape, CONV_CHANNELS, [design.hidden, design.code])
            if design.encoder == "conv" and len(shape) in (2, 3)
            else MLP(seeds, f"{name}{side}", [math.prod(shape), design.hidden, design.code])
            for side, shape in enumerate(shapes)
        )

    def forward(self, *views: Tensor) -> list[Tensor]:
        """Codes of (members, batch, code), scaled so that a dot product is cosine / temperature."""
        codes = [self.networks[side % len(self.networks)](view) for side, view in enumerate(views)]
        return [code * (code.square().sum(-1, keepdim=True) * self.temperature + 1e-12).rsqrt() for code in codes]

    def bound(self, first: Tensor, second: Tensor) -> Tensor:
        """(members,) I_NCE of one batch, in nats, with products in the dtype of the views."""
        one, two = (code.to(first.dtype) for code in self(first, second))
        return infonce((one @ two.mT).float())


def train(encoders: Encoders, pairs: Callable[[int], Sequence[Tensor]], design: Design, loop: Loop) -> None:
    """`pairs(step)` gives the two views, each of (members, batch, ...)."""
    optimiser = Adam(encoders.parameters())
    for step in loop.steps("encoders", design.steps, encoders, optimiser):
        bound = encoders.bound(*pairs(step))
        (-bound.sum()).backward()
        optimiser.step(design.learning_rate)
        if (step + 1) % math.ceil(design.steps / CURVE_POINTS) == 0:
            loop.record(step + 1, member_rows({"train/mi_bits": bound.detach() / math.log(2)}))
