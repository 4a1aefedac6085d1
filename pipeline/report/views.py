"""The views section: its answer, text and tables."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from pipeline.report import views_experiments as experiments
from pipeline.report import views_unlabelled as unlabelled
from pipeline.report.chance import nothing_learned
from pipeline.report.document import Drawings, Section
from pipeline.report.numbers import label, percent, shown, signed
from pipeline.report.terms import OF_NUMBERS, TERMS
from pipeline.report.views_levels import DATASETS, Swept, best_of, families_of
from pipeline.results import Results
from pipeline.scores import Scores
from pipeline.views.settings import Settings

figures = Drawings("pipeline.report.views_figures")


def section(tables: Results, settings: Settings, about: dict[str, Any]) -> Section:
    out, scores = Section("Contrastive views", "views", "Which views to train on?"), tables.scores
    out.answer = "No family that could be recommended finished on the main data."
    if scores.task == "none":
        return unlabelled.section(out, tables, settings, about)
    if not (families := families_of(tables, about["datasets"]["main"]["entropy_bits"])):
        out.paragraph(out.answer)
        return out
    chosen, probes = tables["chosen"], tables["probes"]
    _opening(out, tables, settings, int(chosen["labels"].max()), about["own"])
    final, winner = chosen[chosen["best_of"] == "final"], None
    if len(final):
        winner = final["family"].iloc[0]
        out.answer = _answer(tables, final, families[winner])
        _final(out, scores, final, families[winner], settings)

        unlabelled.cost_of_no_labels(out, tables)

    shapes = {name: about["datasets"][family.dataset]["shape"] for name, family in families.items()}
    best, pictures = chosen[chosen["best_of"] == "family"].drop_duplicates("family"), tables.arrays("examples")
    out.figure(
        "examples",
        figures.examples(list(zip(best["family"], best["setting"])), pictures, shapes),
        "Pairs of views at each family's best setting on validation. For images, the first view is above the second. "
        "For series and tables, one example's first view is blue and its second orange.",
    )
    _families(out, families.values(), TERMS[scores.task].accuracy)
    if ordered := [family for family in families.values() if family.ordered]:
        experiments.inverted_u(out, ordered, winner)
    if "known" in families:
        experiments.known(out, families["known"], tables.main.query("family == 'known'")["cap_bits"].max())
    if "scenes" in families:
        experiments.scenes(out, scores, probes[probes["family"] == "scenes"], families["scenes"])
    if splitting := [family for family in families.values() if family.channels_of]:
        experiments.splits(out, splitting, tables.main, pictures, shapes)
    of_datasets = chosen[chosen["best_of"] == "dataset"]
    experiments.label_counts(out, scores, of_datasets, probes[probes["task"] == "class"], settings)
    return out


def _answer(tables: Results, final: pd.DataFrame, family: Swept) -> str:
    scores = tables.scores
    setting, accuracy = label(final["setting"].iloc[0]), scores.of(final, "probe_accuracy")
    views = f"{final['family'].iloc[0]} at {setting}"
    if not scores.beats_chance(final, "probe_accuracy"):
        return f"{nothing_learned(scores, final, 'probe_accuracy', f'a probe on {views}')} No views are recommended."
    score = "an R² of " if scores.task == "regress" else ""
    figures = f"a probe with {final['labels'].iloc[0]:,.0f} labels gets {score}{percent(accuracy)}"
    if scores.has_uneven_classes(final):
        figures += f", balanced {percent(scores.balanced(final, accuracy))}"
    figures += "; " + ", ".join(f"on the {name} {percent(found)}" for name, found in family.controls.items())
    if len(tables["recommended"]):
        answer = f"Use {views}: {figures}. results/views/model.safetensors has these views and their encoder."
    else:
        answer = f"No views are recommended, as the best do not clearly beat both controls. With {views}, {figures}."
    grid = pd.to_numeric(tables.main.loc[tables.main["family"] == family.name, "setting"], errors="coerce")
    if grid.notna().all() and float(setting) in (grid.min(), grid.max()):
        answer += f" {setting} is at the edge of its grid: add settings beyond it."
    return answer


def _opening(out: Section, tables: Results, settings: Settings, labels: int, own: bool) -> None:
    opening = (
        f"Encoders learn by InfoNCE to match two views of an example, for {settings.steps:,} steps, and are then "
        f"frozen. A ridge probe on {labels:,} labels reads their features before the projection head. I(v1;v2) is "
        "bounded from below on held-out pairs: by InfoNCE or, near its cap, by a bound with nearly twice the cap. A "
        "classifier of single views, which sees all labels and affects "
        "no choice, bounds I(v;y); the best such bound on a dataset stands for I(x;y)."
    )
    if tables.scores.task == "regress":
        opening += f"{OF_NUMBERS} The classifier names which eighth of its range the label lies in, by rank."
    opening += unlabelled.encoders_in_words(tables, settings)
    if not own:
        opening += " The series are generated, with known factors, and the coloured digits are digits laid over photos."
    out.paragraph(opening)


def _final(out: Section, scores: Scores, final: pd.DataFrame, family: Swept, settings: Settings) -> None:
    swept = best_of(family.levels)
    accuracy, uneven = scores.of(final, "probe_accuracy"), scores.has_uneven_classes(final)
    others = {f"the same views, {settings.steps:,} steps": swept.accuracy, **family.controls}
    others[TERMS[scores.task].guess] = scores.guess(final, "probe_accuracy")
    name = f"{final['family'].iloc[0]} at {swept.name}, {settings.final_factor * settings.steps:,} steps"
    lines = [
        [
            name,
            percent(found),
            *([percent(scores.balanced(final, found))] if uneven else []),
            "" if found is accuracy else signed(accuracy - found),
        ]
        for name, found in ({name: accuracy} | others).items()
    ]
    out.table(
        "final",
        "The views that validation chose, trained again for longer, against the controls. The seed of highest "
        "validation accuracy is saved.",
        [
            "The probe reads",
            f"Test {TERMS[scores.task].accuracy}",
            *(["Balanced accuracy"] if uneven else []),
            "The first row's lead",
        ],
        lines,
    )


def _families(out: Section, families: Iterable[Swept], score: str) -> None:
    lines = []
    for family in families:
        best, control = best_of(family.levels), max(family.controls.values(), key=lambda found: found.mean)
        of_label = ["", ""] if best.of_label is None else [shown(best.of_label, 1), shown(family.task, 1)]
        lead = "" if family.name == "scenes" else signed(best.accuracy - control)  # the controls read no scenes
        place = [family.name, best.name, DATASETS[family.dataset]]
        lines.append([*place, shown(best.shared, 1), *of_label, percent(best.accuracy), lead])
    out.table(
        "families",
        "Each family at the setting that validation chose, with lower bounds on information in bits. Its lead is over "
        "the better control.",
        ["Family", "Setting", "On", "I(v1;v2)", "I(v;y)", "I(x;y)", f"Test {score}", "Lead"],
        lines,
        text_columns=3,
    )
