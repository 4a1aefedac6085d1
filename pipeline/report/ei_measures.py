"""Figures of one EI network's training, from its rows of results/ei.csv."""

import math
from collections.abc import Callable
from itertools import combinations

import numpy as np
import pandas as pd

from pipeline.mi.intervals import UNBOUNDED, Outcomes

OVERFIT_RISE = 1.05


def per_seed(rows: pd.DataFrame, figure: Callable[[pd.DataFrame], float], most: float | None = None) -> Outcomes:
    """If `most` is given, the figure lies between 0 and that."""
    return Outcomes.of_seeds([figure(run) for _, run in rows.groupby("seed")], UNBOUNDED if most is None else (0, most))


def final(rows: pd.DataFrame, layer: int = 1) -> pd.DataFrame:
    """A row for each seed."""
    return rows[(rows["step"] == rows["step"].max()) & (rows["layer"] == layer)]


def final_layers(rows: pd.DataFrame) -> pd.DataFrame:
    """A row for each layer."""
    return rows.drop_duplicates("layer", keep="last")


def resolved(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows of the layers that have whole EI in every seed and at every checkpoint."""
    return rows[rows["ei"].notna().groupby(rows["layer"]).transform("all")]


def stretches(run: pd.DataFrame) -> pd.DataFrame:
    """Between checkpoints: updates, the fall of the train loss, and the EI moved beyond its noise."""
    ei, error = (run.pivot(index="step", columns="layer", values=name).dropna(axis=1) for name in ("ei", "ei_stderr"))
    moved = (ei.diff().abs() - 2 * np.hypot(error, error.shift())).clip(lower=0).sum(axis=1, min_count=1)
    loss = run.groupby("step")["train_loss"].first()
    return pd.DataFrame({"updates": loss.index.diff(), "fall": -loss.diff(), "moved": moved}).iloc[1:]


def moved_in_fast_half(run: pd.DataFrame, timed_by: pd.DataFrame) -> float:
    """The bits by which EI moves during that half of the updates in which the loss of `timed_by` falls fastest."""
    order = stretches(timed_by).eval("fall / updates").sort_values(ascending=False).index
    steps = stretches(run).loc[order]
    updates, moved = (np.append(0, steps[name].cumsum(skipna=False)) for name in ("updates", "moved"))
    return float(np.interp(updates[-1] / 2, updates, moved))


def share_in_fast_half(run: pd.DataFrame) -> float:
    total = stretches(run)["moved"].sum()
    return moved_in_fast_half(run, run) / total if total > 0 else math.nan


def speed_while_overfitting(run: pd.DataFrame) -> float:
    """EI moved an update after the test loss is lowest, relative to before. NaN if it never rises again."""
    loss, steps = run.groupby("step")["test_loss"].first(), stretches(run)
    before, after = steps[steps.index <= loss.idxmin()].sum(), steps[steps.index > loss.idxmin()].sum()
    if loss.iloc[-1] < OVERFIT_RISE * loss.min() or not before["moved"] > 0:
        return math.nan
    return (after["moved"] / after["updates"]) / (before["moved"] / before["updates"])


def displacements(run: pd.DataFrame) -> np.ndarray:
    """(layers, 2): from start to end in the causal plane, for each edge, as both axes are sums over a layer's edges."""
    start, end = (run[run["step"] == step].sort_values("layer") for step in (0, run["step"].max()))
    axes, edges = ["degeneracy", "sensitivity"], (end["inputs"] * end["outputs"]).to_numpy()
    return (end[axes].to_numpy() - start[axes].to_numpy()) / edges[:, None]


def distances_moved(run: pd.DataFrame) -> np.ndarray:
    return np.linalg.norm(displacements(run), axis=1)


def spread_of_layers(run: pd.DataFrame) -> float:
    return float(np.mean([math.dist(*pair) for pair in combinations(displacements(run), 2)]))
