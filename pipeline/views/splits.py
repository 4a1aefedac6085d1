"""Views that are fixed parts of an example: colour channels, frequency bands, or columns."""

import math

import torch
from torch import Tensor

LINEAR_SPACES: dict[str, list] = {
    "rgb": [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
    "ydbdr": [[0.299, 0.587, 0.114], [-0.450, -0.883, 1.333], [-1.333, 1.116, 0.217]],
    "yiq": [[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]],
    "opponent": [[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [0.5, 0.5, -1]],
}
RGB_TO_XYZ = [[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]]


def mix(matrix: list | Tensor, x: Tensor) -> Tensor:
    return torch.einsum("oc,nc...->no...", torch.as_tensor(matrix, dtype=x.dtype, device=x.device), x)


def to_space(x: Tensor, space: str) -> Tensor:
    """(n, channels, ...) in another colour space. `raw` and `whitened` start from the channels as they are."""
    if space in LINEAR_SPACES:
        return mix(LINEAR_SPACES[space], x)
    if space in ("xyz", "lab"):
        light = torch.where(x > 0.04045, ((x + 0.055) / 1.055) ** 2.4, x / 12.92)
        xyz = mix([[value / sum(row) for value in row] for row in RGB_TO_XYZ], light)  # white is (1, 1, 1)
        if space == "xyz":
            return xyz
        fx, fy, fz = torch.where(xyz > (6 / 29) ** 3, xyz ** (1 / 3), xyz / (3 * (6 / 29) ** 2) + 4 / 29).unbind(1)
        return torch.stack([116 * fy - 16, 500 * (fx - fy), 200 * (fy - fz)], 1)
    if space == "hsv":  # value first, and hue as an angle of the opponent axes
        high, low = x.amax(1), x.amin(1)
        _, red_green, yellow_blue = mix(LINEAR_SPACES["opponent"], x).unbind(1)
        hue = torch.atan2(yellow_blue, red_green * math.sqrt(3) / 2)
        return torch.stack([high, (high - low) / high.clamp_min(1e-6), hue], 1)
    return x


def bands(x: Tensor, sigma: float) -> Tensor:
    """Images blurred by `sigma` pixels, and what the blur removed, as twice the channels."""

    def blur(size: int) -> Tensor:
        pixels = torch.arange(size, device=x.device)
        return (-0.5 * ((pixels[:, None] - pixels) / sigma) ** 2).softmax(1)

    low = blur(x.shape[2]) @ x @ blur(x.shape[3]).T
    return torch.cat([low, x - low], 1)


def columns(x: Tensor, share: float) -> Tensor:
    """(n, 2, features): each view keeps this share of a table's inputs. They overlap past a half."""
    rank = torch.randperm(x.shape[1], generator=torch.Generator().manual_seed(0)).to(x.device)
    kept = max(1, round(share * x.shape[1]))
    return torch.stack([x.where(rank < kept, 0), x.where(rank >= x.shape[1] - kept, 0)], 1)


def whitener(pixels: Tensor, decorrelate: bool = True) -> tuple[Tensor, Tensor]:
    """(mean, matrix) of (..., channels, pixels): matrix @ (pixels - mean) has unit variance.

    The matrix is triangular: channel 1 is only scaled, and the rest lose what it predicts linearly.
    """
    mean = pixels.mean(-1, keepdim=True)
    centred = pixels - mean
    covariance = centred @ centred.mT / pixels.shape[-1]
    variances = covariance.diagonal(dim1=-2, dim2=-1)
    covariance = (covariance if decorrelate else variances.diag_embed()) + (1e-4 * variances + 1e-12).diag_embed()
    factor = torch.linalg.cholesky_ex(covariance).L  # does not raise for one member's NaN
    identity = torch.eye(pixels.shape[-2], device=pixels.device)
    return mean, torch.linalg.solve_triangular(factor, identity, upper=False)
