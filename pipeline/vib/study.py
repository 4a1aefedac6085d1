"""The VIB study's tables and saved model."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from pipeline.data.dataset import Dataset
from pipeline.data.pixels import coarse_shape, flat_rows
from pipeline.files import npz_bytes
from pipeline.run import Finished, Summary
from pipeline.seeds import best_setting
from pipeline.vib.choices import Choices
from pipeline.vib.predictor import serialise
from pipeline.vib.runs import PICTURES
from pipeline.vib.settings import Classical, Settings

ASIDE = ("vib_2d", "vae", "vib_inputs", "vib_named")  # methods with a table of their own
HEADLINE = {
    "classify": ("test_error", "rate_bits", "izy_bits"),
    "regress": ("test_error", "test_rmse", "test_r2", "rate_bits", "izy_bits"),
    "none": ("rate_bits", "distortion_bits"),
}


def summarise(finished: Sequence[Finished], datasets: Mapping[str, Dataset], settings: Settings) -> Summary:
    data, choices = datasets["main"], Choices(finished, datasets)
    classical = [item.row for item in finished if isinstance(item.run.shared, Classical)]
    scores, finished, rows, everything = choices.scores, choices.networks, choices.rows, choices.whole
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

    _add_inputs(summary, choices)

    # Each method is compared at its best strength, as separate runs. VIB may have those only at a target rate.
    chosen, compared = {}, everything[~everything["method"].isin(ASIDE) & ~everything["annealed"]]
    for method, sweep in compared.groupby("method", sort=False):
        name = "vib" if method == "vib_rate" else method
        if name not in chosen:
            chosen[name] = best_setting(sweep, "strength", "val_error")
            summary.headline[f"{name}_test_error"] = chosen[name]["test_error"].mean()
    if choices.on_curve is not None and choices.on_curve["annealed"].any():
        chosen["annealed"] = choices.on_curve

    def save(pick: pd.DataFrame, position: int, learned: bool) -> None:
        run, beta = finished[position].run, pick["beta"][position]
        chosen["recommended" if learned else "unconfirmed"] = pick
        summary.files["model.safetensors"] = serialise(
            finished[position].arrays(), data, run.shared, next(iter(run.starts), None), beta, learned
        )
        if learned:
            summary.headline["recommended_beta"] = pick["beta"].median()
            summary.headline |= {f"recommended_{name}": pick[name].mean() for name in HEADLINE[data.task]}

    if (pick := choices.recommended) is not None:
        save(pick, saved := int(pick["val_error"].idxmin()), scores.beats_chance(pick, "test_error"))
        collect("classes", [saved])
        if "recommended" in chosen:
            summary.headline["best_beta"] = chosen["vib"]["beta"].median()
    elif data.task == "none" and len(everything):
        bits = everything["val_rate_bits"] + everything["val_distortion_bits"]
        pick = best_setting(everything.assign(bits=bits), "beta", "bits")
        gain = (
            scores.of(pick, "blind_distortion_bits") - scores.of(pick, "distortion_bits") - scores.of(pick, "rate_bits")
        )
        save(pick, int(pick["bits"].idxmin()), gain.interval.low > 0)
    summary.tables["chosen"] = [{"choice": choice} | rows[i] for choice, picks in chosen.items() for i in picks.index]
    return summary


def _add_inputs(summary: Summary, choices: Choices) -> None:
    found = [row for index in choices.of("vib_inputs").index for row in choices.networks[index].table("inputs")]
    summary.tables["inputs"] = [{name: row[name] for name in ("input", "beta", "seed", "bits")} for row in found]
    if named := choices.named:
        beta = named.rows["beta"].iloc[0]
        summary.tables["named"] = [
            {"input": name, "beta": beta, "train_bits": bits} for name, bits in named.bits.items()
        ]
