"""Computes a pack of EI runs: networks measured through training, single edges, or two-input units."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.data.dataset import Dataset
from pipeline.ei import exact
from pipeline.ei.bins import PAPER_RANGES, OutputBins, activation_module, thresholds
from pipeline.ei.channel import open_channel
from pipeline.ei.counting import counted_ei, extrapolate
from pipeline.ei.layer import Measurement, measure
from pipeline.ei.train import Networks
from pipeline.pack.layers import finite_members
from pipeline.pack.loop import Loop, member_rows
from pipeline.pack.random import Batches, Seeds, generator
from pipeline.run import Result, Row, Run

EVALUATED_EXAMPLES = 10_000
ABLATED_SHARES = np.linspace(0, 0.3, 11)
COUNTED_SAMPLES = [2**power for power in range(10, 21, 2)]


@dataclass(frozen=True)
class Design:
    """What the members of a pack share. params.yaml explains each setting."""

    kind: str
    hidden: Sequence[int]
    activation: str
    batch: int
    steps: int
    checkpoints: int
    spacing: str = "quadratic"
    examples: int = 25_000
    learning_rate: float = 0.01
    bins: int = 8
    overflow: str = "clip"
    tolerance: float = 0.02

    def schedule(self) -> list[int]:
        shares = np.linspace(0, 1, self.checkpoints + 1) ** (2 if self.spacing == "quadratic" else 1)
        return np.unique(np.rint(shares * self.steps).astype(int)).tolist()


def compute(data: Dataset | None, runs: Sequence[Run], loop: Loop) -> list[Result]:
    if data is not None:
        return _networks(data, Design(**runs[0].shared), runs, loop)
    table = _edge if runs[0].shared["kind"] == "edge" else _manifold
    return [table(loop.device, **run.shared, **run.own) for run in runs]


def as_layer(weight: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    layer.weight = nn.Parameter(weight)
    return layer


def _networks(data: Dataset, design: Design, runs: Sequence[Run], loop: Loop) -> list[Result]:
    seeds = Seeds([run.own["seed"] for run in runs], loop.device)
    networks = Networks(seeds, [data.features, *design.hidden, len(data.classes)], design.activation)
    train, test = data.train.head(design.examples), data.test.head(EVALUATED_EXAMPLES)
    x, test_x, test_y = loop.tensor(train.x).flatten(1), loop.tensor(test.x).flatten(1), loop.tensor(test.y)
    labels = loop.tensor(train.y).repeat(len(runs), 1)
    for own, run in zip(labels, runs):
        if run.own["shuffled"]:
            own.copy_(own[torch.randperm(len(own), generator=generator(run.own["seed"], "shuffle"))])
    one_hot = torch.eye(len(data.classes), device=loop.device)
    targets, batches, schedule = one_hot[labels], Batches(seeds, len(x), design.batch), design.schedule()

    def measured(member: int, step: int) -> list[Measurement]:
        options = {"tolerance": design.tolerance, "max_samples": 2**22, "seed": seeds.values[member] * 10**9 + step}
        return [
            measure(as_layer(weight[member]), design.activation, design.bins, design.overflow, **options)  # type: ignore[arg-type]
            for weight in networks.weights
        ]

    for index in loop.steps("train", len(schedule), networks):
        step = schedule[index]
        networks.descend(x, targets, batches, schedule[max(0, index - 1)], step, design.learning_rate)
        figures = {}
        for name, inputs, y in (
            ("train", x[:EVALUATED_EXAMPLES], labels[:, :EVALUATED_EXAMPLES]),
            ("test", test_x, test_y),
        ):
            outputs = networks(inputs).mT
            figures[f"{name}/loss"] = (outputs - one_hot[y]).square().sum(2).mean(1)
            figures[f"{name}/accuracy"] = (outputs.argmax(2) == y).double().mean(1)
        rows, finite = member_rows(figures), finite_members(*networks.weights)
        for member in np.flatnonzero(finite).tolist():
            for depth, layer in enumerate(measured(member, step), 1):
                rows[member] |= {f"layer{depth}/{name}": value for name, value in layer.row().items()}
        loop.record(step, rows)

    results = []
    for member, finite_member in enumerate(finite_members(*networks.weights)):
        last = loop.curves[member][-1]
        result = Result(
            {name.replace("/", "_"): last[name] for name in last if name != "step"}, diverged=not finite_member
        )
        if finite_member and not runs[member].own["shuffled"]:
            weights = [weight[member] for weight in networks.weights]
            layers = measured(member, design.steps)
            result.tables["ablation"] = _ablation(networks, weights, layers, test_x, test_y, seeds.values[member])
            if design.activation == "sigmoid":
                result.tables["convergence"] = _convergence(weights, layers, design, seeds.values[member])
        results.append(result)
    return results


def _ablation(
    networks: Networks, weights: list[Tensor], layers: list[Measurement], x: Tensor, y: Tensor, seed: int
) -> list[Row]:
    """Test accuracy once the top share of every layer's edges is cut, for several rankings of the edges."""
    rankings = {
        "ei_parts": [layer.parts_matrix for layer in layers],
        "sensitivity": [layer.sensitivity_matrix for layer in layers],
        "weight": [weight.abs() for weight in weights],
        "random": [torch.rand(w.shape, generator=generator(seed, "ablation", d)).to(w) for d, w in enumerate(weights)],
    }
    rows = []
    for ranking, scores in rankings.items():
        ranks = [score.flatten().argsort(descending=True, stable=True).argsort().view_as(score) for score in scores]
        for share in ABLATED_SHARES.tolist():
            cut = [weight * (rank >= round(share * rank.numel())) for weight, rank in zip(weights, ranks)]
            accuracy = float((networks(x, cut).argmax(0) == y).double().mean())
            rows.append({"ranking": ranking, "share": round(share, 6), "accuracy": accuracy})
    return rows


