"""The EI study's tables."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
import torch

from pipeline.data.dataset import Dataset, entropy_bits
from pipeline.data.pixels import floats
from pipeline.data.prepared import Prepared
from pipeline.ei.measurement import TRACKED
from pipeline.ei.plan import cases
from pipeline.ei.running import layers_of
from pipeline.ei.saved import serialise
from pipeline.ei.settings import IN_PLANE, Breed, Design, OneEdge, Settings
from pipeline.files import npz_bytes
from pipeline.pack.modules import copy_of
from pipeline.run import Finished, Row, Summary
from pipeline.scores import Scores

LEAST_FIT = 0.01  # share of the best constant output's loss that a network must remove to have learned


def summarise(finished: Sequence[Finished], datasets: Prepared, settings: Settings) -> Summary:
    summary = Summary([], defaultdict(list))
    summary.tables["networks"] = [
        {"network": case.name, "role": case.role, "dataset": case.dataset, "initial_scale": case.network.initial_scale}
        for case in cases(settings, datasets)
    ]
    scores = Scores.collect(finished, datasets)
    trained = [item for item in finished if isinstance(item.run.shared, Design) and not item.result.diverged]
    learned = {item.key for item in trained if _has_learned(item, datasets[item.run.dataset], scores)}
    for item in finished:
        for name in item.result.tables:
            summary.tables[name] += item.table(name)
        if isinstance(item.run.own, OneEdge):
            summary.tables["peaks"].append(item.run.columns | item.result.metrics)
        elif isinstance(item.run.shared, Breed):
            summary.tables["population"].append(item.row)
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
            measures = {name: point.get(f"layer{layer}/{name}") for name in (*TRACKED, *IN_PLANE)}
            yield item.run.columns | place | measures | fit | method | {"diverged": item.result.diverged}
