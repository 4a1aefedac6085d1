"""A density of white data, as a flow that turns it into a standard normal, and the test of whether that fits."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from pipeline.mi.bound import is_gain

LAYERS, TURNS = 6, 30  # the latter of FastICA
MOST_AXES = 64  # past which the flow stays empty, and the density normal
NEIGHBOUR = 4
CHECKED_ROWS = 2000


@dataclass(frozen=True)
class Layer:
    """A rotation, and then a rising broken line on each axis that takes its quantiles to the normal's."""

    rotation: Tensor
    knots: Tensor  # (axes, knots)
    targets: Tensor

    def __call__(self, v: Tensor) -> tuple[Tensor, Tensor]:
        """The image, and the log of each axis' slope."""
        v = (v @ self.rotation).T.contiguous()
        piece = (torch.searchsorted(self.knots, v) - 1).clamp(0, self.knots.shape[1] - 2)
        slopes = (self.targets.diff() / self.knots.diff().clamp_min(1e-12)).gather(1, piece)
        return (self.targets.gather(1, piece) + slopes * (v - self.knots.gather(1, piece))).T, slopes.log().T


@dataclass(frozen=True)
class Flow:
    layers: list[Layer]

    def __call__(self, v: Tensor) -> tuple[Tensor, Tensor]:
        """The image, and each row's log density beyond the standard normal's."""
        gain = 0.5 * v.square().sum(1)
        for layer in self.layers:
            v, slopes = layer(v)
            gain = gain + slopes.sum(1)
        return v, gain - 0.5 * v.square().sum(1)


def fit_flow(train: Tensor, val: Tensor) -> Flow:
    """Gaussianisation (Chen and Gopinath 2000). An axis bends only where validation gains by it."""
    layers: list[Layer] = []
    reach = -float(torch.special.ndtri(torch.tensor(5 / (len(train) + 10))))
    targets = torch.linspace(-reach, reach, round(len(train) ** (1 / 3)) + 3).to(train)
    while len(layers) < LAYERS and train.shape[1] <= MOST_AXES:
        rotation = _independent_axes(train[: 4 * CHECKED_ROWS])
        knots = (train @ rotation).quantile(torch.special.ndtr(targets), 0).T.contiguous()
        image, slopes = Layer(rotation, knots, targets.expand_as(knots))(val)
        gains = slopes + 0.5 * ((val @ rotation).square() - image.square())
        bends = is_gain(gains)
        if not bends.any():
            break
        layers.append(Layer(rotation, knots, targets.where(bends.unsqueeze(1), knots)))
        train, val = layers[-1](train)[0], layers[-1](val)[0]
    return Flow(layers)


def _independent_axes(v: Tensor) -> Tensor:
    axes = torch.eye(v.shape[1]).to(v)
    for _ in range(TURNS):
        bent = (v @ axes).tanh()
        left, _, right = torch.linalg.svd(v.T @ bent / len(v) - axes * (1 - bent.square()).mean(0))
        axes = left @ right
    return axes


def distance_from_normal(z: Tensor, random: torch.Generator) -> tuple[float, float]:
    """The KL divergence in nats with its standard error, by nearest neighbours (Wang, Kulkarni and Verdú 2009).

    It sees clusters and curved sheets that no rotation shows.
    """
    z = z[:CHECKED_ROWS]
    normal = torch.randn(len(z) - 1, z.shape[1], generator=random).to(z)
    own = torch.cdist(z, z).topk(NEIGHBOUR + 1, largest=False).values[:, -1]
    other = torch.cdist(z, normal).topk(NEIGHBOUR, largest=False).values[:, -1]
    terms = z.shape[1] * (other / own.clamp_min(1e-12)).log()
    return float(terms.mean()), 2 * float(terms.std()) / math.sqrt(len(z))  # neighbours share their errors
