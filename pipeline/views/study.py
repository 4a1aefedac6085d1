"""The views study's plan of runs, its choices and its tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from pipeline.data.dataset import Dataset, entropy_bits
from pipeline.files import npz_bytes
from pipeline.run import Finished, Row, Run, Summary
from pipeline.seeds import best_setting, whole_settings
from pipeline.settings import Common, fields_of, plain
from pipeline.user_code import fingerprint_of
from pipeline.views.families import FAMILIES, Family, family_of
from pipeline.views.runs import HELD_OUT
from pipeline.views.settings import ChannelSplit, Design, Member, Settings, Training

# Rough costs on one core, by which packs are balanced.
PROBE_SECONDS, STEP_SECONDS, EXAMPLE_SECONDS = 0.05, 4e-4, 2e-6
DOUBLING_FEATURES = 200  # inputs that double the cost of an example
CONV_COST, GENERATOR_COST = 5, 1.5  # times that of an MLP's step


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
        cases.append((home, replace(control, steps=0), "untrained"))
    return [
        _run(design, Member(setting, seed), home, datasets[home])
        for home, design, setting in cases
        for seed in common.seeds
    ]


def _cases(settings: Settings, base: Design, entropy: float) -> Iterator[tuple[Design, Any]]:
    learning = replace(base, generator_steps=settings.generator_steps, generator_mi_weight=settings.generator_mi_weight)
    for name, values in vars(settings.families).items():
        for value in values:
            learned = isinstance(value, ChannelSplit) and value.objective
            yield replace(learning if learned else base, family=name), value
    for name, custom in settings.custom.items():
        code = fingerprint_of(custom.function)
        for value in custom.settings:
            yield replace(base, family=name, custom=replace(custom, settings=(value,)), custom_code=code), value
    if (known := settings.families.known) and all(abs(bits - entropy) > 0.1 for bits in known):
        yield replace(base, family="known"), round(entropy, 2)  # the claimed sweet spot is always among the settings


def _run(design: Design, member: Member, home: str, data: Dataset) -> Run[Design, Member]:
    name = f"{design.family} {member.setting} seed {member.seed}"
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


def summarise(finished: Sequence[Finished], datasets: Mapping[str, Dataset], settings: Settings) -> Summary:
    rows = [item.row for item in finished]
    traits = [_traits(item.run) for item in finished]
    table = pd.DataFrame(rows).assign(case=[f"{row['family']} {row['setting']}" for row in rows])
    whole = whole_settings(table.assign(instrument=[row["instrument"] for row in traits]), ["dataset", "case"])
    views = whole[whole["family"] != "control"]

    summary = Summary([row for row in rows if row["family"] != "control"])
    summary.tables["settings"] = list(dict(zip(table["case"], traits)).values())
    summary.tables["controls"] = [row for row in rows if row["family"] == "control"]
    summary.tables["probes"] = [row for index in whole.index for row in finished[index].table("probes")]
    summary.tables["left_out"] = [
        {"family": name, "needs": FAMILIES[name].needs.words}
        for name, values in vars(settings.families).items()
        if values and not home_of(FAMILIES[name], datasets)
    ]
    shown = views.groupby("case").head(1)["case"]
    summary.files["examples.npz"] = npz_bytes(
        {f"{case} {side}": view for index, case in shown.items() for side, view in finished[index].arrays().items()}
    )

    def best_of_each(candidates: pd.DataFrame, by: str) -> dict[Any, pd.DataFrame]:
        groups = candidates.groupby(by, sort=False)
        return {name: best_setting(group, "case", "val_accuracy", highest=True) for name, group in groups}

    best = {"family": best_of_each(views, "family"), "dataset": best_of_each(views[~views["instrument"]], "dataset")}
    summary.tables["chosen"] = [
        {"best_of": by} | rows[index] for by, picks in best.items() for pick in picks.values() for index in pick.index
    ]
    summary.headline = {f"{name}_accuracy": pick["probe_accuracy"].mean() for name, pick in best["family"].items()}
    summary.tables["recommended"] = []
    if (pick := best["dataset"].get("main")) is not None:
        summary.tables["recommended"] = [rows[index] for index in pick.index]
        summary.headline |= {f"recommended_{name}": pick[name].mean() for name in ("probe_accuracy", "mi_bits")}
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
    traits |= {"channels_of": family.splits_channels_of, "space": None, "objective": None}
    if isinstance(setting, ChannelSplit):
        traits |= {"space": setting.space, "objective": setting.objective or "fixed"}
    return traits
