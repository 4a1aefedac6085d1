"""Figures of the VIB study."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.collections import EllipseCollection
from matplotlib.patheffects import withStroke
from matplotlib.ticker import PercentFormatter

from pipeline.report.document import words
from pipeline.report.style import (
    COLOURS,
    GREY,
    Figure,
    band,
    crosses,
    label_points,
    log_axis,
    panels,
    pictures,
    shared_legend,
    short,
)

ATTACKS = {"fgsm": "FGSM", "pgd": "PGD, L∞", "l2": "PGD, L2"}


def sweep(vib: pd.DataFrame, baseline: pd.DataFrame, beta: float) -> Figure:
    figure, (whole, close, rate) = panels(3)
    for ax in (whole, close):
        for series, split in enumerate(("test", "val", "train")):
            band(ax, vib, "beta", f"{split}_error", series, label=split.replace("val", "validation"))
        if len(baseline):
            ax.axhline(baseline["test_error"].mean(), color=GREY, linestyle="--", label="no regulariser, test")
        ax.set(ylabel="error")
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    best = vib.groupby("beta")["test_error"].mean().min()
    close.set(ylim=(0, max(2 * best, 0.02)), ylabel="error, enlarged")
    band(rate, vib, "beta", "rate_bits")
    log_axis(rate.yaxis, vib["rate_bits"].clip(lower=1e-9))
    rate.set(ylabel="rate (bits)")
    for ax in (whole, close, rate):
        ax.axvline(beta, color=GREY, linestyle=":", label="recommended β")
        log_axis(ax.xaxis, vib["beta"])
        ax.set(xlabel="β")
    shared_legend(figure, whole)
    return figure


def plane(vib: pd.DataFrame, entropy: float) -> Figure:
    figure, (ax, bounds) = panels(2, 2, 2.6)
    rates = np.geomspace(max(vib["rate_bits"].min() / 2, 1e-3), 2 * vib["rate_bits"].max() + entropy, 200)
    ax.fill_between(rates, 0, np.minimum(rates, entropy), color="#eeeeee", label="feasible")
    crosses(ax, vib, "beta", "train_rate_bits", "train_izy_bits", 2, label="train")
    means = crosses(ax, vib, "beta", "rate_bits", "izy_bits", 0, label="test")
    log_axis(ax.xaxis, rates)
    named = means.iloc[:: 1 + len(means) // 8]
    label_points(ax, named, [short(beta) for beta in named.index])
    ax.set(xlabel="rate, an upper bound on I(Z;X) (bits)", ylabel="lower bound on I(Z;Y) (bits)", xlim=rates[[0, -1]])
    ax.legend(loc="upper left")
    for series, (column, label) in enumerate(
        (("rate_bits", "rate"), ("izx_upper_bits", "upper bound"), ("izx_lower_bits", "lower bound"))
    ):
        band(bounds, vib.assign(bits=vib[column].clip(lower=1e-3)), "beta", "bits", series, label=label)
    log_axis(bounds.xaxis, vib["beta"])
    log_axis(bounds.yaxis, [1])
    bounds.set(xlabel="β", ylabel="I(Z;X) on test data (bits)")
    bounds.legend()
    return figure


def robustness(table: pd.DataFrame) -> Figure:
    figure, axes = panels(3, sharey=True, height=2.3)
    for ax, (attack, title) in zip(axes, ATTACKS.items()):
        for series, (choice, rows) in enumerate(table[table["attack"] == attack].groupby("choice", sort=False)):
            label = "VIB, recommended" if choice == "recommended" else words(str(choice))
            band(ax, rows, "radius", "accuracy", series, label=label)
        ax.set(title=title, xlabel="radius", ylabel="test accuracy")
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    shared_legend(figure, axes[0], 4)
    return figure


def ellipses(table: pd.DataFrame, classes: list[str]) -> Figure:
    figure, axes = panels(table["beta"].nunique(), height=2.1)
    for ax, (beta, rows) in zip(axes, table.groupby("beta")):
        variances, directions = np.linalg.eigh(rows[["xx", "xy", "xy", "yy"]].to_numpy().reshape(-1, 2, 2))
        heights, widths = 2 * np.sqrt(5.99 * variances.clip(0)).T  # 95% of a two-dimensional normal
        angles = np.degrees(np.arctan2(directions[:, 1, 1], directions[:, 0, 1]))
        colours = [[*COLOURS, "#882255", "#999933"][label % 10] for label in rows["label"]]
        options = {"units": "xy", "offsets": rows[["x", "y"]], "offset_transform": ax.transData, "linewidths": 0.4}
        ax.add_collection(
            EllipseCollection(widths, heights, angles, edgecolors=colours, facecolors="none", alpha=0.5, **options)
        )
        for label, centre in rows.groupby("label")[["x", "y"]].median().head(20).iterrows():
            halo = [withStroke(linewidth=2, foreground="white")]
            ax.text(
                centre["x"],
                centre["y"],
                classes[label][:20],
                ha="center",
                va="center",
                weight="bold",
                path_effects=halo,
                clip_on=True,
            )
        reach = 1.1 * np.quantile(rows[["x", "y"]].abs().max(axis=1) + widths / 2, 0.99)
        ax.set(
            title=f"β = {beta:g}", xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal", xlabel="z₁", ylabel="z₂"
        )
    return figure


def autoencoder(table: pd.DataFrame, arrays: Mapping[str, np.ndarray]) -> Figure:
    images = arrays["inputs"].ndim == 4
    figure, axes = panels(3 if images else 1, 3 if images else 2, 1.7)
    means = crosses(axes[0], table, "beta", "rate_bits", "distortion_bits")
    label_points(axes[0], means, [f"β = {beta:g}" for beta in means.index])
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
    return figure
