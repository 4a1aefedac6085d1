"""The VIB study's plan of runs, its choices and its tables."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from pipeline.data.dataset import Dataset
from pipeline.data.pixels import CHUNK_VALUES, coarse_shape, flat_rows
from pipeline.data.prepared import Prepared
from pipeline.files import npz_bytes
from pipeline.pack.encoders import code_of, kind_of
from pipeline.pack.modules import Start
from pipeline.pack.start import starts_of
from pipeline.run import Finished, Run, Summary
from pipeline.scores import Scores
from pipeline.seeds import best_setting, whole_settings
from pipeline.settings import Common, fields_of
from pipeline.vib.evaluate import TRAIN_EXAMPLES
from pipeline.vib.model import STOCHASTIC, layer_sizes
from pipeline.vib.predictor import serialise
from pipeline.vib.runs import PICTURES
from pipeline.vib.settings import MAX_TREE_CLASSES, NARROW, WIDE, Classical, Design, Member, Settings, Training

AUTO_STEPS, AUTO_EPOCHS = 2000, 8
FEW_ROWS = 500  # to train on. The wide network learns fewer by heart before its noise has grown
ASIDE = ("vib_2d", "vae")  # methods with a table of their own
REGRESSION_BASELINES = ("none", "weight_decay", "dropout")  # the others change the probabilities of classes
HEADLINE = {
    "classify": ("test_error", "rate_bits", "izy_bits"),
    "regress": ("test_error", "test_rmse", "test_r2", "rate_bits", "izy_bits"),
    "none": ("rate_bits", "distortion_bits"),
}
# Rough costs on one core, by which packs are balanced.
WEIGHT_SECONDS, STEP_SECONDS = 3e-9, 4e-4  # of a weight in a step, and of a step whatever its pack
CLASSICAL_SECONDS = {"linear": 2e-7, "trees": 1e-6}  # of a training value, for each class
ATTACKED_A_STEP = 50  # examples whose gradient costs as much as a training step


def plan(settings: Settings, common: Common, datasets: Prepared) -> list[Run]:
    data, steps, own_data = datasets["main"], settings.steps, datasets.about["own"]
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
    runs: list[Run] = [
        _run(shared, Member(method, strength, seed), starts.get(seed), data)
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
    if data.task == "regress":
        design = dataclasses.replace(design, task="regress")
        yield "vib", settings.betas, design
        yield from ((method, getattr(settings.baselines, method), design) for method in REGRESSION_BASELINES)
    elif data.task == "classify":
        # Where no gradient reaches the input, an attack would fail and show a robustness that is none.
        attacked = dataclasses.replace(
            design, attacks=None if start and not start.profile.differentiable else settings.attacks
        )
        yield "vib", settings.betas, attacked
        yield from ((method, strengths, attacked) for method, strengths in vars(settings.baselines).items())
        yield "vib_2d", settings.betas_2d, dataclasses.replace(design, task="embed", bottleneck=2)
    yield "vae", settings.betas_vae, dataclasses.replace(design, task="reconstruct")


def _run(design: Design, member: Member, start: Start | None, data: Dataset) -> Run[Design, Member]:
    if member.method in STOCHASTIC:
        beta, setting = member.strength, f"{member.method} β={member.strength:g}"
    else:
        beta, setting = None, "none" if member.method == "none" else f"{member.method} {member.strength:g}"
    encoder, decoder = layer_sizes(data, design, start)
    weights = sum(inputs * outputs for sizes in (encoder, decoder) for inputs, outputs in pairwise(sizes))
    steps, examples = float(design.steps), design.batch
    if attacks := design.attacks:
        steps += len(attacks.epsilons) * attacks.steps * attacks.examples / ATTACKED_A_STEP
        examples = design.batch if start else max(design.batch, attacks.examples)
    evaluated = max(len(data.test.y), len(data.val.y), min(len(data.train.y), TRAIN_EXAMPLES))
    memory = 32 * weights + 32 * examples * (data.features + sum(encoder[1:]) + sum(decoder))
    memory += 4 * evaluated * (6 * design.bottleneck + 4 * decoder[-1]) + 8 * min(CHUNK_VALUES, 1000 * data.features)
    seconds, pack_seconds = start.profile.seconds(design.batch) if start else (0.0, 0.0)
    return Run(
        name=f"{setting} seed {member.seed}",
        columns={"method": member.method, "beta": beta, **vars(member)},
        dataset="main",
        shared=design,
        own=member,
        seconds=(WEIGHT_SECONDS * weights + seconds) * steps,
        pack_seconds=(STEP_SECONDS + pack_seconds) * design.steps,
        memory=memory + (start.profile.memory(design.batch) if start else 0),
        starts=(start,) if start else (),
    )


def recommend(sweep: pd.DataFrame, scores: Scores) -> pd.DataFrame:
    """The rows of the most compressed β whose validation error is within a standard error of the best.

    The standard error is that of the best β's mean over seeds, or over examples if there is one seed.
    """
    rows = best_setting(sweep, "beta", "val_error")
    best, margin = rows["val_error"].mean(), rows["val_error"].sem()
    if len(rows) == 1:
        errors = scores.of(rows, "val_error").values
        margin = errors.std() / math.sqrt(errors.size)
    close = sweep[sweep.groupby("beta")["val_error"].transform("mean") <= best + margin + 1e-12]
    return best_setting(close, "beta", "val_rate_bits")


def summarise(finished: Sequence[Finished], datasets: Mapping[str, Dataset], settings: Settings) -> Summary:
    data = datasets["main"]
    scores = Scores.collect(finished, datasets)
    classical = [item.row for item in finished if isinstance(item.run.shared, Classical)]
    finished = [item for item in finished if isinstance(item.run.shared, Design)]
    rows = [item.row for item in finished]
    everything = whole_settings(pd.DataFrame(rows), ["method", "strength"])
    summary = Summary([row for row in rows if row["method"] not in ASIDE or data.task == "none"])
    summary.files["outcomes.npz"], summary.tables["classical"] = npz_bytes(scores.arrays), classical
    summary.headline = {f"{row['method']}_test_error": row["test_error"] for row in classical}
    for method in ASIDE:
        summary.tables[method] = [row for row in rows if row["method"] == method]

    def collect(name: str, positions: Sequence[int]) -> None:
        summary.tables[name] = [row for index in positions for row in finished[index].table(name)]

    first_seeds = everything.groupby(["method", "strength"]).head(1)
    collect("robustness", list(everything.index))
    collect("ellipses", list(first_seeds.index))
    if len(autoencoders := first_seeds[first_seeds["method"] == "vae"]):
        arrays = [finished[i].arrays() for i in autoencoders.index]
        stacked = {name: np.stack([member[name] for member in arrays]) for name in ("reconstructions", "samples")}
        inputs = flat_rows(data.test.x[:PICTURES]).reshape(-1, *coarse_shape(data.shape))
        shown = {"betas": autoencoders["strength"].to_numpy(), "inputs": inputs}
        summary.files["vae.npz"] = npz_bytes(shown | stacked)

    chosen = {}
    for method, sweep in everything[~everything["method"].isin(ASIDE)].groupby("method", sort=False):
        chosen[method] = best_setting(sweep, "strength", "val_error")
        summary.headline[f"{method}_test_error"] = chosen[method]["test_error"].mean()

    def save(pick: pd.DataFrame, position: int, learned: bool) -> None:
        run = finished[position].run
        chosen["recommended" if learned else "unconfirmed"] = pick
        summary.files["model.safetensors"] = serialise(
            finished[position].arrays(), data, run.shared, next(iter(run.starts), None), run.own.strength, learned
        )
        if learned:
            summary.headline["recommended_beta"] = run.own.strength
            summary.headline |= {f"recommended_{name}": pick[name].mean() for name in HEADLINE[data.task]}

    if "vib" in chosen:
        pick = recommend(everything[everything["method"] == "vib"], scores)
        save(pick, saved := int(pick["val_error"].idxmin()), scores.beats_chance(pick, "test_error"))
        collect("classes", [saved])
        if "recommended" in chosen:
            summary.headline["best_beta"] = chosen["vib"]["beta"].iloc[0]
    elif data.task == "none" and len(everything):
        bits = everything["val_rate_bits"] + everything["val_distortion_bits"]
        pick = best_setting(everything.assign(bits=bits), "beta", "bits")
        gain = (
            scores.of(pick, "blind_distortion_bits") - scores.of(pick, "distortion_bits") - scores.of(pick, "rate_bits")
        )
        save(pick, int(pick["bits"].idxmin()), gain.interval.low > 0)
    summary.tables["chosen"] = [{"choice": choice} | rows[i] for choice, picks in chosen.items() for i in picks.index]
    return summary
