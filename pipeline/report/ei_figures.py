"""Figures of the EI study."""

from typing import Any

import numpy as np
import pandas as pd

from pipeline.ei.settings import IN_PLANE, ablation_outcome
from pipeline.report.ei_claims import Cases
from pipeline.report.ei_measures import resolved
from pipeline.report.numbers import words
from pipeline.report.style import (
    COLOURS,
    GREY,
    Axes,
    Figure,
    as_percent,
    band,
    log_axis,
    panels,
    series_style,
    shared_legend,
)
from pipeline.report.terms import LOSSES
from pipeline.scores import Scores, interval_table

ZERO_LINE: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 0.8}


def edges(table: pd.DataFrame, claimed: dict[str, float]) -> Figure:
    groups = table.groupby(["activation", "overflow"], sort=False)
    figure, axes = panels(len(groups), 4, 1.8)
    for ax, ((activation, overflow), rows) in zip(axes, groups):
        for series, (bins, curve) in enumerate(rows.groupby("bins")):
            ax.plot(curve["weight"], curve["ei"], color=COLOURS[series % 8], label=f"{bins} bins")
        ax.axvline(claimed[activation], color=GREY, linestyle=":", label="claimed peak")
        ax.set(title=f"relu, {overflow}" if activation == "relu" else activation, xlabel="weight", ylabel="EI (bits)")
    shared_legend(figure, axes)
    return figure


def manifold(table: pd.DataFrame) -> Figure:
    figure, axes = panels(3, height=1.8)
    for ax, name in zip(axes, ("ei", "sensitivity", "degeneracy")):
        grid = table.pivot(index="weight_b", columns="weight_a", values=name)
        reach = 1.0 * grid.columns.max() * len(grid) / max(1, len(grid) - 1)
        image = ax.imshow(grid, "cividis", origin="lower", extent=(-reach, reach, -reach, reach), interpolation="none")
        figure.colorbar(image, shrink=0.85).outline.set_visible(False)  # type: ignore[operator]
        ax.set(title=f"{name.replace('ei', 'EI')} (bits)", xlabel="first weight", ylabel="second weight")
    return figure


def _through_training(
    ax: Axes, scores: Scores, rows: pd.DataFrame, column: str, series: int = 0, **options: Any
) -> None:
    """On a logarithmic axis, since some networks learn within a thousandth of their updates."""
    points = scores.along(rows[rows["step"] > 0], "step", column)
    band(ax, points, series, **{"markersize": 2} | options)
    ax.set(xlim=(points.index[0] / 1.3, points.index[-1] * 1.3))  # which a curve that is all missing would not give
    log_axis(ax.xaxis, points.index)
    ax.set(xlabel="updates")


def _layers(ax: Axes, scores: Scores, rows: pd.DataFrame, column: str, name: str) -> None:
    for layer, layer_rows in rows.groupby("layer"):
        _through_training(ax, scores, layer_rows, column, layer - 1, label=f"layer {layer}")
    ax.set(ylabel=f"{name} (bits)")


def _two_each(cases: Cases) -> tuple[Figure, list[Axes], list[tuple[Axes, Axes]]]:
    """Two panels for each network: one above the other where a row holds all networks, and else side by side."""
    figure, axes = panels(2 * len(cases), 4 if len(cases) < 3 else len(cases), 1.6)
    if axes[0].get_gridspec().ncols == len(cases):  # type: ignore[union-attr]
        return figure, axes, list(zip(axes, axes[len(cases) :]))
    return figure, axes, list(zip(axes[::2], axes[1::2]))


def training(scores: Scores, cases: Cases) -> Figure:
    figure, axes, pairs = _two_each(cases)
    for (loss, ei), (title, rows) in zip(pairs, cases.items()):
        for split, line in (("train", "-"), ("test", "--")):
            style: dict[str, Any] = {"color": GREY, "linestyle": line, "marker": "", "label": split}
            _through_training(loss, scores, rows[rows["layer"] == 1], f"{split}_loss", **style)
        loss.set(
            title=title,
            ylabel=LOSSES[rows["loss"].iloc[0]],
            ylim=(0, 1.15 * rows.loc[rows["step"] > 0, "test_loss"].max()),
        )
        if len(whole := resolved(rows)):
            _layers(ei, scores, whole, "ei", "EI")
        else:
            _layers(ei, scores, rows, "ei_parts", "EI_parts")
    shared_legend(figure, axes)
    return figure


def in_plane(plain: Axes, turned: Axes, rows: pd.DataFrame, **style: Any) -> None:
    plain.plot(rows["degeneracy"], rows["sensitivity"], **style)
    turned.plot((rows["sensitivity"] + rows["degeneracy"]) / 2, rows["ei"], **style)


def name_plane(plain: Axes, turned: Axes) -> None:
    plain.axline((0, 0), slope=1, label="EI = 0", zorder=0, **ZERO_LINE)
    turned.axhline(0, **ZERO_LINE)
    plain.set(xlabel="degeneracy (bits)", ylabel="sensitivity (bits)")
    turned.set(xlabel="(sens. + degen.) / 2", ylabel="EI (bits)")


