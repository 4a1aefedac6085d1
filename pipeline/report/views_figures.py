"""Figures of the views study."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
import seaborn as sns

from pipeline.mi.intervals import Outcomes
from pipeline.report.labels import label_points
from pipeline.report.numbers import label, percent
from pipeline.report.style import (
    COLOURS,
    GREY,
    Axes,
    Figure,
    as_percent,
    band,
    crosses,
    dots,
    log_axis,
    panels,
    pictures,
    shared_legend,
)
from pipeline.report.views_levels import BOTH, EXCESS, MISSING, SWEET, Level, Swept, best_of
from pipeline.scores import interval_table

Controls = Mapping[str, Outcomes]
REGIONS = {MISSING: "#fdf0e3", SWEET: "#d3efe4", EXCESS: "#e6f0f8", BOTH: "#f3e6ef"}
KINDS = ("fixed", "whitened", "unsupervised", "supervised", "semi")
CONTROL_LINES = ("--", "-.")
TABLE_INPUTS = 24  # that a picture of a row shows


def examples(cases: list[tuple[str, str]], arrays: Mapping[str, np.ndarray], shapes: Mapping[str, list[int]]) -> Figure:
    """`shapes` gives each family's example shape."""
    figure, axes = panels(len(cases), 4, 1.0)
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
            ax.set_axis_off()
        ax.set_title(f"{family}: {label(setting)}", fontsize="small")
    return figure


def _table(levels: Sequence[Level], name: str) -> pd.DataFrame:
    return interval_table({level.name: getattr(level, name) for level in levels})


def _columns(count: int) -> int:
    return 4 if count in (4, 7, 8) else min(3, max(2, count))


def inverted_u(families: list[Swept]) -> Figure:
    figure, axes = panels(len(families), _columns(len(families)), 1.9)
    named = []
    for ax, family in zip(axes, families):
        levels = family.levels
        points = crosses(ax, _table(levels, "shared"), _table(levels, "accuracy"))
        named.append((ax, points.sort_values("y", ascending=False)))  # the best get their labels first
        _mark(ax, family)
        if best_of(levels).learned:
            ax.axvline(family.task.mean, color=GREY, linestyle=":", label="I(x;y)")
            _shade(ax, levels, family.task.mean)
    shared_legend(figure, axes)
    label_points(figure, named)
    return figure


def _shade(ax: Axes, levels: list[Level], task_bits: float) -> None:
    """Each setting colours the stretch that is nearer to it than to any other."""
    (left, right), ordered = ax.get_xlim(), sorted(levels, key=lambda level: level.shared.mean)
    fences = [left, *((a.shared.mean + b.shared.mean) / 2 for a, b in pairwise(ordered)), right]
    for level, (start, stop) in zip(ordered, pairwise(fences)):
        region = level.region(task_bits)
        ax.axvspan(start, stop, color=REGIONS[region], linewidth=0, antialiased=False, zorder=0, label=region)
    ax.set(xlim=(left, right))


def _mark(ax: Axes, family: Swept) -> None:
    levels, controls = family.levels, family.controls
    for name, marker, marked in (
        ("near the cap", "o", [level for level in levels if level.saturated and not level.identical]),
        ("identical views", "s", [level for level in levels if level.identical]),
    ):
        if marked:
            x, y = [level.shared.mean for level in marked], [level.accuracy.mean for level in marked]
            ax.plot(x, y, marker, color=GREY, markerfacecolor="none", markersize=7, markeredgewidth=0.6, label=name)
    for (name, accuracy), line in zip(controls.items(), CONTROL_LINES):
        ax.axhline(accuracy.mean, color="black", linestyle=line, linewidth=0.7, label=name)
    ax.margins(0.12)
    ax.set(title=family.name, xlabel="I(v1;v2) ≥ (bits)", ylabel=f"probe {family.score}")
    as_percent(ax.yaxis)


def information(families: list[Swept]) -> Figure:
    figure, axes = panels(len(families), _columns(len(families)), 1.5)
    for ax, family in zip(axes, families):
        levels = family.levels
        for series, (name, title) in enumerate((("shared", "I(v1;v2)"), ("of_label", "I(v;y)"))):
            band(ax, _table(levels, name).reset_index(drop=True), series, label=title)
        ax.axhline(family.task.mean, color=GREY, linestyle=":", label="I(x;y)")
        ax.set_xticks(range(len(levels)), [level.name for level in levels], rotation=90 if len(levels) > 4 else 0)
        ax.set(title=family.name, xlabel="setting", ylabel="bits")
    shared_legend(figure, axes)
    return figure


