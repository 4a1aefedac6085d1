"""The EI study's plan of runs and its tables."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import torch

from pipeline.data.dataset import Dataset, entropy_bits
from pipeline.data.pixels import CHUNK_VALUES, coarse_shape, floats
from pipeline.data.prepared import Prepared
from pipeline.deferred import Code
from pipeline.ei.layer import COLUMNS
from pipeline.ei.networks import built_in
from pipeline.ei.saved import serialise
from pipeline.ei.settings import (
    Activation,
    Design,
    Member,
    Method,
    Network,
    OneEdge,
    Overflow,
    Protocol,
    Settings,
    Training,
)
from pipeline.ei.tracked import layers_of
from pipeline.ei.train import STEPS
from pipeline.files import npz_bytes
from pipeline.pack.encoders import kind_of
from pipeline.pack.modules import Start, copy_of
from pipeline.pack.start import starts_of
from pipeline.run import Finished, Row, Run, Summary
from pipeline.scores import Scores
from pipeline.settings import Common, fields_of

EDGES: list[tuple[Activation, Overflow]] = [("sigmoid", "clip"), ("tanh", "clip"), ("relu", "clip"), ("relu", "drop")]
SGD_STEPS = 100_000
ADAM_EPOCHS, ADAM_STEPS, ADAM_RATE = 60, (400, 4000), 3e-3
LEAST_FIT = 0.01  # share of the best constant output's loss that a network must remove to have learned
# Rough costs on one core, by which packs are balanced.
UPDATE_SECONDS, PACK_UPDATE_SECONDS, MEASURING_SECONDS = 2e-6, 1e-5, 5e-6  # of one layer; the last at a tolerance of 1
EDGE_SECONDS, UNIT_SECONDS = 0.02, 5e-3


def networks(settings: Settings, datasets: Prepared) -> Iterator[tuple[str, str, Network, str]]:
    """(name, role, network, the name of its dataset) of those that train."""
    own_data = datasets.about["own"]
    # On each dataset, the first network with a control, or else the first of all, has the depth of the role `main`.
    layered = [network for network in settings.networks.values() if not isinstance(network.model, Code)]
    leading = sorted(layered, key=lambda network: not network.control)
    depths = {network.dataset(own_data): len(network.hidden) for network in reversed(leading)}
    for name, network in settings.networks.items():
        if (dataset := network.dataset(own_data)) is None or not network.activations:
            continue
        if own_data and "own" not in settings.networks:
            name = name.replace("mnist", "own")
        surplus = 0 if isinstance(network.model, Code) else len(network.hidden) - depths[dataset]
        if surplus == 0:
            yield name, "main", network, dataset
        else:
            yield name, "deeper" if surplus > 0 else "shallower", network, dataset
        if network.control:
            first = network.activations[0]
            activation = first if _method(network, dataset, datasets[dataset], first) else "sigmoid"
            yield f"{name}-shuffled", "control", replace(network, activations=(activation,)), dataset


def _method(network: Network, dataset: str, data: Dataset, activation: str) -> Method | None:
    """None for the paper's network and training, which have a faster loop of their own."""
    whole = dataset == "main" or isinstance(network.model, Code) or not data.classes
    bias = whole if network.bias == "auto" else network.bias
    optimiser = ("adam" if whole else "sgd") if network.optimiser == "auto" else network.optimiser
    loss = ("cross_entropy" if whole else "squared") if network.loss == "auto" else network.loss
    method = Method(
        kind_of(network.model, data, own_data=dataset == "main"), bias, loss if data.classes else "squared", optimiser
    )
    is_plain = not whole and activation in STEPS and bool(data.classes) and bool(network.hidden)
    return None if is_plain and method == Method("mlp", False, "squared", "sgd") else method


def _starts(network: Network, design: Design, data: Dataset, seeds: Sequence[int]) -> dict[int, Start]:
    if design.method is None:
        return {}
    outputs = math.prod(coarse_shape(data.shape)) if data.task == "none" else data.outputs
    code = network.model if isinstance(network.model, Code) else built_in(design)
    return starts_of(code, data.train.x, seeds, head=outputs)


