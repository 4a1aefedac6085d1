"""The VIB study's runs, with their costs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from pipeline.data.dataset import Dataset
from pipeline.data.pixels import CHUNK_VALUES, coarse_shape
from pipeline.data.prepared import Prepared
from pipeline.errors import UserError
from pipeline.pack.encoders import code_of, kind_of
from pipeline.pack.modules import Start
from pipeline.pack.start import starts_of
from pipeline.run import Row, Run
from pipeline.settings import Common, fields_of
from pipeline.vib.anneal import stays
from pipeline.vib.distributed import INPUT_HIDDEN, INPUT_SIZE
from pipeline.vib.evaluate import TRAIN_EXAMPLES
from pipeline.vib.inputs import inputs_of
from pipeline.vib.model import STOCHASTIC, layer_sizes
from pipeline.vib.settings import (
    MAX_INPUTS,
    MAX_TREE_CLASSES,
    NARROW,
    WIDE,
    Classical,
    Design,
    Member,
    Settings,
    Training,
)

AUTO_STEPS, AUTO_EPOCHS = 2000, 8
FEW_ROWS = 500  # to train on. The wide network learns fewer by heart before its noise has grown
REGRESSION_BASELINES = ("none", "weight_decay", "dropout")  # the others change the probabilities of classes
# Any β would close inputs that say nothing alone, as those of an XOR, before the decoder has found what they say.
INPUT_BETAS, INPUT_DECODER = (0.0, 1e-3, 3e-3, 0.01, 0.02, 0.04, 0.08, 0.15, 0.3, 0.6), (128, 128)
# Of the distributed bottleneck. After fewer, idle inputs still have bits; more would take minutes at 100 inputs.
LEAST_INPUT_STEPS, MOST_INPUT_STEPS = 1000, 6000
# Rough costs on one core, by which packs are balanced.
WEIGHT_SECONDS, STEP_SECONDS = 3e-9, 4e-4  # of a weight in a step, and of a step whatever its pack
CLASSICAL_SECONDS = {"linear": 2e-7, "trees": 1e-6}  # of a training value, for each class
LEVEL_BYTES = 300  # of an example's figures at one β of a walk
UNIT_WEIGHTS = 50  # that cost as much as a unit of an input's own encoder
ATTACKED_A_STEP = 50  # examples whose gradient costs as much as a training step


def plan(settings: Settings, common: Common, datasets: Prepared) -> list[Run]:
    data, steps, own_data = datasets["main"], settings.steps, datasets.about["own"]
    if settings.prior == "class" and data.task != "classify":
        raise UserError("vib.prior: a prior for each class needs classes. `learned` serves any task")
    if data.task == "none" and settings.rate_bits:
        raise UserError("vib.rate_bits needs labels")
    if steps == "auto":
        steps = max(AUTO_STEPS, AUTO_EPOCHS * len(data.train.y) // settings.batch)
    hidden, keep = settings.hidden, settings.keep
    if hidden == "auto":
        hidden = NARROW if data.kind == "table" and len(data.train.y) < FEW_ROWS else WIDE
    if keep == "auto":
        keep = "best" if own_data else "last"
    encoder = kind_of("mlp" if settings.encoder == "auto" and not hidden else settings.encoder, data, own_data)
    code = code_of(settings.encoder, encoder)
    starts = starts_of(code, data.train.x, common.seeds) if code else {}
    settled: dict[str, Any] = {"encoder": encoder, "hidden": hidden, "keep": keep, "steps": steps}
    design = Design(**fields_of(Training, settings), **settled, task="classify", precision=common.precision)
    design = replace(design, task="regress") if data.task == "regress" else design
    runs: list[Run] = [
        run_of(shared, Member(method, strength, seed), None if shared.encoder == "each" else starts.get(seed), data)
        for method, strengths, shared in _sweeps(settings, design, data, next(iter(starts.values()), None))
        for strength in strengths
        for seed in common.seeds
    ]
    size = len(data.train.y) * math.prod(coarse_shape(data.shape))
    for method in settings.classical if data.task != "none" else ():
        if method != "trees" or len(data.classes) <= MAX_TREE_CLASSES:
            seconds = CLASSICAL_SECONDS[method] * size * data.outputs
            columns = {"method": method, "seed": None}
            runs.append(
                Run(method, columns, "main", Classical(method), None, seconds, memory=24 * size, suits_gpu=False)
            )
    return runs


def _sweeps(
    settings: Settings, design: Design, data: Dataset, start: Start | None
) -> Iterator[tuple[str, Sequence[float], Design]]:
    """Each method that applies to the data's task, with its strengths."""
    plain = replace(design, prior="standard")
    if data.task != "none":
        # Where no gradient reaches the input, an attack would fail and show a robustness that is none.
        can_attack = data.task == "classify" and not (start and not start.profile.differentiable)
        attacked = replace(design, attacks=settings.attacks if can_attack else None)
        if settings.sweep == "separate":
            yield "vib", settings.betas, attacked
        elif settings.betas:  # the walk itself is not attacked, but the run that confirms it is
            yield "vib", [0.0], replace(attacked, betas=tuple(sorted(settings.betas)))
        yield "vib_rate", settings.rate_bits, steered(attacked)
        for method, strengths in vars(settings.baselines).items():
            if data.task == "classify" or method in REGRESSION_BASELINES:
                yield method, strengths, replace(attacked, prior="standard")
        if settings.inputs and 1 < (inputs := len(inputs_of(data))) <= MAX_INPUTS:
            yield "vib", [0.0], _distributed(design, inputs)
    if data.task == "classify":
        yield "vib_2d", settings.betas_2d, replace(plain, task="embed", bottleneck=2)
    yield "vae", settings.betas_vae, replace(plain, task="reconstruct")


