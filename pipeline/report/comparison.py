"""One PDF over several experiments: what differs in their settings, their curves overlaid, and their verdicts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import Any

import pandas as pd

from pipeline.report.curves import Curve
from pipeline.report.document import TITLE, Section
from pipeline.report.matter import settings_text
from pipeline.report.render import typeset
from pipeline.report.settings import ReportSettings
from pipeline.report.style import COLOURS, Figure, as_percent, band, log_axis, panels, shared_legend
from pipeline.results import Results
from pipeline.studies import STUDIES

MOST_EXPERIMENTS = len(COLOURS)
PANELS_A_FIGURE = 6


@dataclass(frozen=True)
class Experiment:
    name: str
    source: str
    data: Mapping[str, Any]  # that block of its params
    studies: Mapping[str, Results]
    claims: list[dict[str, Any]]


def comparison(experiments: Sequence[Experiment], settings: ReportSettings) -> bytes:
    names = [experiment.name for experiment in experiments]
    sections = [_differences(experiments, names)]
    for study in STUDIES:
        if having := {e.name: e.studies[study] for e in experiments if study in e.studies}:
            sections.append(_overlays(study, having, names))
    if any(experiment.claims for experiment in experiments):
        sections.append(_verdicts(experiments, names))
    first_page = {"title": TITLE, "subtitle": f"A comparison of {', '.join(names)}.", "claims": []}
    return typeset(first_page | dict.fromkeys(["split", "caution", "footnote"], ""), sections, settings)["report.pdf"]


def _differences(experiments: Sequence[Experiment], names: list[str]) -> Section:
    out, parts = Section("What differs"), []
    blocks = [
        {"data": {"source": e.source, **e.data}} | {n: r.sweep["settings"] for n, r in e.studies.items()}
        for e in experiments
    ]
    for block in ("data", *STUDIES):
        having = {name: {block: own[block]} for name, own in zip(names, blocks) if block in own}
        part = pd.json_normalize(list(having.values())).set_axis(list(having)).T
        part = part.map(lambda value: "not set" if value != value else settings_text(value))
        parts.append(part[part.nunique(axis=1) > 1])
    table = pd.concat(parts).reindex(columns=names).fillna("")
    if table.empty:
        out.paragraph("No setting differs among the studies that they share.")
    else:
        rows = table.reset_index().to_numpy().tolist()
        out.table("settings", "The settings that differ.", ["Setting", *names], rows, text_columns=len(names) + 1)
    return out


def _overlays(study: str, having: Mapping[str, Results], names: list[str]) -> Section:
    out, curves_of = Section(STUDIES[study].question, study), STUDIES[study].curves
    curves: dict[str, dict[str, Curve]] = defaultdict(dict)
    for name, results in having.items():
        for curve in curves_of(results) if curves_of else []:
            curves[curve.title][name] = curve
    caption = "Bands are 95% intervals over seeds and, where the figure is a mean over them, test examples."
    if seeds_only := [name for name, results in having.items() if "outcomes.npz" not in results.files]:
        caption += f" Those of {', '.join(seeds_only)} cover seeds alone, as no outcomes were kept there."
    for number, overlays in enumerate(batched(curves.values(), PANELS_A_FIGURE)):
        out.figure(str(number), partial(_draw, overlays, names), caption)
    headlines = pd.DataFrame(
        {name: pd.Series(results.sweep.get("headline", {}), dtype=object) for name, results in having.items()}
    )
    rows = headlines.map(lambda value: "" if pd.isna(value) else settings_text(value)).reset_index().to_numpy().tolist()
    out.table("metrics", f"Means over seeds, as in metrics/{study}.json.", ["Metric", *having], rows)
    return out


def _draw(overlays: Sequence[dict[str, Curve]], names: list[str]) -> Figure:
    figure, axes = panels(len(overlays), height=1.75)
    for ax, curves in zip(axes, overlays):
        for name, curve in curves.items():
            band(ax, curve.points, names.index(name), label=name)
        ax.set(title=curve.title, xlabel=curve.x_label, ylabel=curve.y_label)
        if curve.log_x:
            log_axis(ax.xaxis, [x for curve in curves.values() for x in curve.points.index])
        if curve.is_share:
            as_percent(ax.yaxis)
    shared_legend(figure, axes)
    return figure


def _verdicts(experiments: Sequence[Experiment], names: list[str]) -> Section:
    out = Section("Verdicts")
    texts = {claim["id"]: claim["claim"] for experiment in experiments for claim in experiment.claims}
    verdicts = [{claim["id"]: claim["verdict"] for claim in experiment.claims} for experiment in experiments]
    rows = [[text, *(found.get(name, "") for found in verdicts)] for name, text in texts.items()]
    out.table(
        "verdicts", "As each experiment's last report gave them.", ["Claim", *names], rows, text_columns=len(names) + 1
    )
    return out
