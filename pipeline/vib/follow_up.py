"""The runs that earlier ones call for: further β, one that confirms a walk, and one on the named inputs alone."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import pandas as pd

from pipeline.data.dataset import Dataset
from pipeline.run import Finished, Run
from pipeline.vib.choices import Choices
from pipeline.vib.inputs import inputs_of
from pipeline.vib.plan import run_of, steered
from pipeline.vib.settings import BETAS, COLLAPSED, Design, Settings

EXTRA_BETAS = 4  # under `auto`, where the grid is the default one
FURTHER = 4  # times the largest β
CLIFF = 0.5  # of the highest I(Z;Y). A greater fall between two β hides the knee
NARROWEST = 1.15  # the ratio of two β, between which no other is put
TRACE_BITS = 0.02  # of I(Z;Y), for a curve to have a shape; of the rate, for it to be a target


def follow_up(finished: Sequence[Finished], datasets: Mapping[str, Dataset], settings: Settings) -> list[Run]:
    choices, data = Choices(finished, datasets), datasets["main"]

    def like(rows: pd.DataFrame, change: Callable[[Design], Design], **own: Any) -> list[Run]:
        """The runs of these rows, with another design or setting."""
        runs = [choices.networks[index].run for index in rows.index]
        return [run_of(change(run.shared), replace(run.own, **own), next(iter(run.starts), None), data) for run in runs]

    if (best := choices.on_curve) is not None and settings.sweep == "separate":
        tried = {row["beta"] for row in choices.rows if row["method"] == "vib"}
        spare = budget(settings) - len(tried - set(settings.betas))
        wanted = [beta for beta in missing_betas(choices.of("vib"), settings.prior != "class") if beta not in tried]
        if betas := wanted[:spare]:
            return [run for beta in betas for run in like(best, lambda design: design, strength=beta)]
    elif best is not None and not any(row["method"] == "vib_rate" for row in choices.rows):
        bits = float(f"{max(best['val_rate_bits'].mean(), TRACE_BITS):.2g}")
        return like(best, steered, method="vib_rate", strength=bits)

    named, pick = choices.named, choices.recommended
    if pick is None or named is None or not 0 < len(named.bits) < len(inputs_of(data)):
        return []
    return like(pick, partial(replace, only=tuple(sorted(named.bits)), attacks=None))


def budget(settings: Settings) -> int:
    if settings.extra_betas == "auto":
        return EXTRA_BETAS if settings.betas == BETAS else 0
    return settings.extra_betas


def missing_betas(sweep: pd.DataFrame, can_collapse: bool = True) -> list[float]:
    """Beyond a curve that has not collapsed on validation, and within its cliffs."""
    kept = sweep.groupby("beta")["val_izy_bits"].mean().clip(lower=0)
    if (most := kept.max()) < TRACE_BITS:
        return []
    wanted = []
    if can_collapse and kept.iloc[-1] > COLLAPSED * most and kept.index[-1] > 0:
        wanted.append(FURTHER * kept.index[-1])
    for low, high in pairwise(kept.index):
        if kept[low] - kept[high] > CLIFF * most and high > NARROWEST * low:
            wanted.append(math.sqrt(low * high) if low else high / FURTHER)
    return [float(f"{beta:.3g}") for beta in wanted]
