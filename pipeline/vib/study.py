"""The VIB study's plan of runs, its choices and its tables."""

import io
import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from pipeline.data.dataset import Dataset
from pipeline.run import Comparison, Finished, Row, Run, Summary
from pipeline.seeds import best_setting, whole_settings
from pipeline.vib.model import STOCHASTIC
from pipeline.vib.predictor import serialise
from pipeline.vib.runs import PICTURES

TRAINING = (
    "hidden",
    "bottleneck",
    "batch",
    "learning_rate",
    "final_rate_share",
    "momentum",
    "second_momentum",
    "initial_scale",
    "averaging",
    "train_samples",
)
AUTO_STEPS, AUTO_EPOCHS = 2000, 8
COMPARISON = Comparison(
    "The β sweep, best on validation first",
    "params.method = 'vib'",
    ("beta", "seed"),
    ("val_error", "test_error", "rate_bits", "izy_bits"),
    lowest_first=True,
)


def plan(params: Mapping[str, Any], datasets: Mapping[str, Dataset]) -> list[Run]:
    settings, data = params["vib"], datasets["main"]
    steps = settings["steps"]
    if steps == "auto":
        steps = max(AUTO_STEPS, AUTO_EPOCHS * len(data.train.y) // settings["batch"])
    common = {name: settings[name] for name in TRAINING} | {
        "steps": steps,
        "squared_rate": settings["objective"] == "squared",
        "precision": params["precision"],
    }
    attacks = settings["attacks"]
    classify = common | {
        "task": "classify",
        "epsilons": attacks["epsilons"],
        "attack_steps": attacks["steps"],
        "attack_examples": attacks["examples"],
    }
    sweeps = [
        ("vib", settings["betas"], classify),
        *((method, strengths, classify) for method, strengths in settings["baselines"].items()),
        ("vib_2d", settings["betas_2d"], common | {"task": "embed", "bottleneck": 2}),
        ("vae", settings["betas_vae"], common | {"task": "reconstruct"}),
    ]
    sizes = [data.features, *settings["hidden"], 2 * settings["bottleneck"]]
    weights = sum(a * b for a, b in pairwise(sizes))
    attack_steps = len(attacks["epsilons"]) * attacks["steps"] * attacks["examples"] / 50
    evaluated = max(len(data.test.y), len(data.val.y)) * (6 * settings["bottleneck"] + 4 * len(data.classes))
    return [
        Run(
            name=f"{method} {'β=' * (method in STOCHASTIC)}{strength:g} seed {seed}".replace("none 0 ", "none "),
            dataset="main",
            shared=shared,
            own={"method": method, "strength": strength, "seed": seed},
            seconds=3e-9 * weights * (steps * (1 + (method == "vae")) + attack_steps * (shared is classify)),
            pack_seconds=4e-4 * steps,
            memory=32 * weights + 4 * evaluated + 32 * attacks["examples"] * sum(sizes),
        )
        for method, strengths, shared in sweeps
        for strength in strengths
        for seed in params["seeds"]
    ]


def describe(run: Run) -> Row:
    """The columns that name a run, in tables and in MLflow."""
    method, strength = run.own["method"], run.own["strength"]
    return {"method": method, "beta": strength if method in STOCHASTIC else None, **run.own}


def recommend(sweep: pd.DataFrame, validation_examples: int) -> pd.DataFrame:
    """The rows of the most compressed β whose validation error is within a standard error of the best.

    The standard error is that of the best β's mean over seeds, or the binomial one if there is one seed.
    """
    errors = best_setting(sweep, "beta", "val_error")["val_error"]
    best = errors.mean()
    margin = errors.sem() if len(errors) > 1 else math.sqrt(best * (1 - best) / validation_examples)
    close = sweep[sweep.groupby("beta")["val_error"].transform("mean") <= best + margin + 1e-12]
    return best_setting(close, "beta", "val_rate_bits")


def summarise(finished: Sequence[Finished], datasets: Mapping[str, Dataset], params: Mapping[str, Any]) -> Summary:
    data = datasets["main"]
    rows = [describe(f.run) | {"diverged": f.result.diverged} | f.result.metrics for f in finished]
    everything = whole_settings(pd.DataFrame(rows), ["method", "strength"])
    summary = Summary([row for row in rows if row["method"] not in ("vib_2d", "vae")])
    for method in ("vib_2d", "vae"):
        summary.tables[method] = [row for row in rows if row["method"] == method]

    def collect(name: str, positions: Sequence[int]) -> None:
        summary.tables[name] = [
            describe(finished[i].run) | row for i in positions for row in finished[i].result.tables.get(name, [])
        ]

    first_seeds = everything.groupby(["method", "strength"]).head(1)
    collect("robustness", list(everything.index))
    collect("ellipses", list(first_seeds.index))
    if len(autoencoders := first_seeds[first_seeds["method"] == "vae"]):
        arrays = [finished[i].arrays() for i in autoencoders.index]
        stacked = {name: np.stack([member[name] for member in arrays]) for name in ("reconstructions", "samples")}
        buffer = io.BytesIO()
        np.savez(buffer, betas=autoencoders["strength"].to_numpy(), inputs=data.test.x[:PICTURES], **stacked)  # type: ignore[arg-type]
        summary.files["vae.npz"] = buffer.getvalue()

    chosen = {}
    for method, sweep in everything[~everything["method"].isin(["vib_2d", "vae"])].groupby("method", sort=False):
        chosen[method] = best_setting(sweep, "strength", "val_error")
        summary.headline[f"{method}_test_error"] = chosen[method]["test_error"].mean()
    if "vib" in chosen:
        chosen["recommended"] = pick = recommend(everything[everything["method"] == "vib"], len(data.val.y))
        beta, saved = float(pick["beta"].iloc[0]), int(pick["val_error"].idxmin())
        summary.files["model.safetensors"] = serialise(finished[saved].arrays(), data, beta)
        collect("classes", [saved])
        summary.headline |= {"best_beta": chosen["vib"]["beta"].iloc[0], "recommended_beta": beta}
        summary.headline |= {
            f"recommended_{name}": pick[name].mean() for name in ("test_error", "rate_bits", "izy_bits")
        }
    summary.tables["chosen"] = [{"choice": choice} | rows[i] for choice, picks in chosen.items() for i in picks.index]
    return summary