def causal_planes(cases: Cases) -> Figure:
    figure, axes, pairs = _two_each(cases)
    for (plain, turned), (title, rows) in zip(pairs, cases.items()):
        for (layer, _), path in resolved(rows).groupby(["layer", "seed"]):
            in_plane(
                plain, turned, path, linewidth=0.7, markevery=[-1], label=f"layer {layer}", **series_style(layer - 1)
            )
        name_plane(plain, turned)
        plain.set(title=title)
    shared_legend(figure, axes)
    return figure


def information_planes(cases: Cases) -> Figure:
    if any(rows["ity"].notna().any() for rows in cases.values()):
        figure, axes, pairs = _two_each(cases)
    else:  # without labels
        figure, axes = panels(len(cases), 4, 1.6)
        pairs = [(ax, ax) for ax in axes]
    for (plane, through), (title, rows) in zip(pairs, cases.items()):
        for layer, own in rows.groupby("layer"):
            path, style = own.groupby("step")[list(IN_PLANE)].mean(), series_style(layer - 1)
            if plane is not through:
                plane.plot(path["ixt_lower"], path["ity"], linewidth=0.7, markevery=[-1], **style)
            ends = path[path.index > 0].rename(columns={"ixt_lower": "low", "ixt_upper": "high"})
            band(through, ends.assign(mean=ends["low"]), layer - 1, markersize=2, label=f"layer {layer}")
        plane.set(title=title, xlabel="I(X;T) ≥ (bits)", ylabel="I(T;Y) ≥ (bits)")
        log_axis(through.xaxis, ends.index)
        # An upper bound far beyond what the examples can show would flatten the lines.
        most = min(rows["ixt_upper"].max(), 2 * rows["ixt_lower"].max())
        through.set(xlabel="updates", ylabel="I(X;T) (bits)", ylim=(0, 1.05 * most + 0.01))
    shared_legend(figure, axes)
    return figure


def parts(scores: Scores, cases: Cases) -> Figure:
    figure, axes, pairs = _two_each(cases)
    for (summed, joint), (title, rows) in zip(pairs, cases.items()):
        _layers(summed, scores, rows, "ei_parts", "EI_parts")
        _layers(joint, scores, rows, "phi", "φ")
        joint.axhline(0, **ZERO_LINE)
        for ax in (summed, joint):
            ax.set(title=title)
    shared_legend(figure, axes)
    return figure


def convergence(scores: Scores, cases: Cases) -> Figure:
    figure, axes = panels(len(cases), 2, 1.7)
    for ax, (title, rows) in zip(axes, cases.items()):
        rows = rows.assign(excess=rows["counted"] - rows["ei"], limit=rows["extrapolated"] - rows["ei"])
        ax.axhline(0, label="nested sampling", **ZERO_LINE)
        band(ax, scores.along(rows, "samples", "excess"), label="counting")
        band(ax, scores.along(rows, "samples", "limit"), 1, marker="", label="extrapolated")
        log_axis(ax.xaxis, rows["samples"])
        ax.set(title=f"{title}, layer {rows['layer'].iloc[0]}", xlabel="samples", ylabel="estimate − EI (bits)")
    shared_legend(figure, axes)
    return figure


def ablation(scores: Scores, cases: Cases, table: pd.DataFrame) -> Figure:
    figure, axes, pairs = _two_each(cases)
    for (alone, together), (title, rows) in zip(pairs, cases.items()):
        for series, ranking in enumerate(table["ranking"].unique()):
            single = scores.of(rows, ablation_outcome(ranking)).interval
            bar = np.abs([[single.mean - single.low], [single.high - single.mean]])
            alone.errorbar(series, single.mean, bar, **series_style(series))
            points = interval_table({s: scores.of(rows, ablation_outcome(ranking, s)) for s in table["share"].unique()})
            band(together, points, series, label=words(ranking))
        alone.set(title=f"{title}, one edge", xlabel="ranking", xticks=[], xmargin=0.2)
        together.set(title=f"{title}, together", xlabel="share of edges cut")
        as_percent(together.xaxis)
        for ax in (alone, together):
            ax.set(ylabel="test accuracy")
            as_percent(ax.yaxis)
    shared_legend(figure, axes)
    return figure


def population(table: pd.DataFrame, measures: dict[str, str]) -> Figure:
    figure, axes = panels(len(measures), 3, 1.6)
    for ax, (measure, name) in zip(axes, measures.items()):
        for series, ((share, noise), rows) in enumerate(table.groupby(["data_share", "label_noise"])):
            label = f"data {share:.0%}, noise {noise:.0%}"
            ax.plot(rows[measure], rows["test_gap"], linestyle="", markersize=2.5, label=label, **series_style(series))
        if measure.endswith("norm"):
            log_axis(ax.xaxis, table[measure])
        ax.set(xlabel=f"{name} (bits)" if measure in ("ei", "sensitivity", "degeneracy") else name)
        ax.set(ylabel="train-test gap")
        as_percent(ax.yaxis)
    shared_legend(figure, axes)
    return figure
