"""The EI of a single edge at every weight, and of a unit with two inputs."""

from functools import cache

import numpy as np
import torch

from pipeline.ei import exact
from pipeline.ei.bins import PAPER_RANGES, OutputBins, activation_module, thresholds
from pipeline.ei.kernels import linear
from pipeline.ei.layer import measure
from pipeline.ei.settings import FINE_STEP, Edge, Manifold, OneEdge
from pipeline.run import Result, Row

FINE_REACH, FINE_INPUTS = 6.0, 500


def edge(grid: Edge, case: OneEdge, device: torch.device) -> Result:
    """The exact EI of one edge at every weight: each weight is a unit of one layer with a single input."""
    module = activation_module(case.activation)
    bounds = PAPER_RANGES[type(module)]
    weights = torch.linspace(0, grid.reach, grid.points, dtype=torch.float64, device=device)
    cuts = thresholds(module, OutputBins(*bounds, case.bins, case.overflow == "drop"), device)
    low, high = weights.new_tensor(bounds).view(2, 1)
    bits = exact.sensitivity(weights.view(-1, 1), torch.zeros_like(weights), low, high, case.bins, cuts).flatten()
    # A flat top is reported at its start.
    peak = int((bits >= bits.max() - 1e-9).nonzero()[0])
    rows = [{"weight": round(weight, 9), "ei": value} for weight, value in zip(weights.tolist(), bits.tolist())]
    peaks = {"peak_weight": rows[peak]["weight"], "peak_ei": rows[peak]["ei"]}
    return Result(peaks | {"fine_peak_weight": fine_peak(case.activation)}, tables={"edge": rows})


@cache
def fine_peak(activation: str) -> float:
    """The weight at which an edge's EI peaks in the limit of fine bins, which have no ripple.

    Where the edge has the slope s, an input bin covers s output bins at a random offset. That leaves an entropy of s/2
    nats if s <= 1, and ln s + 1/2s otherwise, while H(Y) is ln B + E ln s. A ReLU past its range has no slope, so
    there EI no longer grows with the bins.
    """
    module = activation_module(activation)
    low, high = PAPER_RANGES[type(module)]
    weights = torch.arange(1, round(FINE_REACH / FINE_STEP) + 1, dtype=torch.float64).view(-1, 1) * FINE_STEP
    inputs = low + (high - low) * (torch.arange(FINE_INPUTS, dtype=torch.float64) + 0.5) / FINE_INPUTS
    with torch.enable_grad():
        x = inputs.repeat(len(weights), 1).requires_grad_()
        (slope,) = torch.autograd.grad(module(weights * x).clamp(low, high).sum(), x)
    beyond_log_bins = torch.where(slope <= 1, slope.log() - slope / 2, -0.5 / slope).mean(1)
    return round(float(weights[beyond_log_bins.argmax()]), 9)


def manifold(grid: Manifold, tolerance: float, device: torch.device) -> Result:
    """A sigmoid unit over a grid of its two weights. Swapping them changes nothing, so half is measured."""
    weights = np.linspace(-grid.reach, grid.reach, grid.points).round(9).tolist()
    rows: list[Row] = []
    for index, first in enumerate(weights):
        for second in weights[: index + 1]:
            layer = linear(torch.tensor([[first, second]], device=device))
            found = measure(layer, "sigmoid", grid.bins, tolerance=tolerance, seed=len(rows)).row()
            rows += [{"weight_a": a, "weight_b": b, **found} for a, b in sorted({(first, second), (second, first)})]
    return Result({"peak_ei": max(row["ei"] for row in rows)}, tables={"manifold": rows})
