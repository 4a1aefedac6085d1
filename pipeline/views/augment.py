"""Random views of (members, batch, ...), at a strength for each member, which has the shape (members, 1, 1)."""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from pipeline.views.chance import Chance

PATCH_SHARE = 0.7  # of an image's side
WINDOW_SHARE = 0.25  # of a series' length
# `augment` at strength 1. It also turns by a radian, shears by 1, and doubles or halves each channel.
STRETCH_OCTAVES, SHIFT, NOISE = 0.6, 0.4, 0.3  # the shift in half sides; the noise as a standard deviation


def _signed(uniform: Tensor, reach: Tensor | float) -> Tensor:
    """U(-reach, reach)"""
    return (uniform * 2 - 1) * reach


@cache
def _pixel_centres(size: tuple[int, int], device: torch.device, shares: tuple[float, float] = (1, 1)) -> Tensor:
    """(3, pixels): across, down and 1. They span these shares of an image, which reaches from -1 to 1."""
    down, across = (share * ((torch.arange(n, device=device) * 2 + 1) / n - 1) for n, share in zip(size, shares))
    return functional.pad(torch.stack(torch.meshgrid(across, down, indexing="xy")).flatten(1), (0, 0, 0, 1), value=1)


def _resampled(x: Tensor, points: Tensor, size: tuple[int, int], padding: str = "zeros") -> Tensor:
    """Images of `size`, from those of x at `points` of (members, batch, 2, pixels)."""
    grid = points.flatten(0, 1).mT.unflatten(1, size)
    moved = functional.grid_sample(x.flatten(0, 1), grid, padding_mode=padding, align_corners=False)
    return moved.unflatten(0, x.shape[:2])


def crop(x: Tensor, strength: Tensor, chance: Chance) -> Tensor:
    """At strength 1, moves by up to half the image and stretches each axis by up to 2."""
    shift, stretch = _signed(chance.uniform, strength).unsqueeze(3).chunk(2, 2)
    size = x.shape[3], x.shape[4]
    return _resampled(x, torch.addcmul(shift, stretch.exp2(), _pixel_centres(size, x.device)[:2]), size)


def jitter(x: Tensor, strength: Tensor, chance: Chance) -> Tensor:
    """Changes each channel's contrast and brightness. Past strength 1 a channel may invert."""
    gain, offset = _signed(chance.uniform, strength)[..., None, None].chunk(2, 2)
    return (x * (1 + gain)).add_((offset - gain) / 2).clamp_(0, 1)


def noise(x: Tensor, strength: Tensor, chance: Chance) -> Tensor:
    """Adds normal noise of this standard deviation."""
    return torch.addcmul(x.flatten(2), chance.normal, strength).view(x.shape)


def augment(x: Tensor, strength: Tensor, chance: Chance) -> Tensor:
    """Rotation, shear, stretch, shift, gain and noise together, each by up to `strength` times its reach."""
    channels, height, width = x.shape[2:]
    angle, shear, stretch, shift, gain = _signed(chance.uniform, strength).split([1, 1, 2, 2, channels], 2)
    cos, sin, aspect = angle.cos(), angle.sin(), height / width
    turned = torch.cat([cos, (shear - sin) * aspect, sin / aspect, cos], 2).unflatten(2, (2, 2))
    matrix = torch.cat([turned * (STRETCH_OCTAVES * stretch).exp2().unsqueeze(2), SHIFT * shift.unsqueeze(3)], 3)
    moved = _resampled(x, matrix @ _pixel_centres((height, width), x.device), (height, width), "border")
    return noise(moved.mul_(gain.exp2()[..., None, None]).clamp_(max=1), NOISE * strength, chance)


def mask(x: Tensor, share: Tensor, chance: Chance) -> Tensor:
    """Replaces this share of a table's cells by those of other rows (Bahri et al. 2022)."""
    rows, draw = x.shape[1], chance.uniform
    donors = (draw * (rows / share.clamp_min(1e-9))).clamp_(max=rows - 1).long()  # uniform where draw < share
    return torch.where(draw < share, x.gather(1, donors), x)


def apart(x: Tensor, distance: Tensor, chance: Chance) -> tuple[Tensor, Tensor]:
    """Two patches of an image, or windows of a series, whose centres lie this share of its size apart.

    The pair lies near the middle, at a random angle.
    """
    angle, middle = _signed(chance.uniform[..., :1], math.pi), _signed(chance.uniform[..., 1:], 0.1)
    if x.ndim == 4:  # a series has only its time to move along
        middle, direction = (functional.pad(part, (0, 1)) for part in (middle[..., :1], angle.cos().sign()))
    else:
        direction = torch.cat([angle.cos(), angle.sin()], 2)
    return patch(x, middle - distance * direction), patch(x, middle + distance * direction)


def patch(x: Tensor, centre: Tensor) -> Tensor:
    """Of each image or series, around a `centre` of (members, batch, 2), across then down. Zeros lie outside."""
    is_series = x.ndim == 4
    images, share = (x.unsqueeze(3), WINDOW_SHARE) if is_series else (x, PATCH_SHARE)
    height, width = images.shape[3:]
    size = max(1, round(share * height)), max(1, round(share * width))
    points = centre.unsqueeze(3) + _pixel_centres(size, x.device, (size[0] / height, size[1] / width))[:2]
    patches = _resampled(images, points, size)
    return patches.squeeze(3) if is_series else patches
