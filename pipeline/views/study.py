"""The views study's plan of runs, its choices and its tables."""

import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipeline.data.dataset import Dataset, entropy_bits
from pipeline.fingerprint import code_fingerprint
from pipeline.run import Comparison, Finished, Row, Run, Summary
from pipeline.seeds import best_setting, whole_settings
from pipeline.views.runs import HELD_OUT

TRAINING = ("encoder", "hidden", "code", "steps", "batch", "learning_rate", "temperature", "pairs")
LABELS = ("labels", "label_counts", "validation_labels")
INSTRUMENTS = ("known", "scenes", "control")  # they explain, and are never recommended
MAX_LEARNED_CHANNELS = 64
COMPARISON = Comparison(
    "The views of your data, best on validation first",
    " AND ".join(["params.dataset = 'main'", *(f"params.family != '{family}'" for family in INSTRUMENTS)]),
    ("family", "setting", "seed"),
    ("val_accuracy", "probe_accuracy", "mi_bits"),
)
# The data that each family needs, and the dataset that stands in for that beside MNIST.
NEEDS = {
    "augment": ("images", "main"),
    "crop": ("images", "main"),
    "patch": ("images", "main"),
    "frequency": ("images", "main"),
    "jitter": ("images", "coloured"),
    "colour": ("colour images", "coloured"),
    "learned": ("colour images", "coloured"),
    "windows": ("series", "regimes"),
    "channels": (f"series of 2 to {MAX_LEARNED_CHANNELS} channels", "mixtures"),
    "mask": ("a table", "main"),
    "columns": ("a table", "main"),
    "scenes": ("the built-in digits", "main"),
}


def home_of(family: str, datasets: Mapping[str, Dataset]) -> str | None:
    """The dataset that a family runs on, if it applies to any."""
    need, stand_in = NEEDS.get(family, ("", "main"))
    name = stand_in if stand_in in list(datasets) else "main"
    data = datasets[name]
    applies = {
        "": True,
        "images": data.kind == "image",
        "colour images": data.kind == "image" and data.shape[0] == 3,
        "series": data.kind == "series",
        NEEDS["channels"][0]: data.kind == "series" and 2 <= data.shape[0] <= MAX_LEARNED_CHANNELS,
        "a table": data.kind == "table",
        "the built-in digits": data.backgrounds is not None,
    }
    return name if applies[need] else None


def _settings(settings: Mapping[str, Any]) -> Iterator[tuple[str, Any, Row]]:
    """(family, setting, what it adds to its pack's design)"""
    learning = {name: settings[name] for name in ("generator_steps", "generator_mi_weight")}
    for family, values in settings["families"].items():
        for value in values:
            yield family, value, learning if isinstance(value, str) and " " in value else {}
    for family, custom in settings["custom"].items():
        code = code_fingerprint(custom["function"].split(":")[0], Path())
        for value in custom["settings"]:
            yield (
                family,
                value,
                {
                    "function": custom["function"],
                    "shared_encoder": custom["shared_encoder"],
                    "version": f"{code} {value}",
                },
            )


def plan(params: Mapping[str, Any], datasets: Mapping[str, Dataset]) -> list[Run]:
    settings = params["views"]
    common = {name: settings[name] for name in (*TRAINING, *LABELS)} | {"precision": params["precision"]}
    cases = [(home, *case) for case in _settings(settings) if (home := home_of(case[0], datasets))]
    if known := settings["families"]["known"]:  # the claimed sweet spot is always among the settings
        entropy = entropy_bits(datasets["main"].train.y)
        cases += [("main", "known", round(entropy, 2), {})] * all(abs(bits - entropy) > 0.1 for bits in known)
    for name in dict.fromkeys(case[0] for case in cases):
        cases += [
            (name, "control", "raw", {"steps": 0, "version": "raw"}),
            (name, "control", "untrained", {"steps": 0}),
        ]

    runs = []
    for name, family, setting, extra in cases:
        data = datasets[name]
        shared: Row = {**common, "family": family, **extra}
        effort = (1 + data.features / 200) * (5 if settings["encoder"] == "conv" else 1)
        copies = len(data.train.y) * (3 if "generator_steps" in extra else 0.5) + 6 * min(HELD_OUT, len(data.test.y))
        runs += [
            Run(
                name=f"{family} {setting} seed {seed}" + f" on {name}" * (family == "control"),
                dataset=name,
                shared=shared,
                own={"setting": setting, "seed": seed},
                seconds=0.05
                + 2e-6 * settings["batch"] * effort * (shared["steps"] + 1.5 * shared.get("generator_steps", 0)),
                pack_seconds=4e-4 * shared["steps"],
                memory=4 * data.features * copies
                + 12 * settings["batch"] ** 2
                + 32 * data.features * settings["hidden"],
            )
            for seed in params["seeds"]
        ]
    return runs


def describe(run: Run) -> Row:
    """The columns that name a run, in tables and in MLflow."""
    return {"family": run.shared["family"], **run.own, "dataset": run.dataset}


def summarise(finished: Sequence[Finished], datasets: Mapping[str, Dataset], params: Mapping[str, Any]) -> Summary:
    rows = [describe(f.run) | {"diverged": f.result.diverged} | f.result.metrics for f in finished]
    table = pd.DataFrame(rows).assign(case=[f"{row['family']} {row['setting']}" for row in rows])
    whole = whole_settings(table, ["dataset", "case"])
    summary = Summary([row for row in rows if row["family"] != "control"])
    summary.tables["controls"] = [row for row in rows if row["family"] == "control"]
    summary.tables["probes"] = [
        describe(finished[i].run) | row for i in whole.index for row in finished[i].result.tables["probes"]
    ]
    summary.tables["left_out"] = [
        {"family": family, "needs": NEEDS[family][0]}
        for family, values in params["views"]["families"].items()
        if values and not home_of(family, datasets)
    ]

    shown = whole[whole["family"] != "control"].groupby("case").head(1)
    pictures: dict[str, Any] = {
        f"{case} {side}": view for i, case in shown["case"].items() for side, view in finished[i].arrays().items()
    }
    np.savez(buffer := io.BytesIO(), **pictures)
    summary.files["examples.npz"] = buffer.getvalue()

    for family, sweep in whole[whole["family"] != "control"].groupby("family", sort=False):
        summary.headline[f"{family}_accuracy"] = best_setting(sweep, "case", "val_accuracy", highest=True)[
            "probe_accuracy"
        ].mean()
    candidates = whole[(whole["dataset"] == "main") & ~whole["family"].isin(INSTRUMENTS)]
    pick = best_setting(candidates, "case", "val_accuracy", highest=True) if len(candidates) else candidates
    summary.tables["recommended"] = [rows[i] for i in pick.index]
    if len(pick):
        summary.headline |= {f"recommended_{name}": pick[name].mean() for name in ("probe_accuracy", "mi_bits")}
    return summary
