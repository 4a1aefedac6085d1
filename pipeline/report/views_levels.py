"""Each setting of the views study as outcomes, and where it lies by InfoMin's definition."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pipeline.mi.intervals import Outcomes
from pipeline.report.numbers import label
from pipeline.report.terms import TERMS
from pipeline.results import Results
from pipeline.scores import Scores
from pipeline.seeds import TIE_DIGITS, best_setting, whole_settings

CONTROLS = {"raw": "raw input", "untrained": "untrained encoder"}
DATASETS = {
    "main": "the data",
    "coloured": "coloured digits",
    "regimes": "generated regimes",
    "mixtures": "generated mixtures",
}
TOLERANCE = 0.25  # share of I(x;y) within which a figure counts as equal to it
MISSING, SWEET, EXCESS, BOTH = "missing information", "sweet spot", "excess", "missing and excess"


@dataclass(frozen=True, eq=False)
class Level:
    """One setting of a family, over its seeds."""

    name: str
    on_validation: float  # the probe's accuracy
    accuracy: Outcomes
    shared: Outcomes  # I(v1;v2)
    of_label: Outcomes | None  # I(v;y), unless the family is an instrument
    learned: bool
    position: int = 0  # in the results table
    identical: bool = False  # its two views
    saturated: bool = False
    true_bits: float | None = None  # I(v1;v2), where it is known
    kind: str = ""  # of a channel split: fixed, whitened, or its objective
    space: str = ""
    control: str = ""  # the setting that is its whitening alone

    @property
    def shared_bits(self) -> float:
        return self.shared.mean if self.true_bits is None else self.true_bits

    def region(self, task_bits: float) -> str:
        """`task_bits` is I(x;y)."""
        keeps_label = self.of_label is None or self.of_label.mean >= (1 - TOLERANCE) * task_bits
        if self.shared_bits > (1 + TOLERANCE) * task_bits:
            return EXCESS if keeps_label else BOTH
        return SWEET if keeps_label and self.shared_bits >= (1 - TOLERANCE) * task_bits else MISSING


@dataclass(frozen=True)
class Swept:
    """One family's levels, with what is known of its dataset."""

    name: str
    dataset: str
    levels: list[Level]
    ordered: bool
    channels_of: str
    controls: dict[str, Outcomes]  # their accuracy
    task: Outcomes  # I(x;y)
    score: str = "accuracy"  # what that is called


def families_of(results: Results, entropy_bits: float) -> dict[str, Swept]:
    """`entropy_bits` is H(y) of the main data, which views of known information take for I(x;y)."""
    scores, controls = results.scores, whole_settings(results["controls"], ["dataset", "setting"])
    table = whole_settings(results.main, ["family", "setting"]).merge(
        results["settings"], "left", ["family", "setting"]
    )
    everything, families = pd.concat([table, controls], ignore_index=True), {}
    for name, rows in table.groupby("family", sort=False):
        dataset, task = rows["dataset"].iloc[0], Outcomes(np.array([entropy_bits], float))
        if name != "known":
            task = _task_information(scores, everything[everything["dataset"] == dataset])
        here = controls[controls["dataset"] == dataset].groupby("setting")
        accuracies = {CONTROLS[control]: scores.of(runs, "probe_accuracy") for control, runs in here}
        kind = rows["ordered"].all(), rows["channels_of"].astype(object).fillna("").iloc[0]
        families[name] = Swept(
            name, dataset, _levels(scores, rows), *kind, accuracies, task, TERMS[scores.task].accuracy
        )
    return families


def _levels(scores: Scores, table: pd.DataFrame) -> list[Level]:
    """Of one family: by setting if those are numbers, else by what the views share on validation."""
    key = pd.to_numeric(table["setting"], errors="coerce")
    key = key if key.notna().all() else table.groupby("setting")["val_mi_bits"].transform("mean")
    levels = []
    for setting, rows in table.loc[key.sort_values(kind="stable").index].groupby("setting", sort=False):
        first = rows.iloc[0]
        split = {"kind": first["objective"], "space": first["space"], "control": first["control"]}
        level = Level(
            name=label(str(setting)),
            on_validation=round(rows["val_accuracy"].mean(), TIE_DIGITS),
            accuracy=scores.of(rows, "probe_accuracy"),
            shared=scores.of(rows, "mi_bits"),
            of_label=scores.of(rows, "label_bits") if pd.notna(first.get("label_bits")) else None,
            learned=scores.beats_chance(rows, "probe_accuracy"),
            position=rows.index[0],
            identical=bool(rows["identical"].all()),
            saturated=bool(rows["saturated"].any()),
            true_bits=rows["true_bits"].mean() if pd.notna(first.get("true_bits")) else None,
            **(split if pd.notna(first["space"]) else {}),
        )
        levels.append(level)
    return levels


def best_of(levels: list[Level]) -> Level:
    """As the study chooses: the first in the params wins a tie."""
    return max(levels, key=lambda level: (not level.identical, level.on_validation, -level.position))


def _task_information(scores: Scores, table: pd.DataFrame) -> Outcomes:
    """I(x;y), from all rows of one dataset. No view says more of the label, so any bound on I(v;y) bounds it."""
    table = table.assign(case=table["family"] + " " + table["setting"], val_label_bits=table.get("val_label_bits"))
    measured = table.dropna(subset="val_label_bits")
    if measured.empty:
        return Outcomes(np.array([np.nan]))
    return scores.of(best_setting(measured, "case", "val_label_bits", highest=True), "label_bits")
