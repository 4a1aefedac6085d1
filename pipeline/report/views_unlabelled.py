"""The choice of views without labels: the whole section where there are none, and its cost where there are."""

from typing import Any

import pandas as pd

from pipeline.report.document import Drawings, Section
from pipeline.report.numbers import label, percent, shown, signed
from pipeline.report.terms import TERMS
from pipeline.results import Results
from pipeline.seeds import whole_settings
from pipeline.views.settings import Settings

figures = Drawings("pipeline.report.views_figures")
RULE = (
    "the effective rank of the encoder's features (RankMe), times 4s(1 − s), where s is I_NCE on validation as a share "
    "of its cap"
)


def encoders_in_words(tables: Results, settings: Settings) -> str:
    """Sentences for the section's opening, each after a space."""
    params = [run["params"] for run in tables.sweep["runs"].values()]
    text = ""
    if any(run.get("embedded_at") is not None for run in params):
        text += (
            " Views are drawn before the frozen model, a few of each picture and the same for all seeds; the raw input "
            "is that model's features."
        )
    if any(run.get("encoder") == "own" for run in params):
        text += f" The encoder is the module of {settings.encoder}."
    if len(left_out := tables["left_out"]):
        needs = left_out.groupby("needs", sort=False)["family"].agg(", ".join)
        text += f" Left out, with what they need: {'; '.join(f'{names} ({need})' for need, names in needs.items())}."
    return text


def _named(rows: pd.DataFrame) -> str:
    return f"{rows['family'].iloc[0]} at {label(rows['setting'].iloc[0])}"


def cost_of_no_labels(out: Section, tables: Results) -> None:
    chosen, scores = tables["chosen"].query("dataset == 'main'"), tables.scores
    informed, blind = (chosen[chosen["best_of"] == by] for by in ("dataset", "without labels"))
    if blind.empty:
        return
    text = f"Without labels, views are scored by {RULE}. The choice would then be "
    if _named(blind) == _named(informed):
        out.paragraph(f"{text}the same.")
        return
    best, found = (scores.of(rows, "probe_accuracy") for rows in (informed, blind))
    out.paragraph(
        f"{text}{_named(blind)}. In the sweep its test {TERMS[scores.task].accuracy} is {percent(found)}, and that of "
        f"{_named(informed)} {percent(best)}: it gives up {signed(best - found)}."
    )


def section(out: Section, tables: Results, settings: Settings, about: dict[str, Any]) -> Section:
    scores, chosen = tables.scores, tables["chosen"]
    if chosen.empty or (final := chosen[chosen["best_of"] == "final"]).empty:
        out.paragraph(out.answer)
        return out
    found = (
        f"their features have an effective rank of {shown(scores.of(final, 'effective_rank'), 1)}, and new pairs share "
        f"at least {shown(scores.of(final, 'mi_bits'), 1, 'bits')}"
    )
    if len(tables["recommended"]):
        out.answer = (
            f"Use {_named(final)}: {found}. Without labels, this is no proof that they serve your task. "
            "results/views/model.safetensors has these views and their encoder."
        )
    else:
        out.answer = (
            f"No views are recommended, as the best do not clearly share anything. With {_named(final)}, {found}."
        )
    out.paragraph(
        f"Encoders learn by InfoNCE to match two views of an example, for {settings.steps:,} steps. There are no "
        f"labels to probe with, so views are scored by {RULE}. That rank is the exponential of the entropy of the "
        "features' singular values; alone, it favours the mildest views. The score is a rule of thumb. Its best views, "
        f"unless they are identical, are trained again for {settings.final_factor * settings.steps:,} steps."
        f"{encoders_in_words(tables, settings)}"
    )
    table, best = whole_settings(tables.main, ["family", "setting"]), chosen[chosen["best_of"] == "family"]
    out.figure(
        "score",
        figures.blind_scores(
            {
                family: tuple(scores.along(rows, "setting", name) for name in ("mi_bits", "blind_score"))
                for family, rows in table.groupby("family", sort=False)
            }
        ),
        "The score against what the views share on test pairs, labelled by setting. Look for a peak between the ends.",
    )
    out.table(
        "families",
        "Each family at its setting of highest score.",
        ["Family", "Setting", "I(v1;v2) ≥", "Effective rank", "Score"],
        [
            [
                family,
                label(rows["setting"].iloc[0]),
                *(shown(scores.of(rows, n), 1) for n in ("mi_bits", "effective_rank", "blind_score")),
            ]
            for family, rows in best.groupby("family", sort=False)
        ],
        text_columns=2,
    )
    cases = list(dict.fromkeys(zip(best["family"], best["setting"])))
    shapes = dict.fromkeys(best["family"], about["datasets"]["main"]["shape"])
    out.figure("examples", figures.examples(cases, tables.arrays("examples"), shapes), "Pairs of those views.")
    return out
