"""The EI study's plan of runs and its tables."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from pipeline.data.dataset import Dataset
from pipeline.ei.layer import COLUMNS
from pipeline.run import Comparison, Finished, Row, Run, Summary

COMMON = ("spacing", "examples", "learning_rate", "bins", "overflow", "tolerance")
EDGES = (("sigmoid", "clip"), ("tanh", "clip"), ("relu", "clip"), ("relu", "drop"))
COMPARISON = Comparison(
    "The networks, best trained first",
    "params.kind = 'network'",
    ("network", "activation", "seed"),
    ("train_accuracy", "test_accuracy", "layer1_ei", "layer2_ei"),
)


def plan(params: Mapping[str, Any], datasets: Mapping[str, Dataset]) -> list[Run]:
    """On the user's data, the MNIST networks train on that, and the paper's other experiments are left out."""
    settings, own_data = params["ei"], "iris" not in list(datasets)
    runs = []
    for name, network in settings["networks"].items():
        if own_data and network["data"] == "iris":
            continue
        name = name.replace("mnist", "own") if own_data else name
        cases = [(name, activation, False) for activation in network["activations"]]
        cases += [(f"{name}-shuffled", "sigmoid", True)] * (network["control"] and bool(cases))
        design = {key: settings[key] for key in COMMON} | {
            key: network[key] for key in ("hidden", "batch", "steps", "checkpoints")
        }
        layers = len(network["hidden"]) + 1
        runs += [
            Run(
                name=f"{label} {activation} seed {seed}",
                dataset=network["data"],
                shared={"kind": "network", "activation": activation, **design},
                own={"seed": seed, "shuffled": shuffled},
                seconds=layers * (2e-6 * network["steps"] + 5e-6 * network["checkpoints"] / settings["tolerance"] ** 2),
                pack_seconds=layers * 1e-5 * network["steps"],
                memory=2e7 + 100 * settings["examples"] * len(datasets[network["data"]].classes),
            )
            for label, activation, shuffled in cases
            for seed in params["seeds"]
        ]
    if own_data:
        return runs
    edge, manifold = settings["edge"], settings["manifold"]
    shared = {"kind": "edge", "reach": edge["reach"], "points": edge["points"]}
    for bins in edge["bins"]:
        for activation, overflow in EDGES:
            own = {"activation": activation, "bins": bins, "overflow": overflow}
            runs.append(Run(f"edge {activation} {bins} bins, {overflow}", "", shared, own, 0.02))
    if manifold["points"]:
        shared = {"kind": "manifold", "tolerance": settings["tolerance"], **manifold}
        runs.append(Run("manifold sigmoid", "", shared, {"activation": "sigmoid"}, 5e-3 * manifold["points"] ** 2))
    return runs


def describe(run: Run) -> Row:
    """The columns that name a run, in tables and in MLflow."""
    if run.shared["kind"] != "network":
        return dict(run.own)
    return {"network": run.name.rsplit(" ", 3)[0], "activation": run.shared["activation"], **run.own}


def summarise(finished: Sequence[Finished], datasets: Mapping[str, Dataset], params: Mapping[str, Any]) -> Summary:
    summary = Summary([], defaultdict(list))
    for item in finished:
        names, result = describe(item.run), item.result
        for table, rows in result.tables.items():
            summary.tables[table] += [names | row for row in rows]
        if item.run.shared["kind"] == "edge":
            summary.tables["peaks"].append(names | result.metrics)
        elif item.run.shared["kind"] == "network":
            data = datasets[item.run.dataset]
            sizes = [data.features, *item.run.shared["hidden"], len(data.classes)]
            summary.table += [
                names
                | {"step": point["step"], "layer": layer, "inputs": sizes[layer - 1], "outputs": sizes[layer]}
                | {name: point.get(f"layer{layer}/{name}") for name in COLUMNS}
                | {
                    f"{split}_{name}": point[f"{split}/{name}"]
                    for split in ("train", "test")
                    for name in ("loss", "accuracy")
                }
                | {"diverged": result.diverged}
                for point in result.curve
                for layer in range(1, len(sizes))
            ]
    if summary.table:
        for (network, activation), rows in pd.DataFrame(summary.table).groupby(["network", "activation"], sort=False):
            last = rows[rows["step"] == rows["step"].max()]
            if not last["diverged"].any():
                summary.headline[f"{network}_{activation}_test_accuracy"] = last["test_accuracy"].mean()
                summary.headline[f"{network}_{activation}_total_ei"] = (
                    last["ei"].sum(skipna=False) / last["seed"].nunique()
                )
    return summary
