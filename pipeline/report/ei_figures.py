"""Figures of the EI study."""

import pandas as pd
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from pipeline.report.document import words
from pipeline.report.ei_claims import Cases
from pipeline.report.style import COLOURS, GREY, MARKERS, Axes, Figure, band, log_axis, panels, shared_legend, short


def edges(table: pd.DataFrame, claimed: dict[str, float]) -> Figure:
    groups = table.groupby(["activation", "overflow"], sort=False)
    figure, axes = panels(len(groups), 4, sharey=True)
    for ax, ((activation, overflow), rows) in zip(axes, groups):
        for series, (bins, curve) in enumerate(rows.groupby("bins")):
            ax.plot(curve["weight"], curve["ei"], color=COLOURS[series % 8], label=f"{bins} bins")
        ax.axvline(claimed[activation], color=GREY, linestyle=":", label="claimed peak")
        ax.set(title=f"relu, {overflow}" if activation == "relu" else activation, xlabel="weight")
    axes[0].set(ylabel="EI (bits)")
    shared_legend(figure, axes[0])
    return figure


def manifold(table: pd.DataFrame) -> Figure:
    figure, axes = panels(3, height=1.95)
    for ax, name in zip(axes, ("ei", "sensitivity", "degeneracy")):
        grid = table.pivot(index="weight_b", columns="weight_a", values=name)
        reach = 1.0 * grid.columns.max() * len(grid) / max(1, len(grid) - 1)
        image = ax.imshow(grid, "cividis", origin="lower", extent=(-reach, reach, -reach, reach), interpolation="none")
        figure.colorbar(image, shrink=0.85).outline.set_visible(False)  # type: ignore[operator]
        ax.set(title=f"{name.replace('ei', 'EI')} (bits)", xlabel="first weight", ylabel="second weight")
    return figure


def _updates(ax: Axes) -> None:
    ax.set(xlabel="updates")
    ax.xaxis.set_major_locator(MaxNLocator(4))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: short(value)))


def _layers(ax: Axes, rows: pd.DataFrame, column: str) -> None:
    resolved = rows[rows.groupby(["layer", "step"])[column].transform("count") == rows["seed"].nunique()]
    for layer, layer_rows in resolved.groupby("layer"):
        band(ax, layer_rows, "step", column, layer - 1, label=f"layer {layer}", markersize=2.5)
    _updates(ax)


def _deepest(axes: list[Axes]) -> Axes:
    return max(axes, key=lambda ax: len(ax.get_legend_handles_labels()[1]))


def training(cases: Cases) -> Figure:
    columns = max(3, len(cases))
    figure, axes = panels(2 * columns, columns, 1.65)
    for loss, ei, (title, rows) in zip(axes, axes[columns:], cases.items()):
        for split, line in (("train", "-"), ("test", "--")):
            band(
                loss,
                rows[rows["layer"] == 1],
                "step",
                f"{split}_loss",
                color=GREY,
                linestyle=line,
                marker="",
                label=split,
            )
        _updates(loss)
        loss.set(title=title, xlabel="", ylabel="squared error")
        _layers(ei, rows, "ei")
        ei.set(ylabel="EI (bits)")
    for spare in axes[len(cases) : columns] + axes[columns + len(cases) :]:
        spare.set_visible(False)
    axes[0].legend()
    shared_legend(figure, _deepest(axes[columns:]))
    return figure


def causal_planes(cases: Cases) -> Figure:
    figure, axes = panels(len(cases), height=1.95)
    for ax, (title, rows) in zip(axes, cases.items()):
        # The plane of (degeneracy, sensitivity), turned so that the line EI = 0 lies flat.
        rows = rows.assign(along=(rows["sensitivity"] + rows["degeneracy"]) / 2)
        ax.axhline(0, color=GREY, linestyle="--", linewidth=0.8, label="EI = 0")
        for layer, layer_rows in rows.groupby("layer"):
            colour, marker = COLOURS[(layer - 1) % 8], MARKERS[(layer - 1) % 8]
            for seed, path in layer_rows.groupby("seed"):
                name = f"layer {layer}" if seed == rows["seed"].min() else None
                ax.plot(
                    path["along"], path["ei"], color=colour, linewidth=0.8, marker=marker, markevery=[-1], label=name
                )
        ax.set(title=title, xlabel="(sens. + degen.) / 2 (bits)", ylabel="EI (bits)")
    shared_legend(figure, _deepest(axes))
    return figure


def parts(cases: Cases) -> Figure:
    figure, axes = panels(3 * len(cases), height=1.8)
    for number, (title, rows) in enumerate(cases.items()):
        row = axes[3 * number : 3 * number + 3]
        for ax, (column, name) in zip(row, {"ei": "EI", "ei_parts": "EI_parts", "phi": "φ"}.items()):
            _layers(ax, rows, column)
            ax.set(title=title, ylabel=f"{name} (bits)")
        row[2].axhline(0, color=GREY, linestyle="--", linewidth=0.8)
    shared_legend(figure, _deepest(axes))
    return figure


def convergence(cases: Cases) -> Figure:
    figure, axes = panels(len(cases), 2)
    for ax, (title, rows) in zip(axes, cases.items()):
        rows = rows.assign(excess=rows["counted"] - rows["ei"], limit=rows["extrapolated"] - rows["ei"])
        ax.axhline(0, color=GREY, linestyle="--", linewidth=0.8, label="nested sampling")
        band(ax, rows, "samples", "excess", label="counting")
        band(ax, rows, "samples", "limit", 1, marker="", label="counting, extrapolated")
        log_axis(ax.xaxis, rows["samples"])
        ax.set(title=f"{title}, layer {rows['layer'].iloc[0]}", xlabel="samples", ylabel="estimate − EI (bits)")
    shared_legend(figure, axes[0])
    return figure


def ablation(cases: Cases) -> Figure:
    figure, axes = panels(len(cases), 2)
    for ax, (title, rows) in zip(axes, cases.items()):
        for series, (ranking, curve) in enumerate(rows.groupby("ranking", sort=False)):
            band(ax, curve, "share", "accuracy", series, label=words(ranking))
        ax.set(title=title, xlabel="share of each layer's edges cut", ylabel="test accuracy")
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_formatter(PercentFormatter(1, 0))
    shared_legend(figure, axes[0])
    return figure