def steered(design: Design) -> Design:
    return replace(design, steered=True, objective="linear", betas=())


def _distributed(design: Design, inputs: int) -> Design:
    """Its network is always the same, and so takes no setting of the main one but its budget."""
    return Design(
        task=design.task,
        encoder="each",
        hidden=INPUT_DECODER,
        bottleneck=inputs * INPUT_SIZE,
        betas=INPUT_BETAS,
        keep="best",
        steps=min(max(design.steps, LEAST_INPUT_STEPS), MOST_INPUT_STEPS),
        precision=design.precision,
    )


def _names(design: Design, member: Member) -> tuple[str, Row]:
    """Of its setting, in words and as columns."""
    method, strength = member.method, member.strength
    columns: Row = {"method": method, "beta": None, **vars(member), "annealed": bool(design.betas)}
    if design.encoder == "each":
        return "vib on each input", columns | {"method": "vib_inputs", "strength": None}
    if design.betas:
        return "vib annealed", columns | {"strength": None}
    if method == "vib_rate":
        words = f"vib at {strength:g} bits"
    elif method in STOCHASTIC:
        words, columns["beta"] = f"{method} β={strength:g}", strength
    else:
        words = "none" if method == "none" else f"{method} {strength:g}"
    if design.only:
        return f"{words} on the named inputs", columns | {"method": "vib_named"}
    return words, columns


def run_of(design: Design, member: Member, start: Start | None, data: Dataset) -> Run[Design, Member]:
    setting, columns = _names(design, member)
    encoder, decoder = layer_sizes(data, design, start)
    weights = sum(inputs * outputs for sizes in (encoder, decoder) for inputs, outputs in pairwise(sizes))
    trained = sum(stays(design)) if design.betas else design.steps
    steps, examples = float(trained), design.batch
    if design.encoder == "each":  # whose small encoders cost by their units, and not by their weights
        encoder = [0, design.bottleneck // INPUT_SIZE * INPUT_HIDDEN]
        weights += UNIT_WEIGHTS * encoder[1]
    if (attacks := design.attacks) and not design.betas:
        steps += len(attacks.epsilons) * attacks.steps * attacks.examples / ATTACKED_A_STEP
        examples = design.batch if start else max(design.batch, attacks.examples)
    evaluated = max(len(data.test.y), len(data.val.y), min(len(data.train.y), TRAIN_EXAMPLES))
    memory = 32 * weights + 32 * examples * (data.features + sum(encoder[1:]) + sum(decoder))
    memory += 4 * evaluated * (6 * design.bottleneck + 4 * decoder[-1]) + 8 * min(CHUNK_VALUES, 1000 * data.features)
    memory += LEVEL_BYTES * evaluated * len(design.betas) + (4 * data.train.x.size if design.only else 0)
    seconds, pack_seconds = start.profile.seconds(design.batch) if start else (0.0, 0.0)
    return Run(
        name=f"{setting} seed {member.seed}",
        columns=columns,
        dataset="main",
        shared=design,
        own=member,
        seconds=(WEIGHT_SECONDS * weights + seconds) * steps,
        pack_seconds=(STEP_SECONDS + pack_seconds) * trained,
        memory=memory + (start.profile.memory(design.batch) if start else 0),
        starts=(start,) if start else (),
    )
