"""Experiments on a trained network: cutting its edges and its layers, and counting its EI at ever more samples."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.ei.bins import OutputBins
from pipeline.ei.channel import open_channel
from pipeline.ei.counting import counted_ei, extrapolate
from pipeline.ei.integration import integrated_information
from pipeline.ei.kernels import linear
from pipeline.ei.measurement import Measurement
from pipeline.ei.settings import MOST_TOP_EDGES, TOP_SHARE, Design, ablation_outcome
from pipeline.ei.train import Networks
from pipeline.pack.random import generator
from pipeline.run import Result, Row

ABLATED_SHARES = [round(0.03 * step, 2) for step in range(11)]
INTEGRATED_UNITS, CANDIDATES = 12, 8
COUNTED_SAMPLES = [2**power for power in range(10, 21, 2)]


def add_ablation(
    result: Result,
    networks: Networks,
    weights: list[Tensor],
    layers: list[Measurement],
    x: Tensor,
    y: Tensor,
    seed: int,
) -> None:
    """Test accuracy once the top edges of each ranking are cut: one at a time, and a share of every layer together."""

    def right(cut: list[Tensor]) -> np.ndarray:
        return (networks(x, cut).argmax(0) == y).cpu().numpy()

    rankings = {
        "ei_parts": [layer.parts_matrix for layer in layers],
        "sensitivity": [layer.sensitivity_matrix for layer in layers],
        "weight": [weight.abs() for weight in weights],
        "random": [torch.rand(w.shape, generator=generator(seed, "ablation", d)).to(w) for d, w in enumerate(weights)],
    }
    rows = result.tables["ablation"] = []
    for ranking, scores in rankings.items():
        ranks = [score.flatten().argsort(descending=True, stable=True).argsort().view_as(score) for score in scores]
        for share in ABLATED_SHARES:
            held = right(
                [weight.masked_fill(rank < round(share * rank.numel()), 0) for weight, rank in zip(weights, ranks)]
            )
            rows.append({"ranking": ranking, "share": share, "accuracy": float(held.mean())})
            result.add_outcomes(ablation_outcome(ranking, share), held)
        alone = [
            right([*weights[:depth], weights[depth].masked_fill(rank == place, 0), *weights[depth + 1 :]])
            for depth, rank in enumerate(ranks)
            for place in range(min(math.ceil(TOP_SHARE * rank.numel()), MOST_TOP_EDGES))
        ]
        result.add_figure(ablation_outcome(ranking), np.mean(alone, 0))


def convergence(weights: list[Tensor], layers: list[Measurement], design: Design, seed: int) -> list[Row]:
    """Plain counting on the second layer at ever more samples, and its extrapolation, beside nested sampling."""
    depth = min(1, len(weights) - 1)
    weight, unit = weights[depth], (0.0, 1.0)
    channel = open_channel(
        linear(weight.data).requires_grad_(False), nn.Sigmoid(), None, unit, unit, True, weight.device
    )
    counted = counted_ei(channel, design.bins, OutputBins(*unit, design.bins), COUNTED_SAMPLES, seed)
    limit = float(extrapolate(COUNTED_SAMPLES[-3:], torch.tensor(counted[-3:])))
    nested = {"layer": depth + 1, "extrapolated": limit, "ei": layers[depth].ei, "ei_stderr": layers[depth].ei_stderr}
    return [{"samples": samples, "counted": value, **nested} for samples, value in zip(COUNTED_SAMPLES, counted)]


def integration(weights: list[Tensor], design: Design, seed: int) -> list[Row]:
    """Of the sigmoid layers that are small enough."""
    rows = []
    for depth, weight in enumerate(weights, 1):
        if min(weight.shape) > 1 and sum(weight.shape) <= INTEGRATED_UNITS:
            options: dict[str, Any] = {"candidates": CANDIDATES, "tolerance": 2 * design.tolerance, "seed": seed}
            found = integrated_information(linear(weight), "sigmoid", design.bins, **options)
            part = {f"part_{side}": " ".join(map(str, getattr(found, side))) for side in ("inputs", "outputs")}
            figures = {"ei": found.ei, "integration": found.bits, "integration_stderr": found.stderr}
            rows.append({"layer": depth, "inputs": weight.shape[1], "outputs": len(weight)} | figures | part)
    return rows
