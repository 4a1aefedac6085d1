"""Scenes of a digit at a position on a background. Two views share some factors and redraw the rest."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pipeline.pack.random import below, take

GRID = 3  # positions along each axis
DRAWN = ("position", "background", "variant")  # for each scene. A variant of a background is never shared


class Scenes:
    """For a pack, with the factors that each member shares. `backgrounds` is (kinds, variants, side, side)."""

    UNIFORMS = 2 * len(DRAWN) + 1

    def __init__(self, backgrounds: Tensor, digit_side: int, shared: Sequence[Sequence[str]]) -> None:
        kinds, self.variants, self.side, _ = backgrounds.shape
        self.canvases, on = backgrounds.view(kinds * self.variants, -1), backgrounds.device
        self.counts = torch.tensor([GRID**2, kinds, self.variants], device=on)
        self.is_shared = torch.tensor([[[name in own for name in DRAWN]] for own in shared], device=on)
        self.shares_digit = torch.tensor([["digit" in own] for own in shared], device=on)

        def square(steps: Tensor) -> Tensor:
            return (steps.unsqueeze(1) * self.side + steps).flatten()

        corners = square(torch.arange(GRID, device=on) * ((self.side - digit_side) // (GRID - 1)))
        self.pixels = corners.unsqueeze(1) + square(torch.arange(digit_side, device=on))  # of each position

    def factors(self, uniform: Tensor) -> dict[str, Tensor]:
        return dict(zip(DRAWN, below(uniform[..., : len(DRAWN)], self.counts).unbind(2)))

    def tasks(self, uniform: Tensor) -> dict[str, Tensor]:
        return {name: values for name, values in self.factors(uniform).items() if name != "variant"}

    def render(self, digits: Tensor, uniform: Tensor) -> Tensor:
        drawn = self.factors(uniform)
        canvas = take(self.canvases, drawn["background"] * self.variants + drawn["variant"])
        canvas.scatter_add_(2, take(self.pixels, drawn["position"]), digits.flatten(2))
        return canvas.clamp_(max=1).unflatten(2, (1, self.side, self.side))

    def pair(self, x: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor]:
        """A shared digit is the same image, so no label is used."""
        first, second, of_digit = uniform.split(len(DRAWN), 2)
        members, batch = x.shape[:2]
        own = torch.arange(members * batch, device=x.device).view(members, batch)
        others = own[:, :1] + below(of_digit[..., 0], batch)  # with replacement, so that the two are independent
        digits = take(x.flatten(0, 1), own.where(self.shares_digit, others))
        return self.render(x, first), self.render(digits, first.where(self.is_shared, second))
