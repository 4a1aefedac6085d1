"""Figures of the VIB study."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.collections import EllipseCollection
from matplotlib.patheffects import withStroke

from pipeline.mi.intervals import Outcomes
from pipeline.report.labels import label_points
from pipeline.report.style import (
    COLOURS,
    GREY,
    Figure,
    as_percent,
    band,
    crosses,
    dots,
    log_axis,
    panels,
    pictures,
    series_style,
    shared_legend,
    short,
)
from pipeline.report.terms import LONGEST_NAME, TERMS, Terms
from pipeline.scores import Scores, interval_table
from pipeline.vib.settings import ATTACKS, attack_outcome

LEAST_BITS = 1e-3  # that a logarithmic axis shows


def sweep(scores: Scores, vib: pd.DataFrame, baseline: pd.DataFrame, beta: float | None, mark: str) -> Figure:
    figure, axes = panels(3, height=2.0)
    (whole, close, rate), best = axes, vib.groupby("beta")["test_error"].mean().min()
    for series, split in enumerate(("test", "val", "train")):
        points = scores.along(vib, "beta", f"{split}_error")
        for ax in (whole, close):
            band(ax, points, series, label=split.replace("val", "validation"))
    whole.set(ylabel=(error := TERMS[scores.task].error))
    close.set(ylim=(0, min(1, max(2.2 * best, 0.05))), ylabel=f"{error}, enlarged")
    for ax in (whole, close):
        if len(baseline):
            ax.axhline(baseline["test_error"].mean(), color=GREY, linestyle="--", label="no regulariser")
        as_percent(ax.yaxis)
    rates = scores.along(vib, "beta", "rate_bits").clip(lower=LEAST_BITS)
    band(rate, rates)
    log_axis(rate.yaxis, rates["mean"])
    rate.set(ylabel="rate (bits)")
    for ax in axes:
        if beta is not None:
            ax.axvline(beta, color=GREY, linestyle=":", label="recommended")
        log_axis(ax.xaxis, vib["beta"])
        ax.set(xlabel=f"β{mark}")
    shared_legend(figure, axes)
    return figure


def plane(scores: Scores, vib: pd.DataFrame, targets: pd.DataFrame, entropy: float | None, mark: str) -> Figure:
    """A number has no `entropy` to cap I(Z;Y)."""
    entropy = entropy or 1.5 * max(0.1, vib[["izy_bits", "train_izy_bits"]].max(axis=None))
    figure, (ax, bounds) = panels(2, 2, 2.3)
    rates = np.geomspace(max(vib["rate_bits"].min() / 2, LEAST_BITS), 2 * vib["rate_bits"].max() + entropy, 200)
    ax.fill_between(rates, 0, np.minimum(rates, entropy), color="#eeeeee", label="feasible")
    train = vib.groupby("beta")[["train_rate_bits", "train_izy_bits"]].mean()
    ax.plot(*train.to_numpy().T, label="train", **series_style(2))
    points = crosses(ax, *(scores.along(vib, "beta", name) for name in ("rate_bits", "izy_bits")), label=f"test{mark}")
    if len(targets):
        kept, of_label = (scores.along(targets, "strength", name) for name in ("rate_bits", "izy_bits"))
        crosses(ax, kept, of_label, 1, linestyle="", label="test, at a target rate")
    log_axis(ax.xaxis, rates)
    ax.set(xlabel="rate, an upper bound on I(Z;X) (bits)", ylabel="lower bound on I(Z;Y) (bits)", xlim=rates[[0, -1]])
    ax.margins(y=0.1)
    if scores.task == "regress":
        ax.set(ylim=(None, entropy))
    ax.legend(loc="best")
    rate, upper, lower = (scores.along(vib, "beta", f"{name}_bits") for name in ("rate", "izx_upper", "izx_lower"))
    curves = {
        "rate": rate,
        "upper bound": upper.where(upper["mean"] < rate["mean"], rate, axis=0),
        "lower bound": lower,
    }
    for series, (name, curve) in enumerate(curves.items()):
        band(bounds, curve.clip(lower=LEAST_BITS), series, label=name)
    log_axis(bounds.xaxis, vib["beta"])
    log_axis(bounds.yaxis, [1])
    bounds.set(xlabel=f"β{mark}", ylabel="I(Z;X) on test data (bits)")
    bounds.legend(loc="lower left")
    label_points(figure, [(ax, points.iloc[:: 1 + len(points) // 8].rename(index=short))])
    return figure


def inputs(scores: Scores, walk: pd.DataFrame, bits: pd.DataFrame, shown: list[str], beta: float | None) -> Figure:
    """`bits` has a row for each input and a column for each β. The inputs that are not `shown` are grey."""
    figure, (each, error) = panels(2, 2, 2.5)
    bits = bits.clip(lower=LEAST_BITS)
    for number, (_, row) in enumerate(bits.drop(shown).iterrows()):
        each.plot(row.index, row, color="#cccccc", linewidth=0.5, label=None if number else "the others")
    for series, name in enumerate(shown):
        # matplotlib leaves a label out of the legend if it starts with _
        each.plot(bits.columns, bits.loc[name], label=f" {name[:LONGEST_NAME]}", **series_style(series))
    log_axis(each.yaxis, [1])
    each.set(ylabel="an input's rate (bits)")
    band(error, scores.along(walk, "beta", "test_error"), len(COLOURS) - 2)
    error.set(ylabel=f"test {TERMS[scores.task].error}")
    as_percent(error.yaxis)
    for ax in (each, error):
        if beta is not None:
            ax.axvline(beta, color=GREY, linestyle=":")
        log_axis(ax.xaxis, bits.columns)
        ax.set(xlabel="β, annealed")
    shared_legend(figure, [each])
    return figure


def methods(errors: Mapping[str, Outcomes], leads: Mapping[str, Outcomes], terms: Terms) -> Figure:
    figure, axes = panels(2, 2, 0.55 + 0.14 * len(errors), sharey=True)
    for ax, found, title in zip(axes, (errors, leads), (f"test {terms.error}", f"VIB's lead in {terms.accuracy}")):
        dots(ax, interval_table(found).reindex(list(errors)))
        ax.set(xlabel=title)
    axes[1].axvline(0, color=GREY, linestyle="--", linewidth=0.8)
    for ax in axes:
        as_percent(ax.xaxis)
    return figure


def robustness(scores: Scores, chosen: Mapping[str, pd.DataFrame], cases: pd.DataFrame) -> Figure:
    figure, axes = panels(3, sharey=True, height=2.1)
    for ax, (attack, title) in zip(axes, ATTACKS.items()):
        radii = cases[cases["attack"] == attack].sort_values("radius")
        for series, (name, rows) in enumerate(chosen.items()):
            points = interval_table(
                {c.radius: scores.of(rows, attack_outcome(attack, c.epsilon)) for c in radii.itertuples()}
            )
            band(ax, points if name == "VIB" else points.assign(low=np.nan, high=np.nan), series, label=name)
        ax.set(title=title, xlabel="radius", ylabel="test accuracy")
        as_percent(ax.yaxis)
    shared_legend(figure, axes)
    return figure


def ellipses(table: pd.DataFrame, classes: list[str]) -> Figure:
    figure, axes = panels(table["beta"].nunique(), height=2.0)
    named = []
    for ax, (beta, rows) in zip(axes, table.groupby("beta")):
        variances, directions = np.linalg.eigh(rows[["xx", "xy", "xy", "yy"]].to_numpy().reshape(-1, 2, 2))
        heights, widths = 2 * np.sqrt(5.99 * variances.clip(0)).T  # 95% of a two-dimensional normal
        angles = np.degrees(np.arctan2(directions[:, 1, 1], directions[:, 0, 1]))
        colours = [[*COLOURS, "#882255", "#999933"][label % 10] for label in rows["label"]]
        options = {"units": "xy", "offsets": rows[["x", "y"]], "offset_transform": ax.transData, "linewidths": 0.4}
        ax.add_collection(
            EllipseCollection(widths, heights, angles, edgecolors=colours, facecolors="none", alpha=0.5, **options)
        )
        centres = rows.groupby("label")[["x", "y"]].median().head(20)
        named.append((ax, centres.rename(index=lambda label: classes[label][:20])))
        reach = 1.1 * np.quantile(rows[["x", "y"]].abs().max(axis=1) + widths / 2, 0.99)
        ax.set(
            title=f"β = {beta:g}", xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal", xlabel="z₁", ylabel="z₂"
        )
    label_points(
        figure, named, color="black", weight="bold", path_effects=[withStroke(linewidth=2, foreground="white")]
    )
    return figure


def autoencoder(scores: Scores, table: pd.DataFrame, arrays: Mapping[str, np.ndarray]) -> Figure:
    images = arrays["inputs"].ndim == 4
    figure, axes = panels(3 if images else 1, 3 if images else 2, 1.7)
    points = crosses(axes[0], *(scores.along(table, "beta", name) for name in ("rate_bits", "distortion_bits")))
    axes[0].margins(0.12)
    axes[0].set(xlabel="rate (bits)", ylabel="distortion (bits)")
    for ax, name in zip(axes[1:], ("reconstructions", "samples")):
        top = [arrays["inputs"]] if name == "reconstructions" else []
        pictures(ax, [*top, *arrays[name]])
        names, side = (
            ["input"] * len(top) + [f"β = {beta:g}" for beta in arrays["betas"]],
            arrays["inputs"].shape[2] + 1,
        )
        ax.set_yticks((np.arange(len(names)) + 0.45) * side, names)
        ax.tick_params(length=0)
        ax.set(title=name)
    label_points(figure, [(axes[0], points.rename(index=short))])
    return figure
