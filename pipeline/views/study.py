"""The views study's plan of runs, its choices and its tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from pipeline.data.dataset import Dataset, entropy_bits
from pipeline.files import npz_bytes
from pipeline.run import Finished, Row, Run, Summary
from pipeline.scores import Scores
from pipeline.seeds import best_setting, whole_settings
from pipeline.settings import Common, fields_of, plain
from pipeline.user_code import fingerprint_of
from pipeline.views.families import FAMILIES, Family, family_of
from pipeline.views.saved import serialise
from pipeline.views.settings import OBJECTIVES, ChannelSplit, Design, Member, Settings, Training
from pipeline.views.source import HELD_OUT

# Rough costs on one core, by which packs are balanced.
PROBE_SECONDS, STEP_SECONDS, EXAMPLE_SECONDS = 0.08, 4e-4, 6e-6
DOUBLING_FEATURES = 400  # inputs that double the cost of an example
CONV_COST, GENERATOR_COST = 2.5, 0.7  # times that of an MLP's step


def home_of(family: Family, datasets: Mapping[str, Dataset]) -> str | None:
    """The dataset that a family runs on, if it applies to any."""
    name = family.stand_in if family.stand_in in list(datasets) else "main"
    return name if family.needs.is_met(datasets[name]) else None


def plan(settings: Settings, common: Common, datasets: Mapping[str, Dataset]) -> list[Run[Design, Member]]:
    control = Design(**fields_of(Training, settings), family="control", precision=common.precision)
    cases = [
        (home, design, setting)
        for design, setting in _cases(settings, control, entropy_bits(datasets["main"].train.y))
        if (home := home_of(family_of(design.family, design.custom), datasets))
    ]
    for home in dict.fromkeys(case[0] for case in cases):
        cases.append((home, replace(control, steps=0, raw_input=True), "raw"))
        cases.append((home, control, "untrained"))
    return [
        _run(design, Member(setting, seed), home, datasets[home])
        for home, design, setting in cases
        for seed in common.seeds
    ]


def _cases(settings: Settings, base: Design, entropy: float) -> Iterator[tuple[Design, Any]]:
    learning = replace(base, generator_steps=settings.generator_steps, generator_mi_weight=settings.generator_mi_weight)
    listed = {name: list(values) for name, values in vars(settings.families).items()}
    for learned, fixed in (("learned", "colour"), ("channels", "channels")):  # each generator gets its control
        for split in [split for split in listed[learned] if split.kind in OBJECTIVES]:
            family = learned if split.control.objective else fixed
            if str(split.control) not in map(str, listed[family]):
                listed[family].append(split.control)
    for name, values in listed.items():
        patience = FAMILIES[name].patience
        pace: dict[str, Any] = {"steps": base.steps * patience, "learning_rate": base.learning_rate / patience}
        for value in values:
            has_generator = isinstance(value, ChannelSplit) and value.kind in OBJECTIVES
            yield replace(learning if has_generator else base, family=name, **pace), value
    for name, custom in settings.custom.items():
        code = fingerprint_of(custom.function)
        for value in custom.settings:
            yield replace(base, family=name, custom=replace(custom, settings=(value,)), custom_code=code), value
    if (known := settings.families.known) and all(abs(bits - entropy) > 0.1 for bits in known):
        yield replace(base, family="known"), round(entropy, 2)  # the claimed sweet spot is always among the settings


def _run(design: Design, member: Member, home: str, data: Dataset) -> Run[Design, Member]:
    name = f"{design.family} {member.setting}{' final' if design.final else ''} seed {member.seed}"
    effort = (1 + data.features / DOUBLING_FEATURES) * (CONV_COST if design.encoder == "conv" else 1)
    steps = design.steps + GENERATOR_COST * design.generator_steps
    copies = len(data.train.y) * (3 if design.generator_steps else 0.5) + 6 * min(HELD_OUT, len(data.test.y))
    return Run(
        name=f"{name} on {home}" if design.family == "control" else name,
        columns={"family": design.family, **plain(member), "dataset": home},
        dataset=home,
        shared=design,
        own=member,
        seconds=PROBE_SECONDS + EXAMPLE_SECONDS * design.batch * effort * steps,
        pack_seconds=STEP_SECONDS * design.steps,
        memory=4 * data.features * copies + 12 * design.batch**2 + 32 * data.features * design.hidden,
    )


def _whole(finished: Sequence[Finished]) -> pd.DataFrame:
    """Of the settings in which no seed diverged, indexed by position."""
    table = pd.DataFrame([item.row | _traits(item.run) | {"final": item.run.shared.final} for item in finished])
    table["case"] = [f"{item.run.shared.family} {plain(item.run.own.setting)}" for item in finished]
    return whole_settings(table, ["dataset", "case", "final"])


def _best_of_each(candidates: pd.DataFrame, by: str) -> dict[Any, pd.DataFrame]:
    """Identical views are no choice of views, so they count only where there are no others."""
    identical = candidates.get("identical", pd.Series(False, candidates.index)).astype(bool)
    groups = candidates[~identical | identical.groupby(candidates[by]).transform("all")].groupby(by, sort=False)
    return {name: best_setting(group, "case", "val_accuracy", highest=True) for name, group in groups}


def follow_up(finished: Sequence[Finished], datasets: Mapping[str, Dataset], settings: Settings) -> list[Run]:
    """The views that validation chose for the main data are trained again, for longer."""
    whole = _whole(finished)
    pick = _best_of_each(whole[~whole["instrument"]], "dataset").get("main")
    runs = [] if pick is None else [finished[index].run for index in pick.index]
    longer = {"steps": settings.final_factor * settings.steps, "final": True}
    return [_run(replace(run.shared, **longer), run.own, "main", datasets["main"]) for run in runs]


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
        {"family": name, "needs": FAMILIES[name].needs.words}
        for name, values in vars(settings.families).items()
        if values and not home_of(FAMILIES[name], datasets)
    ]
    shown = views.groupby("case").head(1)["case"]
    summary.files["examples.npz"] = npz_bytes(
        {f"{case} {side}": view for index, case in shown.items() for side, view in finished[index].arrays().items()}
    )
    summary.files["outcomes.npz"] = npz_bytes(scores.arrays)

    best = {"family": _best_of_each(views, "family"), "dataset": _best_of_each(views[~views["instrument"]], "dataset")}
    best["final"] = {"main": final}
    summary.tables["chosen"] = [
        {"best_of": by} | rows[index] for by, picks in best.items() for pick in picks.values() for index in pick.index
    ]
    summary.headline = {f"{name}_accuracy": pick["probe_accuracy"].mean() for name, pick in best["family"].items()}
    summary.tables["recommended"] = []
    if len(final):
        accuracy, rivals = scores.of(final, "probe_accuracy"), controls[controls["dataset"] == "main"].groupby("case")
        gains = [accuracy - scores.of(control, "probe_accuracy") for _, control in rivals]
        helps = scores.beats_chance(final, "probe_accuracy") and all(gain.interval.low > 0 for gain in gains)
        saved = finished[int(final["val_accuracy"].idxmax())]
        summary.files["model.safetensors"] = serialise(
            saved.arrays(), saved.run.shared, saved.run.own, datasets["main"], helps
        )
        if helps:
            summary.tables["recommended"] = [rows[index] for index in final.index]
            summary.headline |= {f"recommended_{name}": final[name].mean() for name in ("probe_accuracy", "mi_bits")}
    return summary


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
