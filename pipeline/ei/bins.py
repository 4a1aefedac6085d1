"""Equal bins over a range, and where an activation's bin edges fall on its pre-activation."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor, nn

from pipeline.errors import UserError

Range = tuple[float, float]
Activation = str | nn.Module | None

ACTIVATIONS: dict[str, nn.Module] = {
    "sigmoid": nn.Sigmoid(),
    "tanh": nn.Tanh(),
    "relu": nn.ReLU(),
    "leaky_relu": nn.LeakyReLU(),
    "gelu": nn.GELU(),
    "silu": nn.SiLU(),
    "none": nn.Identity(),
}
PAPER_RANGES: dict[type, Range] = {nn.Sigmoid: (0.0, 1.0), nn.Tanh: (-1.0, 1.0), nn.ReLU: (0.0, 1.0)}
MAX_BINS = 1024


def activation_module(activation: Activation) -> nn.Module:
    if isinstance(activation, nn.Module):
        return activation
    name = (
        str(getattr(activation, "__name__", activation)).lower().replace(" ", "_").replace("-", "_")
    )  # torch.tanh and nn.Tanh serve too
    if name not in ACTIVATIONS:
        raise UserError(f"unknown activation {activation!r}: give a torch module or one of {', '.join(ACTIVATIONS)}")
    return ACTIVATIONS[name]


def activation_name(activation: nn.Module) -> str:
    kind = type(activation)
    return next((name for name, known in ACTIVATIONS.items() if type(known) is kind), kind.__name__)


def is_known(activation: nn.Module) -> bool:
    """Known activations act on each unit alone, and fall at most once before they rise."""
    return any(type(activation) is type(known) for known in ACTIVATIONS.values())


def checked_range(name: str, bounds: Range) -> Range:
    low, high = map(float, bounds)
    if not (math.isfinite(high - low) and low < high):
        raise UserError(f"{name} is empty or not finite: ({low:g}, {high:g})")
    return low, high


@dataclass(frozen=True)
class OutputBins:
    low: float
    high: float
    count: int
    drop: bool = False  # drop outputs past the range, instead of clipping them into the edge bins

    def index(self, y: Tensor) -> Tensor:
        """Clipped bin numbers, as floats. Overwrites y."""
        if self.low:
            y.sub_(self.low)
        return y.mul_(self.count / (self.high - self.low)).clamp_(0, self.count - 1).floor_()

    def kept(self, y: Tensor) -> Tensor:
        return (y >= self.low) & (y <= self.high) if self.drop else torch.ones_like(y, dtype=torch.bool)

    def one_hot(self, y: Tensor) -> Tensor:
        """(..., count), with a row of zeros for a dropped output."""
        bins = torch.arange(self.count, device=y.device)
        return (self.index(y.clone()).unsqueeze(-1) == bins) & self.kept(y).unsqueeze(-1)


@dataclass(frozen=True)
class Thresholds:
    """The pre-activations at which the output changes bin."""

    at: Tensor  # (thresholds,), ascending
    bins: Tensor | None  # (thresholds + 1, bins): each segment's bin. None if each has a bin of its own

    @property
    def is_kept(self) -> Tensor:
        """For each segment, whether it has a bin."""
        return torch.ones(len(self.at) + 1, device=self.at.device).bool() if self.bins is None else self.bins.any(1)

    @property
    def has_split_bins(self) -> bool:
        """Whether some bin comes from two segments, as on both sides of GELU's dip."""
        return self.bins is not None and bool(self.bins.sum(0).max() > 1)


def thresholds(activation: nn.Module, bins: OutputBins, device: torch.device) -> Thresholds:
    options = tuple(
        getattr(activation, name) for name in ("negative_slope", "approximate") if hasattr(activation, name)
    )
    kind: type = type(activation)
    at, segment_bins = _thresholds(kind, options, bins)
    distinct = bool((segment_bins.sum(1) == 1).all() and (segment_bins.sum(0) <= 1).all())
    return Thresholds(at.to(device), None if distinct else segment_bins.to(device))


@lru_cache
def _thresholds(kind: type, options: tuple, bins: OutputBins) -> tuple[Tensor, Tensor]:
    function = kind(*options)
    far = torch.tensor(1e12, dtype=torch.float64)
    turn = _bisect(lambda z: function(z + 1e-7) >= function(z), far.new_tensor([-5.0]), far.new_tensor([1.0]))
    edges = torch.linspace(bins.low, bins.high, bins.count + 1, dtype=torch.float64)
    edges[-1] = edges[-1].nextafter(far)  # the last bin is closed
    if kind in (nn.GELU, nn.SiLU):  # whose tails reach an edge at 0 once they are lost in single precision
        edges[edges.abs() < 1e-12] = -abs(bins.low) * 2**-25
    edges = edges if bins.drop else edges[1:-1]
    crossings = []
    for start, stop in ((-far, turn), (turn, far)):
        crossed = edges[(function(start) >= edges) != (function(stop) >= edges)]
        above = function(stop) >= crossed
        crossings.append(_bisect(lambda z, e=crossed, a=above: (function(z) >= e) == a, start, stop))  # type: ignore[misc]
    at = torch.cat([*crossings]).round(decimals=12).unique()
    at = at if len(at) else far.view(1)
    fences = torch.cat([at[:1] - 1, at, at[-1:] + 1])
    return at, bins.one_hot(function((fences[1:] + fences[:-1]) / 2).float()).double()


def _bisect(holds: Callable[[Tensor], Tensor], low: Tensor, high: Tensor) -> Tensor:
    """The point between low and high from which `holds` is true."""
    for _ in range(90):
        middle = (low + high) / 2
        past = holds(middle)
        low, high = torch.where(past, low, middle), torch.where(past, middle, high)
    return high


def table_information(joint: Tensor) -> Tensor:
    """The mutual information, in bits, of each (..., rows, columns) table of counts or probabilities."""

    def weighted_logs(p: Tensor) -> Tensor:
        return p.clamp_min(1e-300).log_().mul_(p)

    rows = joint.sum(-1)
    total = rows.sum(-1)
    nats = (
        weighted_logs(joint).flatten(-2).sum(-1)
        - weighted_logs(rows).sum(-1)
        - weighted_logs(joint.sum(-2)).sum(-1)
        + weighted_logs(total)
    )
    return (nats / total.clamp_min(1e-300)).clamp_min_(0) / math.log(2)
