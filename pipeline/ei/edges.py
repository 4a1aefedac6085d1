"""The EI of a single edge at every weight, and of a unit with two inputs."""

import numpy as np
import torch

from pipeline.ei import exact
from pipeline.ei.bins import PAPER_RANGES, OutputBins, activation_module, thresholds
from pipeline.ei.layer import as_layer, measure
from pipeline.ei.settings import Edge, Manifold, OneEdge
from pipeline.run import Result, Row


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
    return Result({"peak_weight": rows[peak]["weight"], "peak_ei": rows[peak]["ei"]}, tables={"edge": rows})


def manifold(grid: Manifold, tolerance: float, device: torch.device) -> Result:
    """A sigmoid unit over a grid of its two weights. Swapping them changes nothing, so half is measured."""
    weights = np.linspace(-grid.reach, grid.reach, grid.points).round(9).tolist()
    rows: list[Row] = []
    for index, first in enumerate(weights):
        for second in weights[: index + 1]:
            layer = as_layer(torch.tensor([[first, second]], device=device))
            found = measure(layer, "sigmoid", grid.bins, tolerance=tolerance, seed=len(rows)).row()
            rows += [{"weight_a": a, "weight_b": b, **found} for a, b in sorted({(first, second), (second, first)})]
    return Result({"peak_ei": max(row["ei"] for row in rows)}, tables={"manifold": rows})
