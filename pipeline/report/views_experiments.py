"""The views section's experiments, each with its figures and claims."""

from collections.abc import Mapping

import pandas as pd

from pipeline.report import views_claims as claims
from pipeline.report.document import Drawings, Section
from pipeline.report.numbers import label
from pipeline.report.terms import TERMS
from pipeline.report.views_levels import CONTROLS, DATASETS, Swept, best_of
from pipeline.scores import Scores, interval_table
from pipeline.views.settings import Settings, probe_outcome

figures = Drawings("pipeline.report.views_figures")
SPLITS = {"colour": "colour channels", "series": "channels of a series"}


def inverted_u(out: Section, families: list[Swept], winner: str | None) -> None:
    out.heading("The inverted U")
    out.figure(
        "u",
        figures.inverted_u(families),
        "Test accuracy against what the views share, labelled by setting, with both controls. Look for a peak between "
        "the ends, leaving identical views aside. At the sweet spot, I(v1;v2) is within a quarter of I(x;y) and each "
        "view keeps three quarters of it. Information is missing where either is lower, and in excess where I(v1;v2) "
        "is higher. Ringed points lie near their bound's cap, so their views may share far more.",
    )
    if measured := [family for family in families if family.name != "known"]:
        out.figure(
            "information",
            figures.information(measured),
            "What the views share with each other, and what the poorer of them says of the label. At the sweet spot "
            "both meet the dotted line. All three are lower bounds, by networks with this study's budget.",
        )
    for family in families:
        claims.judge_u(out, family)
    for family in measured:
        claims.judge_sweet_spot(out, family, first_page=family.name == winner)


def known(out: Section, family: Swept, cap_bits: float) -> None:
    out.heading("Views of known information")
    out.figure(
        "known",
        figures.known(family, cap_bits),
        "Two examples share their class with some probability, and beyond that some random bits. These views pair by "
        "label: they are an instrument, not a method. How far the bound falls short, and the U on the true axis. "
        "That axis takes the example to decide its class, so that I(x;y) is H(y).",
    )
    claims.judge_sweet_spot(out, family, first_page=True)


def scenes(out: Section, scores: Scores, probes: pd.DataFrame, family: Swept) -> None:
    most = probes["labels"].max()
    accuracy = {
        (task.replace("class", "digit"), shared): scores.of(rows, probe_outcome(task, most))
        for (task, shared), rows in probes[probes["labels"] == most].groupby(["task", "setting"], sort=False)
    }
    out.heading("The best views depend on the task")
    out.figure(
        "tasks",
        figures.tasks(accuracy),
        "Test accuracy on scenes of a digit at a position on a background, after three times the steps. Read down a "
        "column to see which shared factors serve that task, and along a row to see what one factor crowds out.",
    )
    alone = {task for task, shared in accuracy if task == shared}
    if len(alone) > 1:
        claims.judge_tasks(
            out, {case: found for case, found in accuracy.items() if set(case) <= alone}, best_of(family.levels).learned
        )


def splits(out: Section, families: list[Swept], table: pd.DataFrame, pictures: Mapping, shapes: Mapping) -> None:
    """`families` are those that split channels, and `table` has the rows of their settings."""
    homes = {family.channels_of: family for family in families}
    levels = {kind: [level for f in families if f.channels_of == kind for level in f.levels] for kind in homes}
    out.heading("Fixed and learned splits of channels")
    out.figure(
        "splits",
        figures.splits(
            {SPLITS[kind]: (levels[kind], home.controls) for kind, home in homes.items()}, families[0].score
        ),
        "Channel 1 against the rest, by the space that the split or its generator starts from. The generator ends in "
        "a whitening, so each input whitened alone is the control for what was learned from it. Fresh encoders are "
        "trained on the frozen views: learned views that share less than their control really do.",
    )
    shown = {(family.name, level.name) for family in families for level in family.levels}
    cases = [case for case in dict.fromkeys(zip(table["family"], table["setting"])) if case in shown]
    caption = "The views of each fixed and learned split, for the first seed."
    out.figure("learned", figures.examples(cases, pictures, shapes), caption)
    for kind, home in homes.items():
        claims.judge_learned(out, kind, levels[kind], first_page=home.dataset != "mixtures")


def label_counts(out: Section, scores: Scores, chosen: pd.DataFrame, probes: pd.DataFrame, settings: Settings) -> None:
    groups = {}
    for dataset, rows in chosen.groupby("dataset", sort=False):
        best, here = rows.iloc[0], probes[probes["dataset"] == dataset]
        named = {"best views": (best["family"], best["setting"])} | {
            words: ("control", name) for name, words in CONTROLS.items()
        }
        curves = {}
        for name, (family, setting) in named.items():
            counts = here[(here["family"] == family) & (here["setting"] == setting)].groupby("labels")
            curves[name] = interval_table({n: scores.of(runs, probe_outcome("class", n)) for n, runs in counts})
        groups[f"{DATASETS[dataset]}\n{best['family']} {label(best['setting'])}"] = curves
    if groups:
        out.heading("Few labels, and controls")
        out.figure(
            "labels",
            figures.label_counts(groups, TERMS[scores.task].accuracy),
            "The best views of each dataset at several label counts. Training has helped only where they beat both "
            f"controls. Every choice saw at most {settings.validation_labels:,} validation labels, and a supervised "
            f"generator {settings.labels:,} training labels at every count.",
        )