def _convergence(weights: list[Tensor], layers: list[Measurement], design: Design, seed: int) -> list[Row]:
    """Plain counting on the second layer at ever more samples, and its extrapolation, beside nested sampling."""
    depth = min(1, len(weights) - 1)
    weight, unit = weights[depth], (0.0, 1.0)
    channel = open_channel(
        as_layer(weight.data).requires_grad_(False), nn.Sigmoid(), None, unit, unit, True, weight.device
    )
    counted = counted_ei(channel, design.bins, OutputBins(*unit, design.bins), COUNTED_SAMPLES, seed)
    limit = float(extrapolate(COUNTED_SAMPLES[-3:], torch.tensor(counted[-3:])))
    nested = {"layer": depth + 1, "extrapolated": limit, "ei": layers[depth].ei, "ei_stderr": layers[depth].ei_stderr}
    return [{"samples": samples, "counted": value, **nested} for samples, value in zip(COUNTED_SAMPLES, counted)]


def _edge(
    device: torch.device, kind: str, reach: float, points: int, activation: str, bins: int, overflow: str
) -> Result:
    """The exact EI of one edge at every weight: each weight is a unit of one layer with a single input."""
    module = activation_module(activation)
    bounds = PAPER_RANGES[type(module)]
    weights = torch.linspace(0, reach, points, dtype=torch.float64, device=device)
    cuts = thresholds(module, OutputBins(*bounds, bins, overflow == "drop"), device)
    low, high = weights.new_tensor(bounds).view(2, 1)
    bits = exact.sensitivity(weights.view(-1, 1), torch.zeros_like(weights), low, high, bins, cuts).flatten()
    # A flat top is reported at its start.
    peak = int((bits >= bits.max() - 1e-9).nonzero()[0])
    rows = [{"weight": round(weight, 9), "ei": value} for weight, value in zip(weights.tolist(), bits.tolist())]
    return Result({"peak_weight": rows[peak]["weight"], "peak_ei": rows[peak]["ei"]}, tables={"edge": rows})


def _manifold(
    device: torch.device, kind: str, reach: float, points: int, bins: int, tolerance: float, activation: str
) -> Result:
    """A unit with two inputs, over a grid of both weights. Swapping the inputs changes nothing, so half is measured."""
    weights = np.linspace(-reach, reach, points).round(9).tolist()
    rows: list[Row] = []
    for index, first in enumerate(weights):
        for second in weights[: index + 1]:
            layer = as_layer(torch.tensor([[first, second]], device=device))
            found = measure(layer, activation, bins, tolerance=tolerance, seed=len(rows)).row()
            rows += [{"weight_a": a, "weight_b": b, **found} for a, b in sorted({(first, second), (second, first)})]
    return Result({"peak_ei": max(row["ei"] for row in rows)}, tables={"manifold": rows})
