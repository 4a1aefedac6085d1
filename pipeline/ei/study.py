"""The EI study's plan of runs and its tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from pipeline.data.dataset import Dataset
from pipeline.data.prepared import Prepared
from pipeline.ei.layer import COLUMNS
from pipeline.ei.saved import serialise
from pipeline.ei.settings import Activation, Design, Member, Network, OneEdge, Overflow, Protocol, Settings, Training
from pipeline.files import npz_bytes
from pipeline.run import Finished, Row, Run, Summary
from pipeline.scores import Scores
from pipeline.settings import Common, fields_of

EDGES: list[tuple[Activation, Overflow]] = [("sigmoid", "clip"), ("tanh", "clip"), ("relu", "clip"), ("relu", "drop")]
LEAST_FIT = 0.01  # share of the best constant output's loss that a network must remove to have learned
# Rough costs on one core, by which packs are balanced.
UPDATE_SECONDS, PACK_UPDATE_SECONDS, MEASURING_SECONDS = 2e-6, 1e-5, 5e-6  # of one layer; the last at a tolerance of 1
EDGE_SECONDS, UNIT_SECONDS = 0.02, 5e-3


def networks(settings: Settings, datasets: Prepared) -> Iterator[tuple[str, str, Network]]:
    """(name, role, network) of those that train."""
    # On each dataset, the first network with a control, or else the first of all, has the depth of the role `main`.
    leading = sorted(settings.networks.values(), key=lambda network: not network.control)
    depths = {network.data: len(network.hidden) for network in reversed(leading)}
    for name, network in settings.networks.items():
        if network.data not in list(datasets) or not network.activations:
            continue
        name = name.replace("mnist", "own") if datasets.about["own"] else name
        surplus = len(network.hidden) - depths[network.data]
        if surplus == 0:
            yield name, "main", network
        else:
            yield name, "deeper" if surplus > 0 else "shallower", network
        if network.control:
            yield f"{name}-shuffled", "control", replace(network, activations=("sigmoid",))


def plan(settings: Settings, common: Common, datasets: Prepared) -> list[Run]:
    """On the user's data, the paper's experiments on single edges are left out."""
    runs: list[Run] = []
    for name, role, network in networks(settings, datasets):
        layers, design = len(network.hidden) + 1, fields_of(Protocol, settings) | fields_of(Training, network)
        measuring = MEASURING_SECONDS * network.checkpoints / settings.tolerance**2
        runs += [
            Run(
                name=f"{name} {activation} seed {seed}",
                columns={"network": name, "activation": activation, "seed": seed, "shuffled": role == "control"},
                dataset=network.data,
                shared=Design(**design, activation=activation),
                own=Member(seed, shuffled=role == "control"),
                seconds=layers * (UPDATE_SECONDS * network.steps + measuring),
                pack_seconds=layers * PACK_UPDATE_SECONDS * network.steps,
                memory=2e7 + 100 * settings.examples * len(datasets[network.data].classes),
            )
            for activation in network.activations
            for seed in common.seeds
        ]
    if datasets.about["own"]:
        return runs
    for edge in (OneEdge(activation, bins, overflow) for bins in settings.edge.bins for activation, overflow in EDGES):
        name = f"edge {edge.activation} {edge.bins} bins, {edge.overflow}"
        runs.append(Run(name, vars(edge), "", replace(settings.edge, bins=()), edge, EDGE_SECONDS))
    if points := settings.manifold.points:
        columns = {"activation": "sigmoid"}
        runs.append(
            Run("manifold sigmoid", columns, "", settings.manifold, settings.tolerance, UNIT_SECONDS * points**2)
        )
    return runs


def summarise(finished: Sequence[Finished], datasets: Prepared, settings: Settings) -> Summary:
    summary = Summary([], defaultdict(list))
    summary.tables["networks"] = [
        {"network": name, "role": role, "dataset": network.data, "initial_scale": network.initial_scale}
        for name, role, network in networks(settings, datasets)
    ]
    scores = Scores.collect(finished, datasets)
    trained = [item for item in finished if isinstance(item.run.shared, Design) and not item.result.diverged]
    learned = {item.key for item in trained if _has_learned(item, datasets[item.run.dataset], scores)}
    for item in finished:
        for name in item.result.tables:
            summary.tables[name] += item.table(name)
        if isinstance(item.run.own, OneEdge):
            summary.tables["peaks"].append(item.run.columns | item.result.metrics)
        elif isinstance(item.run.shared, Design):
            data = datasets[item.run.dataset]
            rows = _layer_rows(item, [data.features, *item.run.shared.hidden, len(data.classes)])
            summary.table += [row | {"learned": item.key in learned, "key": item.key} for row in rows]
    if trained:
        summary.files = {"outcomes.npz": npz_bytes(scores.arrays), "networks.safetensors": serialise(trained)}
        for (network, activation), rows in pd.DataFrame(summary.table).groupby(["network", "activation"], sort=False):
            last = rows[(rows["step"] == rows["step"].max()) & (rows["learned"] | rows["shuffled"])]
            if len(last) and not rows["diverged"].any():
                total = last["ei"].sum(skipna=False) / last["seed"].nunique()
                summary.headline[f"{network}_{activation}_test_accuracy"] = last["test_accuracy"].mean()
                summary.headline[f"{network}_{activation}_total_ei"] = total
    return summary


def _has_learned(item: Finished, data: Dataset, scores: Scores) -> bool:
    """Accuracy alone would not tell: where the classes lie in clusters, even random weights can beat chance."""
    shares = np.bincount(data.train.y) / len(data.train.y)
    fits = item.result.metrics["train_loss"] < (1 - LEAST_FIT) * (1 - np.square(shares).sum())
    return fits and not item.run.own.shuffled and scores.beats_chance(pd.DataFrame([item.row]), "test_accuracy")


def _layer_rows(item: Finished, sizes: list[int]) -> Iterator[Row]:
    for point in item.result.curve:
        fit = {
            f"{split}_{name}": point[f"{split}/{name}"] for split in ("train", "test") for name in ("loss", "accuracy")
        }
        for layer in range(1, len(sizes)):
            place = {"step": point["step"], "layer": layer, "inputs": sizes[layer - 1], "outputs": sizes[layer]}
            measures = {name: point.get(f"layer{layer}/{name}") for name in COLUMNS}
            yield item.run.columns | place | measures | fit | {"diverged": item.result.diverged}
