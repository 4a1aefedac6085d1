"""The views study's runs: each family that applies, at each setting, with the modules that its encoders start from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline.data.dataset import Dataset, entropy_bits
from pipeline.data.pixels import CHUNK_VALUES, coarse_shape, is_large
from pipeline.data.prepared import Prepared
from pipeline.deferred import Code
from pipeline.errors import UserError
from pipeline.pack.encoders import code_of, kind_of
from pipeline.pack.loop import Loop
from pipeline.pack.modules import Start
from pipeline.pack.random import Seeds
from pipeline.pack.start import TRIED_EXAMPLES, starts_of
from pipeline.run import Run
from pipeline.settings import Common, fields_of, plain
from pipeline.user_code import fingerprint_of
from pipeline.views.embedded import backbone_start, passes
from pipeline.views.families import FAMILIES, Family, family_of
from pipeline.views.settings import DEFAULT_FAMILIES, OBJECTIVES, ChannelSplit, Design, Member, Settings, Training
from pipeline.views.source import HELD_OUT, Source

# Rough costs on one core, by which packs are balanced.
PROBE_SECONDS, STEP_SECONDS, EXAMPLE_SECONDS, PASS_SECONDS = 0.05, 1e-3, 5.5e-6, 0.03
DOUBLING_FEATURES = 400  # inputs that double the cost of an example
GENERATOR_COST = 0.7  # times that of an MLP's step
TRIED_ROWS = 100  # of each split, from which the shapes of a family's views are read


def home_of(family: Family, datasets: Mapping[str, Dataset]) -> str | None:
    """The dataset that a family runs on, if it applies to any. Embedded pictures are viewed as pictures."""
    name = family.stand_in if family.stand_in in list(datasets) else "main"
    if "pictures" in list(datasets):
        return "pictures" if family.draws_pictures and family.needs.is_met(datasets["pictures"]) else None
    return name if family.needs.is_met(datasets[name]) else None


def plan(settings: Settings, common: Common, datasets: Prepared) -> list[Run[Design, Member]]:
    base = Design(**fields_of(Training, settings), family="control", precision=common.precision)
    main = "pictures" if "pictures" in list(datasets) else "main"
    backbone = (backbone_start(datasets[main], datasets.embed),) if main == "pictures" else ()
    built: dict[tuple, dict[int, Start]] = {}

    def starts(code: Code, side: int, x: np.ndarray) -> dict[int, Start]:
        if (side, x.shape[1:]) not in built:
            built[side, x.shape[1:]] = starts_of(code, x, common.seeds, f"side {side}")
        return built[side, x.shape[1:]]

    def runs_of(home: str, design: Design, setting: Any) -> list[Run[Design, Member]]:
        data, sides = datasets["main" if backbone else home], []
        kind = "mlp" if design.raw_input else kind_of(settings.encoder, data, datasets.about["own"])
        if kind != "mlp":
            viewed = [data.train.x[:TRIED_EXAMPLES]] if backbone else _examples(data, design, setting)
            kind = "mlp" if kind == "conv" and any(view.ndim not in (3, 4) for view in viewed) else kind
            if code := code_of(settings.encoder, kind):
                sides = [starts(code, side, view) for side, view in enumerate(viewed)]
        frozen = backbone if design.family != "control" else ()
        design = replace(design, encoder=kind, embedded_at=plain(setting) if frozen else None)
        return [
            run_of(design, Member(setting, seed), home, datasets[home], (*(side[seed] for side in sides), *frozen))
            for seed in common.seeds
        ]

    def controls(home: str) -> list[Run[Design, Member]]:
        return [*runs_of(home, replace(base, steps=0, raw_input=True), "raw"), *runs_of(home, base, "untrained")]

    runs, of_controls = [], {main: controls(main)}  # a module that fails on the data itself stops the study
    for design, setting in _cases(settings, base, datasets["main"], embedded=bool(backbone)):
        if home := home_of(family_of(design.family, design.custom), datasets):
            try:
                of_controls[home] = of_controls.get(home) or controls(home)
                runs += runs_of(home, design, setting)
            except UserError:
                if design.custom:  # otherwise the user's encoder cannot read these views, which the report says
                    raise
    return runs + [run for home in dict.fromkeys(run.dataset for run in runs) for run in of_controls[home]]


def _examples(data: Dataset, design: Design, setting: Any) -> list[np.ndarray]:
    """A few inputs of each encoder."""
    few = replace(data, train=data.train.head(TRIED_ROWS), val=data.val.head(2), test=data.test.head(2))
    source = Source(few, family_of(design.family, design.custom), [setting], Seeds([0]), Loop())
    return [view[0].numpy() for view in source.viewed("whole", "train", slice(TRIED_EXAMPLES))]


def _cases(settings: Settings, base: Design, data: Dataset, embedded: bool) -> Iterator[tuple[Design, Any]]:
    learning = replace(base, generator_steps=settings.generator_steps, generator_mi_weight=settings.generator_mi_weight)
    listed = {name: list(values) for name, values in vars(settings.families).items()}
    if embedded and settings.families == DEFAULT_FAMILIES:  # it holds the others, and every view costs a pass
        listed = {name: values if name == "augment" else [] for name, values in listed.items()}
    for learned, fixed in (("learned", "colour"), ("channels", "channels")):
        if data.task == "none":
            listed[learned] = [split for split in listed[learned] if split.kind not in ("supervised", "semi")]
        for split in [split for split in listed[learned] if split.kind in OBJECTIVES]:  # each gets its control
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
    if listed["known"] and data.classes:
        entropy = entropy_bits(data.train.y)  # the claimed sweet spot, which is always among the settings
        if all(abs(bits - entropy) > 0.1 for bits in listed["known"]):
            yield replace(base, family="known"), round(entropy, 2)


def run_of(design: Design, member: Member, home: str, data: Dataset, starts: Sequence[Start]) -> Run[Design, Member]:
    name = f"{design.family} {member.setting}{' final' if design.final else ''} seed {member.seed}"
    features = data.features if data.train.embedded is None else data.train.embedded.shape[1]
    flat = features if design.encoder == "mlp" else int(np.prod(coarse_shape(data.shape)))
    steps = design.steps + GENERATOR_COST * design.generator_steps
    seconds = PROBE_SECONDS + EXAMPLE_SECONDS * design.batch * (1 + features / DOUBLING_FEATURES) * steps
    pack_seconds = STEP_SECONDS * design.steps
    memory = 12.0 * design.batch**2 + 32 * flat * design.hidden + 40 * design.batch * features
    memory += 40 * min(CHUNK_VALUES, features * min(HELD_OUT, len(data.test.y)))
    if not is_large(data.shape):
        memory += 4 * features * len(data.train.y) * (3 if design.generator_steps else 0.5)
    sides = starts if design.embedded_at is None else starts[:-1]
    for start in sides:
        passing = 2 // len(sides)  # views that each step takes through this module
        each, fixed = start.profile.seconds(design.batch)
        seconds, pack_seconds = seconds + passing * each * design.steps, pack_seconds + passing * fixed * design.steps
        memory += start.profile.memory(passing * design.batch) + 24 * HELD_OUT * start.profile.features
    if design.embedded_at is not None:
        pack_seconds += PASS_SECONDS * passes(data)
    shown_as = "main" if home == "pictures" else home
    return Run(
        name=f"{name} on {shown_as}" if design.family == "control" else name,
        columns={"family": design.family, **plain(member), "dataset": shown_as},
        dataset=home,
        shared=design,
        own=member,
        seconds=seconds,
        pack_seconds=pack_seconds,
        memory=memory,
        starts=tuple(starts),
        # Members of one seed share their draws, but sharing a converted copy of the data saves more.
        kin=0 if family_of(design.family, design.custom).convert else member.seed,
    )