def known(family: Swept, cap: float) -> Figure:
    levels, true_bits = family.levels, [level.true_bits for level in family.levels]
    figure, (estimate, accuracy) = panels(2, 2, 1.8)
    estimate.axline((0, 0), slope=1, color=GREY, linestyle="--", label="the truth")
    estimate.axhline(cap, color=GREY, linestyle="-.", label="the cap")
    band(estimate, _table(levels, "shared").set_axis(true_bits))
    estimate.set(xlabel="true I(v1;v2) (bits)", ylabel="lower bound (bits)", ylim=(-0.5, cap + 2))
    band(accuracy, _table(levels, "accuracy").set_axis(true_bits))
    accuracy.axvline(family.task.mean, color=GREY, linestyle=":", label="I(x;y)")
    accuracy.set(xlabel="true I(v1;v2) (bits)", ylabel="probe accuracy")
    as_percent(accuracy.yaxis)
    shared_legend(figure, [estimate, accuracy])
    return figure


def tasks(accuracy: Mapping[tuple[str, str], Outcomes]) -> Figure:
    found = pd.Series(accuracy).unstack(0, sort=False)
    figure, (ax,) = panels(1, 1, 0.5 + 0.2 * len(found))
    text, means = found.map(lambda cell: str(percent(cell, 0))), found.map(lambda cell: cell.mean)
    if figure.get_figwidth() < 5:
        text, means.index = text.map(lambda cell: cell.replace(" ", "\n", 1)), means.index.str.replace("+", "\n")
        figure.set_figheight(2 * figure.get_figheight())
    sns.heatmap(means, annot=text, fmt="", cmap="Blues", vmin=0, vmax=1, cbar=False, linewidths=1, ax=ax)
    ax.set(xlabel="the probe's task", ylabel="shared")
    ax.tick_params(length=0, rotation=0)
    return figure


def splits(groups: Mapping[str, tuple[list[Level], Controls]], score: str) -> Figure:
    heights = [0.6 + 0.12 * len(levels) for levels, _ in groups.values()]
    figure, axes = panels(2 * len(groups), 2, float(np.mean(heights)), sharey="row")
    if grid := axes[0].get_gridspec():
        grid.set_height_ratios(np.repeat([len(levels) for levels, _ in groups.values()], grid.nrows // len(groups)))
    for accuracy, shared, (title, (levels, controls)) in zip(axes[::2], axes[1::2], groups.items()):
        levels = sorted(levels, key=lambda level: KINDS.index(level.kind))
        for ax, name in ((accuracy, "accuracy"), (shared, "shared")):
            dots(ax, _table(levels, name), [KINDS.index(level.kind) for level in levels])
        for (name, control), line in zip(controls.items(), CONTROL_LINES):
            accuracy.axvline(control.mean, color="black", linestyle=line, linewidth=0.7, label=name)
        accuracy.set(title=title, xlabel=f"probe {score}")
        shared.set(xlabel="I(v1;v2) ≥ (bits)")
        as_percent(accuracy.xaxis)
    shared_legend(figure, axes)
    return figure


def blind_scores(families: Mapping[str, tuple[pd.DataFrame, pd.DataFrame]]) -> Figure:
    """Each family has what its settings share, and their score."""
    figure, axes = panels(len(families), _columns(len(families)), 1.9)
    named = []
    for ax, (family, (shared, score)) in zip(axes, families.items()):
        named.append((ax, crosses(ax, shared, score).rename(index=label)))
        ax.margins(0.12)
        ax.set(title=family, xlabel="I(v1;v2) ≥ (bits)", ylabel="score without labels")
    label_points(figure, named)
    return figure


def label_counts(groups: Mapping[str, Mapping[str, pd.DataFrame]], score: str) -> Figure:
    figure, axes = panels(len(groups), max(2, len(groups)), 2.0, sharey=True)
    for ax, (dataset, curves) in zip(axes, groups.items()):
        for series, (name, points) in enumerate(curves.items()):
            band(ax, points, series, label=name)
        log_axis(ax.xaxis, points.index)
        ax.set(title=dataset, xlabel="labels", xticks=points.index, ylim=(0, 1))
        as_percent(ax.yaxis)
        if ax.get_subplotspec().is_first_col():  # type: ignore[union-attr]
            ax.set(ylabel=f"probe {score}")
    shared_legend(figure, axes)
    return figure
