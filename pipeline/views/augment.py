"""Views that are two random draws of one kind. Each function maps (batch, setting, generator) to one view."""

import math

import torch
from torch import Generator, Tensor
from torch.nn import functional

PATCH_SHARE = 0.7  # of an image's side
WINDOW_SHARE = 0.25  # of a series' length


def signed(x: Tensor, generator: Generator, *shape: int) -> Tensor:
    """U(-1, 1) of (batch, *shape)."""
    return torch.rand(len(x), *shape, generator=generator, device=x.device).mul_(2).sub_(1)


def window(x: Tensor, centre: Tensor, extent: Tensor, size: tuple[int, int]) -> Tensor:
    """Resamples a rectangle of each image to `size`, with zeros outside the image.

    `centre` and `extent` are (batch, 2), across then down, where the image reaches from -1 to 1.
    """
    across, down = ((torch.arange(n, device=x.device) * 2 + 1) / n - 1 for n in size[::-1])
    points = torch.stack(torch.meshgrid(across, down, indexing="xy"))
    grid = torch.addcmul(centre[..., None, None], extent[..., None, None], points)
    return functional.grid_sample(x, grid.permute(0, 2, 3, 1), align_corners=False)


def crop(x: Tensor, strength: float, generator: Generator) -> Tensor:
    """At strength 1, moves by up to half the image and stretches each axis by up to 2."""
    shift, stretch = signed(x, generator, 2, 2).mul_(strength).unbind(1)
    return window(x, shift, 2**stretch, (x.shape[2], x.shape[3]))


def jitter(x: Tensor, strength: float, generator: Generator) -> Tensor:
    """Changes each channel's contrast and brightness. Past strength 1 a channel may invert."""
    gain, offset = signed(x, generator, 2, x.shape[1], 1, 1).mul_(strength).unbind(1)
    return torch.addcmul((offset - gain) / 2, x, 1 + gain).clamp_(0, 1)


def noise(x: Tensor, strength: float, generator: Generator) -> Tensor:
    """Adds normal noise of this standard deviation."""
    return torch.randn(x.shape, generator=generator, device=x.device).mul_(strength).add_(x)


def augment(x: Tensor, strength: float, generator: Generator) -> Tensor:
    """Crop, jitter and noise together."""
    return noise(jitter(crop(x, strength, generator), strength / 2, generator), strength / 2, generator)


def mask(x: Tensor, share: float, generator: Generator) -> Tensor:
    """Replaces this share of a table's cells by those of other rows (Bahri et al. 2022)."""
    draw = torch.rand(x.shape, generator=generator, device=x.device)
    donors = (draw * (len(x) / max(share, 1e-9))).clamp_(max=len(x) - 1).long()  # uniform where draw < share
    return torch.where(draw < share, x.gather(0, donors), x)


def apart(x: Tensor, distance: float, generator: Generator | None) -> tuple[Tensor, Tensor]:
    """Two patches of an image, or windows of a series, whose centres lie this share of its size apart.

    The pair lies near the middle, at a random angle. Without a generator it lies exactly there.
    """
    series = x.ndim == 3
    images = x.unsqueeze(2) if series else x
    share = WINDOW_SHARE if series else PATCH_SHARE
    size = (1 if series else round(share * x.shape[-2]), max(1, round(share * x.shape[-1])))
    extent = x.new_tensor([[size[1] / images.shape[3], size[0] / images.shape[2]]])
    draw = x.new_zeros(len(x), 3) if generator is None else signed(x, generator, 3)
    direction = torch.stack([(math.pi * draw[:, 0]).cos(), (math.pi * draw[:, 0]).sin()], 1)
    middle = 0.1 * draw[:, 1:]
    if series:
        direction, middle = direction.sign() * x.new_tensor([1, 0]), middle * x.new_tensor([1, 0])
    first, second = (window(images, middle + side * distance * direction, extent, size) for side in (-1, 1))
    return (first.squeeze(2), second.squeeze(2)) if series else (first, second)
