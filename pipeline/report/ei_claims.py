"""The EI paper's claims, each turned into a figure for every seed and a rule."""

import math
from collections.abc import Callable
from itertools import combinations

import numpy as np
import pandas as pd

from pipeline.report.document import Section, percent, spread
from pipeline.report.verdicts import all_of, exceeds

Cases = dict[str, pd.DataFrame]  # the rows of results/ei.csv, by network or by network and activation
CLAIMED_PEAKS = {"sigmoid": math.e, "tanh": 1 / math.tanh(1), "relu": 1.0}
PEAK_TOLERANCE = 0.1
OVERFIT_RISE = 1.05


def judge_peaks(out: Section, peaks: pd.DataFrame) -> None:
    for activation, name in (("sigmoid", "e"), ("tanh", "coth 1"), ("relu", "1")):
        rows = peaks[(peaks["activation"] == activation) & (peaks["overflow"] == "clip")]
        close = ((rows["peak_weight"] / CLAIMED_PEAKS[activation] - 1).abs() <= PEAK_TOLERANCE).all()
        out.claim(
            f"peak-{activation}",
            f"A {activation} edge's EI peaks at weight {name}, at any bins",
            ", ".join(f"{weight:.2f}" for weight in rows["peak_weight"])
            + " at "
            + ", ".join(map(str, rows["bins"]))
            + " bins",
            "not supported" if not close else "supported" if len(rows) > 1 else "inconclusive",
            f"The exact peak lies within {PEAK_TOLERANCE:.0%} of the claimed weight at each of two or more bin counts.",
        )


def per_seed(rows: pd.DataFrame, figure: Callable[[pd.DataFrame], float]) -> pd.Series:
    return pd.Series([figure(run) for _, run in rows.groupby("seed")], dtype=float)


def _intervals(run: pd.DataFrame) -> pd.DataFrame:
    """Between checkpoints: updates, the fall of the train loss, and the EI moved beyond its noise."""
    ei, error = (run.pivot(index="step", columns="layer", values=name).dropna(axis=1) for name in ("ei", "ei_stderr"))
    moved = (ei.diff().abs() - 2 * np.hypot(error, error.shift())).clip(lower=0).sum(axis=1, min_count=1)
    loss = run.groupby("step")["train_loss"].first()
    return pd.DataFrame({"updates": loss.index.diff(), "fall": -loss.diff(), "moved": moved}).iloc[1:]


def _moved_in_fast_half(run: pd.DataFrame) -> float:
    """The share of all EI movement that falls in the half of the updates in which the loss falls fastest."""
    steps = _intervals(run).eval("speed = fall / updates").sort_values("speed", ascending=False)
    if not steps["moved"].sum() > 0:
        return math.nan
    updates, moved = (np.append(0, steps[name].cumsum() / steps[name].sum()) for name in ("updates", "moved"))
    return float(np.interp(0.5, updates, moved))


def _speed_while_overfitting(run: pd.DataFrame) -> float:
    """EI moved an update after the test loss is lowest, relative to before. NaN if it never rises again."""
    loss, steps = run.groupby("step")["test_loss"].first(), _intervals(run)
    before, after = steps[steps.index <= loss.idxmin()].sum(), steps[steps.index > loss.idxmin()].sum()
    if loss.iloc[-1] < OVERFIT_RISE * loss.min() or not before["moved"] > 0:
        return math.nan
    return (after["moved"] / after["updates"]) / (before["moved"] / before["updates"])


def displacements(run: pd.DataFrame) -> np.ndarray:
    """(layers, 2): from start to end in the causal plane."""
    start, end = (run[run["step"] == step][["degeneracy", "sensitivity"]].to_numpy() for step in (0, run["step"].max()))
    return end - start


def _spread_of_layers(run: pd.DataFrame) -> float:
    return float(np.mean([math.dist(*pair) for pair in combinations(displacements(run), 2)]))


