"""Scenes of a digit at a position on a background. Two views share some factors and redraw the rest."""

import torch
from torch import Generator, Tensor

GRID = 3  # positions along each axis


def factors(x: Tensor, backgrounds: Tensor, generator: Generator) -> dict[str, Tensor]:
    counts = {"position": GRID**2, "background": len(backgrounds)}
    return {name: torch.randint(n, (len(x),), generator=generator, device=x.device) for name, n in counts.items()}


def render(digits: Tensor, drawn: dict[str, Tensor], backgrounds: Tensor, generator: Generator) -> Tensor:
    """`backgrounds` is (kinds, variants, side, side). Each scene takes a random variant of its kind."""
    kinds, variants, side, _ = backgrounds.shape
    size = digits.shape[-1]
    variant = torch.randint(variants, (len(digits),), generator=generator, device=digits.device)
    canvas = backgrounds.view(kinds * variants, -1).index_select(0, drawn["background"] * variants + variant)
    steps = torch.arange(size, device=digits.device)
    corner = (drawn["position"] // GRID * side + drawn["position"] % GRID) * ((side - size) // (GRID - 1))
    pixels = corner.unsqueeze(1) + (steps.unsqueeze(1) * side + steps).flatten()
    return canvas.scatter_add_(1, pixels, digits.flatten(1)).clamp_(max=1).view(-1, 1, side, side)


def pair(x: Tensor, shared: tuple[str, ...], generator: Generator, backgrounds: Tensor) -> tuple[Tensor, Tensor]:
    """A shared digit is the same image, so no label is used."""
    first, second = factors(x, backgrounds, generator), factors(x, backgrounds, generator)
    second |= {name: first[name] for name in shared if name in first}
    # Drawn with replacement, so that the two digits are independent.
    others = torch.randint(len(x), (len(x),), generator=generator, device=x.device)
    digits = x if "digit" in shared else x.index_select(0, others)
    return render(x, first, backgrounds, generator), render(digits, second, backgrounds, generator)
