"""Figures of the views study."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.ticker import PercentFormatter

from pipeline.report.document import label
from pipeline.report.style import (
    COLOURS,
    GREY,
    Axes,
    Figure,
    band,
    crosses,
    label_points,
    log_axis,
    panels,
    pictures,
    shared_legend,
)
from pipeline.report.verdicts import exceeds

REGIONS = {"missing information": "#fdf0e3", "sweet spot": "#dff3ec", "excess": "#e6f0f8"}
TABLE_INPUTS = 24  # that a picture of a row shows


def examples(cases: list[tuple[str, str]], arrays: Mapping[str, np.ndarray], shapes: Mapping[str, list[int]]) -> Figure:
    """`shapes` gives each family's example shape."""
    figure, axes = panels(len(cases), 4, 1.12)
    for ax, (family, setting) in zip(axes, cases):
        views, shape = [arrays[f"{family} {setting} {side}"] for side in ("first", "second")], shapes[family]
        if family == "known":
            views = [view[:, : np.prod(shape)].reshape(-1, *shape) for view in views]
        if views[0].ndim == 4 and views[0].shape[2:] == views[1].shape[2:]:
            pictures(ax, views, stretch=any(view.min() < -0.01 for view in views))
        else:
            for series, view in enumerate(views):
                lines = view[0].T if len(shape) == 2 and view.ndim == 3 else view[0].ravel()[:TABLE_INPUTS]
                ax.plot(lines, color=COLOURS[series], linewidth=0.8, marker="." if lines.ndim == 1 else None)
            ax.set(xticks=[], yticks=[])
        ax.set_title(f"{family}: {label(setting)}", fontsize=7)
    return figure


def inverted_u(
    families: Mapping[str, pd.DataFrame], chosen: Mapping[str, pd.DataFrame], entropies: Mapping[str, float]
) -> Figure:
    figure, axes = panels(len(families), height=2.05)
    for ax, (family, rows) in zip(axes, families.items()):
        _accuracy_against_mi(ax, rows, entropies[family], joined=True)
        best = chosen[family]
        plateau = [
            level["mi_bits"].mean()
            for setting, level in rows.groupby("setting")
            if exceeds(best["probe_accuracy"], level["probe_accuracy"], 0.01) != "supported"
            and (len(level) > 1 or setting == best["setting"].iloc[0])
        ]
        left, right = ax.get_xlim()
        pad = 0.03 * (right - left)
        shared = rows.groupby("setting")["mi_bits"].mean()
        low, high = min(plateau) - pad, max(plateau) + pad
        # A region that no setting reaches is left blank.
        fences = [left if shared.min() < low else low, low, high, right if shared.max() > high else high]
        for (name, colour), start, stop in zip(REGIONS.items(), fences, fences[1:]):
            ax.axvspan(start, stop, color=colour, linewidth=0, zorder=0, label=name)
        ax.set(title=family, xlim=(left, right))
    shared_legend(figure, axes[0])
    return figure


def _accuracy_against_mi(ax: Axes, rows: pd.DataFrame, entropy: float, joined: bool) -> None:
    if joined:
        means = crosses(ax, rows, "setting", "mi_bits", "probe_accuracy")
    else:
        kinds = rows["objective"]
        order = ("fixed", "unsupervised", "supervised", "semi")
        parts = [(series, kind) for series, kind in enumerate(order) if (kinds == kind).any()]
        means = pd.concat(
            crosses(ax, rows[kinds == kind], "setting", "mi_bits", "probe_accuracy", series, linestyle="", label=kind)
            for series, kind in parts
        )
    near_cap = means[rows.groupby("setting")["saturated"].any().reindex(means.index).astype(bool)]
    ax.plot(*near_cap.to_numpy().T, "o", color=GREY, markerfacecolor="none", markersize=8, label="near the cap, log K")
    ax.axvline(entropy, color=GREY, linestyle=":", label="I(x;y)")
    spaces = rows.groupby("setting")["space"].first()
    label_points(ax, means, [label(setting) if joined else spaces[setting] for setting in means.index])
    ax.set(xlabel="I_NCE (bits)", ylabel="probe accuracy")
    ax.yaxis.set_major_formatter(PercentFormatter(1, 0 if np.ptp(ax.get_ylim()) > 0.08 else 1))


def known(rows: pd.DataFrame, entropy: float) -> Figure:
    figure, (estimate, accuracy) = panels(2, 2, 2.2)
    estimate.axline((0, 0), slope=1, color=GREY, linestyle="--", label="the truth")
    estimate.axhline(rows["cap_bits"].iloc[0], color=GREY, linestyle="-.", label="the cap, log K")
    band(estimate, rows, "true_bits", "mi_bits", label="I_NCE")
    estimate.set(xlabel="true I(v1;v2) (bits)", ylabel="estimate (bits)", ylim=(-0.5, rows["cap_bits"].iloc[0] + 2))
    estimate.legend(loc="lower right")
    band(accuracy, rows, "true_bits", "probe_accuracy")
    accuracy.axvline(entropy, color=GREY, linestyle=":", label="I(x;y)")
    accuracy.set(xlabel="true I(v1;v2) (bits)", ylabel="probe accuracy")
    accuracy.yaxis.set_major_formatter(PercentFormatter(1, 0))
    accuracy.legend(loc="lower right")
    return figure


def tasks(probes: pd.DataFrame) -> Figure:
    figure, (ax,) = panels(1, 1, 0.7 + 0.24 * probes["setting"].nunique())
    groups = probes.groupby(["setting", "task"], sort=False)["probe_accuracy"]
    mean, deviation = (100 * values.unstack(sort=False) for values in (groups.mean(), groups.std().fillna(0)))
    text = mean.map("{:.1f}".format) + " ± " + deviation.map("{:.1f}%".format)
    sns.heatmap(mean, annot=text, fmt="", cmap="Blues", vmin=0, vmax=100, cbar=False, linewidths=1, ax=ax)
    ax.set(xlabel="the probe's task", ylabel="shared by the views")
    ax.tick_params(length=0, rotation=0)
    return figure


def splits(groups: Mapping[str, pd.DataFrame], entropies: Mapping[str, float]) -> Figure:
    figure, axes = panels(len(groups), 2, 2.7)
    for ax, (title, rows) in zip(axes, groups.items()):
        _accuracy_against_mi(ax, rows, entropies[title], joined=False)
        ax.set(title=title)
    shared_legend(figure, axes[0])
    return figure


def label_counts(groups: Mapping[str, Mapping[str, pd.DataFrame]]) -> Figure:
    figure, axes = panels(len(groups), max(2, len(groups)), 2.3)
    for ax, (dataset, curves) in zip(axes, groups.items()):
        for series, (name, rows) in enumerate(curves.items()):
            band(ax, rows, "labels", "probe_accuracy", series, label=name)
        log_axis(ax.xaxis, rows["labels"])
        ax.set(title=dataset, xlabel="labels", ylabel="probe accuracy", xticks=rows["labels"].unique(), ylim=(0, 1))
        ax.yaxis.set_major_formatter(PercentFormatter(1, 0))
    shared_legend(figure, axes[0])
    return figure