def judge_training(out: Section, sigmoid: pd.DataFrame) -> None:
    """From the rows of the networks with sigmoids."""

    def networks(role: str) -> Cases:
        return dict(list(sigmoid[sigmoid["role"] == role].groupby("network", sort=False)))

    main = networks("main")
    fast = {name: per_seed(rows, _moved_in_fast_half) for name, rows in main.items()}
    out.claim(
        "moves",
        "EI moves most where the loss falls fastest",
        "; ".join(f"{name} {percent(share, 0)}" for name, share in fast.items()) + " of it in the faster half",
        all_of(exceeds(share, 0.5) for share in fast.values()),
        "In each main sigmoid network, the half of the updates with the fastest fall of the train loss holds more than "
        "half of the layers' change in EI, counting only change beyond two standard errors.",
    )
    speeds = {name: per_seed(rows, _speed_while_overfitting) for name, rows in main.items()}
    speeds = {name: speed for name, speed in speeds.items() if speed.notna().all()}
    out.claim(
        "flat",
        "EI is flat during overfitting",
        "; ".join(f"{name} moves at {percent(speed, 0)} of its earlier speed" for name, speed in speeds.items())
        or "no main network overfits in every seed",
        all_of(exceeds(0.1, speed) for speed in speeds.values()),
        f"In the main sigmoid networks whose test loss ends {OVERFIT_RISE - 1:.0%} or more above its minimum in "
        "every seed, "
        "EI moves under a tenth as fast after that minimum as before it.",
    )
    first_on = {rows["dataset"].iloc[0]: rows for rows in reversed(main.values())}
    if {"iris", "small"} <= first_on.keys():
        mnist, iris = (per_seed(first_on[dataset], _spread_of_layers) for dataset in ("small", "iris"))
        out.claim(
            "apart",
            "Layers part ways more on MNIST than on Iris",
            f"{spread(mnist, 1)} bits apart against {spread(iris, 1)}",
            exceeds(mnist, iris),
            "The mean distance between the layers' displacements in the causal plane is larger on MNIST. Its first "
            "layer has many more edges, which this does not correct for.",
        )
    deep, shallow = (next(iter(networks(role).values()), None) for role in ("deeper", "shallower"))
    if deep is not None and shallow is not None and deep["dataset"].iloc[0] == shallow["dataset"].iloc[0]:
        inner = per_seed(deep, lambda run: np.linalg.norm(displacements(run)[1:-1], axis=1).mean())
        needed = per_seed(shallow, lambda run: np.linalg.norm(displacements(run), axis=1).min())
        accuracy, reference = (rows.groupby("seed")["test_accuracy"].last() for rows in (deep, shallow))
        out.claim(
            "redundant",
            "Redundant layers hardly move",
            f"inner layers move {spread(inner, 1)} bits, shallow ones ≥ {spread(needed, 1)}; deep accuracy "
            f"{percent(accuracy, 0)}",
            exceeds(needed / 4, inner) if accuracy.min() >= 0.8 * reference.mean() else "inconclusive",
            "The deep network's inner layers move, on average, under a quarter as far in the causal plane as the "
            "shallow "
            "network's least-moved layer. Inconclusive unless every deep seed reaches 80% of the shallow accuracy.",
        )


def judge_ablation(out: Section, cases: Cases) -> None:
    left = {
        name: rows[rows["share"] > 0].groupby(["ranking", "seed"])["accuracy"].mean() for name, rows in cases.items()
    }
    out.claim(
        "ablation",
        "The edges of most EI matter more than those of most weight",
        "; ".join(
            f"{name}: {percent(mean['ei_parts'], 0)} left by EI, {percent(mean['weight'], 0)} by weight"
            for name, mean in left.items()
        ),
        all_of(exceeds(mean["weight"], mean["ei_parts"]) for mean in left.values()),
        "In each main sigmoid network, accuracy averaged over the shares cut is higher when edges are cut by "
        "weight than by their EI_parts.",
    )
