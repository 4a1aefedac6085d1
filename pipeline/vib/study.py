"""The VIB study's plan of runs, its choices and its tables."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from pipeline.data.dataset import Dataset
from pipeline.files import npz_bytes
from pipeline.run import Finished, Run, Summary
from pipeline.scores import Scores
from pipeline.seeds import best_setting, whole_settings
from pipeline.settings import Common, fields_of
from pipeline.vib.model import STOCHASTIC
from pipeline.vib.predictor import serialise
from pipeline.vib.runs import PICTURES
from pipeline.vib.settings import MAX_TREE_CLASSES, Classical, Design, Member, Settings, Training

AUTO_STEPS, AUTO_EPOCHS = 2000, 8
ASIDE = ("vib_2d", "vae")  # methods with a table of their own
# Rough costs on one core, by which packs are balanced.
WEIGHT_SECONDS, STEP_SECONDS = 3e-9, 4e-4  # of a weight in a step, and of a step whatever its pack
CLASSICAL_SECONDS = {"linear": 2e-7, "trees": 1e-6}  # of a training value, for each class
ATTACKED_A_STEP = 50  # examples whose gradient costs as much as a training step


def plan(settings: Settings, common: Common, datasets: Mapping[str, Dataset]) -> list[Run]:
    data, steps = datasets["main"], settings.steps
    if steps == "auto":
        steps = max(AUTO_STEPS, AUTO_EPOCHS * len(data.train.y) // settings.batch)
    design = Design(**fields_of(Training, settings), task="classify", steps=steps, precision=common.precision)
    attacked = dataclasses.replace(design, attacks=settings.attacks)
    sweeps = [
        ("vib", settings.betas, attacked),
        *((method, strengths, attacked) for method, strengths in vars(settings.baselines).items()),
        ("vib_2d", settings.betas_2d, dataclasses.replace(design, task="embed", bottleneck=2)),
        ("vae", settings.betas_vae, dataclasses.replace(design, task="reconstruct")),
    ]
    runs: list[Run] = [
        _run(shared, Member(method, strength, seed), settings, data)
        for method, strengths, shared in sweeps
        for strength in strengths
        for seed in common.seeds
    ]
    size = len(data.train.y) * data.features
    for method in settings.classical:
        if method != "trees" or len(data.classes) <= MAX_TREE_CLASSES:
            seconds = CLASSICAL_SECONDS[method] * size * len(data.classes)
            runs.append(
                Run(
                    method, {"method": method, "seed": None}, "main", Classical(method), None, seconds, memory=24 * size
                )
            )
    return runs


def _run(design: Design, member: Member, settings: Settings, data: Dataset) -> Run[Design, Member]:
    if member.method in STOCHASTIC:
        beta, setting = member.strength, f"{member.method} β={member.strength:g}"
    else:
        beta, setting = None, "none" if member.method == "none" else f"{member.method} {member.strength:g}"
    sizes = [data.features, *settings.hidden, 2 * settings.bottleneck]
    weights = sum(inputs * outputs for inputs, outputs in pairwise(sizes))
    steps = 2.0 * design.steps if design.task == "reconstruct" else design.steps  # its decoder mirrors the encoder
    if attacks := design.attacks:
        steps += len(attacks.epsilons) * attacks.steps * attacks.examples / ATTACKED_A_STEP
    evaluated = max(len(data.test.y), len(data.val.y)) * (6 * settings.bottleneck + 4 * len(data.classes))
    return Run(
        name=f"{setting} seed {member.seed}",
        columns={"method": member.method, "beta": beta, **vars(member)},
        dataset="main",
        shared=design,
        own=member,
        seconds=WEIGHT_SECONDS * weights * steps,
        pack_seconds=STEP_SECONDS * design.steps,
        memory=32 * weights + 4 * evaluated + 32 * settings.attacks.examples * sum(sizes),
    )


def recommend(sweep: pd.DataFrame, validation_examples: int) -> pd.DataFrame:
    """The rows of the most compressed β whose validation error is within a standard error of the best.

    The standard error is that of the best β's mean over seeds, or the binomial one if there is one seed.
    """
    errors = best_setting(sweep, "beta", "val_error")["val_error"]
    best = errors.mean()
    margin = errors.sem() if len(errors) > 1 else math.sqrt(best * (1 - best) / validation_examples)
    close = sweep[sweep.groupby("beta")["val_error"].transform("mean") <= best + margin + 1e-12]
    return best_setting(close, "beta", "val_rate_bits")


def summarise(finished: Sequence[Finished], datasets: Mapping[str, Dataset], settings: Settings) -> Summary:
    data = datasets["main"]
    scores = Scores.collect(finished, datasets)
    classical = [item.row for item in finished if isinstance(item.run.shared, Classical)]
    finished = [item for item in finished if isinstance(item.run.shared, Design)]
    rows = [item.row for item in finished]
    everything = whole_settings(pd.DataFrame(rows), ["method", "strength"])
    summary = Summary([row for row in rows if row["method"] not in ASIDE])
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
        shown = {"betas": autoencoders["strength"].to_numpy(), "inputs": data.test.x[:PICTURES]}
        summary.files["vae.npz"] = npz_bytes(shown | stacked)

    chosen = {}
    for method, sweep in everything[~everything["method"].isin(ASIDE)].groupby("method", sort=False):
        chosen[method] = best_setting(sweep, "strength", "val_error")
        summary.headline[f"{method}_test_error"] = chosen[method]["test_error"].mean()
    if "vib" in chosen:
        pick = recommend(everything[everything["method"] == "vib"], len(data.val.y))
        beta, saved = float(pick["beta"].iloc[0]), int(pick["val_error"].idxmin())
        learned = scores.beats_chance(pick, "test_error")
        chosen["recommended" if learned else "unconfirmed"] = pick
        summary.files["model.safetensors"] = serialise(finished[saved].arrays(), data, beta, learned)
        collect("classes", [saved])
        if learned:
            summary.headline |= {"best_beta": chosen["vib"]["beta"].iloc[0], "recommended_beta": beta}
            figures = ("test_error", "rate_bits", "izy_bits")
            summary.headline |= {f"recommended_{name}": pick[name].mean() for name in figures}
    summary.tables["chosen"] = [{"choice": choice} | rows[i] for choice, picks in chosen.items() for i in picks.index]
    return summary
