"""The figures and the PDF of one model's layers, from the table of `measure_model`."""

import re
from functools import partial

import pandas as pd

from pipeline.ei.model import remarks_on
from pipeline.report.document import TITLE, Section
from pipeline.report.ei_figures import in_plane, name_plane
from pipeline.report.numbers import number
from pipeline.report.render import typeset
from pipeline.report.settings import ReportSettings
from pipeline.report.style import Figure, log_axis, panels, series_style, shared_legend, themed

MOST_KINDS = 8


def model_pdf(table: pd.DataFrame, name: str, example: str) -> bytes:
    out = Section("Effective information by layer", "ei")
    out.paragraph(
        "A layer's inputs are forced to be independent and uniform, and inputs and outputs are cut into bins. EI is "
        "the "
        "mutual information between the two vectors. Sensitivity sums that of single edges, and degeneracy is "
        "sensitivity less EI. The null is the same layer with its weights in a random order. A convolution is its "
        "kernel."
    )
    if len(measured := table.dropna(subset="ei").assign(depth=lambda rows: rows.index + 1)):
        caption = "EI against depth, within two standard errors. Crosses are the null."
        out.figure("depth", partial(against_depth, measured), caption)
        caption = "The causal plane, as it is and with the line EI = 0 turned flat. Numbers are depths."
        out.figure("plane", partial(causal_plane, measured), caption)
    out.table(
        "layers",
        "Every layer, in bits. SE is the standard error of EI, and Beyond the share of outputs past their range.",
        ["", "Layer", "Then", "Size", "EI", "SE", "An output", "Null", "Sensitivity", "Beyond"],
        [_line(depth, row) for depth, (_, row) in enumerate(table.iterrows(), 1) if pd.notna(row["ei_parts"])],
        text_columns=3,
    )
    if len(remarks := remarks_on(table)):
        out.bullets(remarks)
    first_page = {"title": TITLE, "subtitle": name, "split": example, "caution": "", "claims": [], "footnote": ""}
    return typeset(first_page, [out], ReportSettings())["report.pdf"]


def _line(depth: int, row: pd.Series) -> list[object]:
    figures = (("ei", 1), ("ei_stderr", 2), ("ei_per_output", 2), ("ei_shuffled", 1), ("sensitivity", 0))
    name = row["layer"].replace(".", ".\u200b")  # where a line may break
    size, beyond = f"{row['inputs']}→{row['outputs']}", f"{row['beyond_range']:.0%}"
    return [depth, name, row["activation"], size, *(number(row[column], digits) for column, digits in figures), beyond]


def _kinds(table: pd.DataFrame) -> pd.Series:
    """Layers that recur in every block, such as `attention.query`, share a colour."""
    kinds = table["layer"].map(lambda name: re.split(r"(?:^|\.)\d+\.", name)[-1])
    kinds = kinds.where(kinds.map(kinds.value_counts()) > 1, "other")
    return kinds if 1 < kinds.nunique() <= MOST_KINDS else "then " + table["activation"]


def against_depth(table: pd.DataFrame) -> Figure:
    figure, axes = panels(2, 1, 1.7, sharex=True)
    for ax, by_output in zip(axes, (False, True)):
        for series, (kind, rows) in enumerate(table.groupby(_kinds(table), sort=False)):
            scale, style = rows["outputs"].astype(float) if by_output else 1, series_style(series)
            ax.errorbar(
                rows["depth"], rows["ei"] / scale, 2 * rows["ei_stderr"] / scale, linewidth=0.7, label=kind, **style
            )
            ax.plot(rows["depth"], rows["ei_shuffled"] / scale, "x", color=style["color"], markeredgewidth=0.6)
        ax.set(ylabel="EI an output (bits)" if by_output else "EI (bits)", ylim=(0, None))
    axes[1].set(xlabel="depth")
    axes[1].locator_params("x", integer=True)
    shared_legend(figure, axes)
    return figure


def causal_plane(table: pd.DataFrame) -> Figure:
    figure, (plain, turned) = panels(2, 2, 2.6)
    for series, (kind, rows) in enumerate(table.groupby(_kinds(table), sort=False)):
        in_plane(plain, turned, rows, linestyle="", label=kind, **series_style(series))
    for _, row in table.iterrows():
        place = (row["sensitivity"] + row["degeneracy"]) / 2, row["ei"]
        turned.annotate(str(row["depth"]), place, (2, 2), textcoords="offset points", fontsize="xx-small")
    name_plane(plain, turned)
    shared_legend(figure, [plain])
    return figure


def tracked(table: pd.DataFrame) -> Figure:
    """Of `Tracker.table`. A path's mark is its end."""
    with themed(ReportSettings()):
        figure, (curves, plain, turned) = panels(3, 3, 2.4)
        for series, (layer, rows) in enumerate(table.dropna(subset="ei").groupby("layer", sort=False)):
            curves.errorbar(
                rows["step"], rows["ei"], 2 * rows["ei_stderr"], label=f"layer {layer}", **series_style(series)
            )
            in_plane(plain, turned, rows, linewidth=0.7, markevery=[-1], **series_style(series))
        log_axis(curves.xaxis, table["step"])
        curves.set(xlabel="updates", ylabel="EI (bits)")
        name_plane(plain, turned)
        shared_legend(figure, [curves])
    return figure
