"""The views study's choices and its tables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from pipeline.data.dataset import Dataset
from pipeline.files import npz_bytes
from pipeline.run import Finished, Row, Run, Summary
from pipeline.scores import Scores
from pipeline.seeds import best_setting, whole_settings
from pipeline.settings import plain
from pipeline.views.families import FAMILIES, family_of
from pipeline.views.plan import home_of, run_of
from pipeline.views.saved import serialise
from pipeline.views.settings import ChannelSplit, Design, Member, Settings


def _whole(finished: Sequence[Finished]) -> pd.DataFrame:
    """Of the settings in which no seed diverged, indexed by position."""
    table = pd.DataFrame([item.row | _traits(item.run) | {"final": item.run.shared.final} for item in finished])
    table["case"] = [f"{item.run.shared.family} {plain(item.run.own.setting)}" for item in finished]
    return whole_settings(table, ["dataset", "case", "final"])


def _best_of_each(candidates: pd.DataFrame, by: str, blind: bool = False) -> dict[Any, pd.DataFrame]:
    """By the probe, or by a figure that needs no labels. Identical views count only where there are no others."""
    column = "blind_score" if blind or "val_accuracy" not in candidates else "val_accuracy"
    identical = candidates.get("identical", pd.Series(False, candidates.index)).astype(bool)
    groups = candidates[~identical | identical.groupby(candidates[by]).transform("all")].groupby(by, sort=False)
    return {name: best_setting(group, "case", column, highest=True) for name, group in groups}


def follow_up(finished: Sequence[Finished], datasets: Mapping[str, Dataset], settings: Settings) -> list[Run]:
    """The views that validation chose for the main data are trained again, for longer."""
    whole = _whole(finished)
    pick = _best_of_each(whole[~whole["instrument"] & ~whole["final"]], "dataset").get("main")
    runs = [] if pick is None else [finished[index].run for index in pick.index]
    longer = {"steps": settings.final_factor * settings.steps, "final": True}
    return [run_of(replace(r.shared, **longer), r.own, r.dataset, datasets[r.dataset], r.starts) for r in runs]


def summarise(finished: Sequence[Finished], datasets: Mapping[str, Dataset], settings: Settings) -> Summary:
    rows, scores, whole = [item.row for item in finished], Scores.collect(finished, datasets), _whole(finished)
    swept = [item for item in finished if not item.run.shared.final]
    final, whole = whole[whole["final"]], whole[~whole["final"]]
    views, controls = whole[whole["family"] != "control"], whole[whole["family"] == "control"]

    summary = Summary([item.row for item in swept if item.run.shared.family != "control"])
    traits = [_traits(item.run) for item in swept]
    summary.tables["settings"] = list({(row["family"], str(row["setting"])): row for row in traits}.values())
    summary.tables["controls"] = [item.row for item in swept if item.run.shared.family == "control"]
    summary.tables["probes"] = [
        row | {"key": finished[index].key} for index in whole.index for row in finished[index].table("probes")
    ]
    summary.tables["left_out"] = [
        {"family": name, "needs": _lacking(name, datasets, settings)}
        for name, values in vars(settings.families).items()
        if values and all(item.run.shared.family != name for item in swept)
    ]
    shown = views.groupby("case").head(1)["case"]
    summary.files["examples.npz"] = npz_bytes(
        {f"{case} {side}": view for index, case in shown.items() for side, view in finished[index].arrays().items()}
    )
    summary.files["outcomes.npz"] = npz_bytes(scores.arrays)

    best = {"family": _best_of_each(views, "family"), "dataset": _best_of_each(views[~views["instrument"]], "dataset")}
    best["final"] = {"main": final}
    labelled, candidates = datasets["main"].task != "none", views[~views["instrument"] & (views["dataset"] == "main")]
    if labelled:
        best["without labels"] = _best_of_each(candidates, "dataset", blind=True)
    summary.tables["chosen"] = [
        {"best_of": by} | rows[index] for by, picks in best.items() for pick in picks.values() for index in pick.index
    ]
    figures = ("probe_accuracy", "mi_bits") if labelled else ("blind_score", "mi_bits")
    ending = figures[0].removeprefix("probe_")
    summary.headline = {f"{name}_{ending}": pick[figures[0]].mean() for name, pick in best["family"].items()}
    summary.tables["recommended"] = []
    if len(final):
        helps = _helps(scores, final, controls[controls["dataset"] == "main"])
        saved = finished[int(final["val_accuracy" if labelled else "blind_score"].idxmax())]
        summary.files["model.safetensors"] = serialise(saved, datasets[saved.run.dataset], helps)
        if helps:
            summary.tables["recommended"] = [rows[index] for index in final.index]
            summary.headline |= {f"recommended_{name}": final[name].mean() for name in figures}
    return summary


def _helps(scores: Scores, final: pd.DataFrame, controls: pd.DataFrame) -> bool:
    if scores.task == "none":  # all that can be tested is that the encoder finds what new pairs share
        return scores.of(final, "mi_bits").interval.low > 0 and not final["identical"].any()
    accuracy = scores.of(final, "probe_accuracy")
    gains = [accuracy - scores.of(control, "probe_accuracy") for _, control in controls.groupby("case")]
    return scores.beats_chance(final, "probe_accuracy") and all(gain.interval.low > 0 for gain in gains)


def _lacking(name: str, datasets: Mapping[str, Dataset], settings: Settings) -> str:
    """What a family that did not run would need."""
    family = FAMILIES[name]
    if "pictures" in list(datasets):
        return "a list in views.families other than the default" if home_of(family, datasets) else "no data.embed"
    if not home_of(family, datasets):
        return family.needs.words
    return "labels" if isinstance(settings.encoder, str) else "an encoder that reads views of another shape"


def _traits(run: Run[Design, Member]) -> Row:
    """What kind of views these are."""
    family, setting = family_of(run.shared.family, run.shared.custom), run.own.setting
    traits = {
        "family": run.shared.family,
        "setting": plain(setting),
        "ordered": family.ordered,
        "instrument": family.instrument,
    }
    traits |= {"channels_of": family.splits_channels_of, "space": None, "objective": None, "control": None}
    if isinstance(setting, ChannelSplit):
        traits |= {"space": setting.space, "objective": setting.kind, "control": str(setting.control)}
    return traits