def plan(settings: Settings, common: Common, datasets: Prepared) -> list[Run]:
    """On the user's data, the paper's experiments on single edges are left out."""
    runs: list[Run] = []
    for name, role, network, dataset in networks(settings, datasets):
        data = datasets[dataset]
        for activation in ("own",) if isinstance(network.model, Code) else network.activations:
            method = _method(network, dataset, data, activation)
            adam = method is not None and method.optimiser == "adam"
            steps = network.steps
            if steps == "auto":
                steps = (
                    int(np.clip(ADAM_EPOCHS * len(data.train.y) // network.batch, *ADAM_STEPS)) if adam else SGD_STEPS
                )
            rate = (
                (ADAM_RATE if adam else settings.learning_rate)
                if network.learning_rate == "auto"
                else network.learning_rate
            )
            shared = fields_of(Protocol, settings) | fields_of(Training, network)
            design = replace(Design(**shared, activation=activation, steps=steps, method=method), learning_rate=rate)
            starts = _starts(network, design, data, common.seeds)
            runs += [
                _run(name, design, Member(seed, role == "control"), dataset, data, starts.get(seed))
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


def _run(name: str, design: Design, member: Member, dataset: str, data: Dataset, start: Start | None) -> Run:
    layers = len(design.hidden) + 1
    seconds, pack_seconds = layers * UPDATE_SECONDS, layers * PACK_UPDATE_SECONDS
    memory = 2e7 + 100 * design.examples * data.outputs
    if start:
        seconds, pack_seconds = start.profile.seconds(design.batch)
        memory += start.profile.memory(design.batch) + 16 * CHUNK_VALUES
    return Run(
        name=f"{name} {design.activation} seed {member.seed}",
        columns={"network": name, "activation": design.activation, **vars(member)},
        dataset=dataset,
        shared=design,
        own=member,
        seconds=seconds * design.steps + layers * MEASURING_SECONDS * design.checkpoints / design.tolerance**2,
        pack_seconds=pack_seconds * design.steps,
        memory=memory,
        starts=(start,) if start else (),
    )


def summarise(finished: Sequence[Finished], datasets: Prepared, settings: Settings) -> Summary:
    summary = Summary([], defaultdict(list))
    summary.tables["networks"] = [
        {"network": name, "role": role, "dataset": dataset, "initial_scale": network.initial_scale}
        for name, role, network, dataset in networks(settings, datasets)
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
            rows = _layer_rows(item, datasets[item.run.dataset])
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
    method, loss = item.run.shared.method, item.result.metrics["train_loss"]
    if data.classes:
        shares = np.bincount(data.train.y) / len(data.train.y)
        by_entropy = method and method.loss == "cross_entropy"
        fits = loss < (1 - LEAST_FIT) * (
            math.log(2) * entropy_bits(data.train.y) if by_entropy else 1 - shares @ shares
        )
    else:
        fits = item.result.metrics["train_accuracy"] > LEAST_FIT
    return fits and not item.run.own.shuffled and scores.beats_chance(pd.DataFrame([item.row]), "test_accuracy")


def _layer_rows(item: Finished, data: Dataset) -> Iterator[Row]:
    design = item.run.shared
    if design.method:
        example = floats(torch.tensor(data.train.x[:2]))
        layers = layers_of(copy_of(item.run.starts[0].module).eval(), example)
    else:
        sizes = pairwise([data.features, *design.hidden, len(data.classes)])
        layers = [{"name": "", "follows": design.activation, "inputs": a, "outputs": b} for a, b in sizes]
    method = {"as_in_paper": design.method is None, "loss": design.method.loss if design.method else "squared"}
    for point in item.result.curve:
        fit = {
            f"{split}_{name}": point[f"{split}/{name}"] for split in ("train", "test") for name in ("loss", "accuracy")
        }
        for layer, about in enumerate(layers, 1):
            place = {"step": point["step"], "layer": layer, **about}
            measures = {name: point.get(f"layer{layer}/{name}") for name in COLUMNS}
            yield item.run.columns | place | measures | fit | method | {"diverged": item.result.diverged}
