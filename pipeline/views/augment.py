"""Views that are two random draws of one kind. Each function maps (batch, setting, generator) to one view."""

import math
from functools import lru_cache

import torch
from torch import Generator, Tensor
from torch.nn import functional

PATCH_SHARE = 0.7  # of an image's side
WINDOW_SHARE = 0.25  # of a series' length
# `augment` at strength 1. It also turns by a radian, shears by 1, and doubles or halves each channel.
STRETCH_OCTAVES, SHIFT, NOISE = 0.6, 0.4, 0.3  # the shift in half sides; the noise as a standard deviation


def signed(x: Tensor, generator: Generator, *shape: int) -> Tensor:
    """U(-1, 1) of (batch, *shape)."""
    return torch.rand(len(x), *shape, generator=generator, device=x.device).mul_(2).sub_(1)


@lru_cache(maxsize=16)
def _pixel_centres(size: tuple[int, int], device: torch.device) -> Tensor:
    """(2, height, width): across, then down."""
    across, down = ((torch.arange(n, device=device) * 2 + 1) / n - 1 for n in size[::-1])
    return torch.stack(torch.meshgrid(across, down, indexing="xy"))


def window(x: Tensor, centre: Tensor, extent: Tensor, size: tuple[int, int]) -> Tensor:
    """Resamples a rectangle of each image to `size`, with zeros outside the image.

    `centre` and `extent` are (batch, 2), across then down, where the image reaches from -1 to 1.
    """
    grid = torch.addcmul(centre[..., None, None], extent[..., None, None], _pixel_centres(size, x.device))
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
    """Rotation, shear, stretch, shift, gain and noise together, each by up to `strength` times its reach."""
    channels, height, width = x.shape[1:]
    draws = signed(x, generator, 6 + channels).mul_(strength)
    angle, shear, stretch, shift, gain = draws.split([1, 1, 2, 2, channels], 1)
    cos, sin, aspect = angle.cos(), angle.sin(), height / width
    turned = torch.cat([cos, (shear - sin) * aspect, sin / aspect, cos], 1).view(-1, 2, 2)
    matrix = torch.cat([turned * (STRETCH_OCTAVES * stretch).exp2().unsqueeze(1), SHIFT * shift.unsqueeze(2)], 2)
    points = functional.pad(_pixel_centres((height, width), x.device).flatten(1), (0, 0, 0, 1), value=1)
    grid = (matrix @ points).mT.unflatten(1, (height, width))
    moved = functional.grid_sample(x, grid, padding_mode="border", align_corners=False)
    return noise(moved.mul_(gain.exp2()[..., None, None]).clamp_(max=1), NOISE * strength, generator)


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
