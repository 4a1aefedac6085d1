"""Plain counting with the paper's extrapolation: the path for modules that have no exact measures."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pipeline.ei.averaged import RESTS, normal_quantiles
from pipeline.ei.bins import OutputBins, table_information
from pipeline.ei.channel import Channel
from pipeline.errors import UserError

MAX_TABLE_CELLS = 2**24  # edges × input bins × output bins
SWEEP_POINTS = 2**14  # along one input, for sensitivity
BLOCKS = 16


class TooManyEdges(UserError):
    """To count."""


def extrapolate(samples: Sequence[int], estimates: Tensor) -> Tensor:
    """C of the least-squares fit A / s^α + C to (len(samples), ...) estimates, with one α for their total."""
    sizes = torch.tensor(samples, dtype=torch.float64, device=estimates.device) / min(samples)
    flat = estimates.double().reshape(len(samples), -1)
    powers = torch.linspace(0.2, 1.0, 81, dtype=torch.float64, device=flat.device).view(-1, 1)  # α is 1 in the limit
    designs = torch.stack([sizes**-powers, torch.ones_like(sizes**powers)], 2)
    solvers = torch.linalg.pinv(designs)
    total = flat.sum(1, keepdim=True)
    best = (designs @ solvers @ total - total).square().sum((1, 2)).argmin()
    return (solvers[best, 1] @ flat).view(estimates.shape[1:])


def counted_edges(
    channel: Channel, bins: int, out: OutputBins, inputs: Tensor, seed: int, averages: bool = False
) -> tuple[Tensor, Tensor]:
    """(sensitivity, EI_parts), each (outputs, len(inputs)) bits. Sensitivity may be as in `pipeline.ei.averaged`."""
    device, size = channel.low.device, len(channel.low)
    rest = (-channel.low / (channel.high - channel.low)).float().unsqueeze(1)  # where the inputs are 0
    outputs = channel.outputs
    cells = outputs * len(inputs) * bins * out.count
    if cells > MAX_TABLE_CELLS:
        raise TooManyEdges(
            f"{outputs * len(inputs):,} edges are too many to sample (the limit at these bins is "
            f"{MAX_TABLE_CELLS // (bins * out.count):,}): measure a group of units, or layer by layer"
        )

    def binned(u: Tensor) -> Tensor:
        y = channel.respond(channel.embed(u))
        if not y.isfinite().all():
            raise UserError("the module gives NaN or infinite outputs on inputs in the range")
        return out.one_hot(y.T).flatten(1).float()

    generator = torch.Generator(device).manual_seed(seed)
    if averages:
        orders = torch.rand(size, RESTS, generator=generator, device=device).argsort(1)
        rest = 0.5 + normal_quantiles(device).float()[orders] / math.sqrt(12)
    points = max(16, min(SWEEP_POINTS, 2**27 // (len(inputs) * max(size, outputs))) // bins // rest.shape[1])
    sweep = (torch.arange(bins * points, device=device) + 0.5) / (bins * points)
    sensitivity = []
    for index in inputs.tolist():
        u = rest.repeat_interleave(len(sweep), 1)
        u[index] = sweep.repeat(rest.shape[1])
        joint = binned(u).view(-1, bins, points, outputs, out.count).sum(2).transpose(1, 2)
        sensitivity.append(table_information(joint.double()).mean(0))

    block = max(2**11, min(2**16, 2**33 // cells, 2**24 // max(size * bins, outputs * out.count)))
    inner = OutputBins(0.0, 1.0, bins)
    sums = [torch.zeros(outputs, len(inputs), bins, out.count, dtype=torch.float64, device=device) for _ in range(3)]
    means = torch.zeros(3, outputs, len(inputs), dtype=torch.float64, device=device)
    spans = (1, 4, BLOCKS)  # estimates from that many blocks, each averaged over all the samples
    for number in range(1, BLOCKS + 1):
        u = torch.rand(size, block, generator=generator, device=device)
        counts = inner.one_hot(u[inputs].T).flatten(1).float().T @ binned(u)
        for joint, mean, span in zip(sums, means, spans):
            joint += counts.view(len(inputs), bins, outputs, out.count).permute(2, 0, 1, 3)
            if number % span == 0:
                mean += table_information(joint) * span / BLOCKS
                joint.zero_()
    return torch.stack(sensitivity, 1), extrapolate([block * span for span in spans], means)


def counted_ei(channel: Channel, bins: int, out: OutputBins, samples: Sequence[int], seed: int) -> list[float]:
    """The paper's estimate of whole EI, overflow clipped, from the first s of some samples, for each s.

    It reads high until the samples outnumber the input cells. The study shows that; nothing else uses it.
    """
    device = channel.low.device
    u = torch.rand(len(channel.low), max(samples), generator=torch.Generator(device).manual_seed(seed), device=device)
    x = _hashed((u * bins).floor_())
    y = _hashed(out.index(channel.respond(channel.embed(u))))

    def entropy(codes: np.ndarray) -> float:
        counts = np.unique(codes, return_counts=True)[1]
        return math.log2(len(codes)) - float(counts @ np.log2(counts)) / len(codes)

    return [entropy(x[:s]) + entropy(y[:s]) - entropy(x[:s] * 0x5851F42D4C957F2D + y[:s]) for s in samples]


def _hashed(bins: Tensor) -> np.ndarray:
    return np.random.default_rng(0).integers(2**62, size=len(bins)) @ bins.long().cpu().numpy()
