"""What validation makes of the VIB study's finished runs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np
import pandas as pd

from pipeline.data.dataset import Dataset
from pipeline.run import OUTCOME, Finished, Result
from pipeline.scores import Scores
from pipeline.seeds import best_setting, whole_settings
from pipeline.vib.settings import CLOSING_BETA, USED_BITS, Design

EVIDENCE_BITS = 8  # of the label, summed over validation. Noise gives so many at most once in 2⁸


def recommend(sweep: pd.DataFrame, scores: Scores, by: str = "beta", over_examples: bool = False) -> pd.DataFrame:
    """The rows of the most compressed setting whose validation error is within a standard error of the best.

    The standard error is that of the best one's mean over seeds, or over examples if there is one seed.
    `over_examples` always takes the latter, and at least one example's worth.
    """
    rows = best_setting(sweep, by, "val_error")
    best, margin = rows["val_error"].mean(), rows["val_error"].sem()
    if len(rows) == 1 or over_examples:
        errors = scores.of(rows, "val_error").values.mean(0)
        margin = max(errors.std() / math.sqrt(errors.size), 1 / errors.size if over_examples else 0)
    close = sweep[sweep.groupby(by)["val_error"].transform("mean") <= best + margin + 1e-12]
    return best_setting(close, by, "val_rate_bits")


def levels(item: Finished) -> Iterator[Finished]:
    """A walk as if it had been a run at each β, whose keys are its own and their numbers. Any other run as it is."""
    if not (isinstance(design := item.run.shared, Design) and design.betas):
        yield item
        return
    read, rows = cache(item.read_arrays), item.result.tables.get("levels")

    def arrays(prefix: str) -> dict[str, np.ndarray]:
        return {
            OUTCOME + name.removeprefix(prefix): values for name, values in read().items() if name.startswith(prefix)
        }

    for number, beta in enumerate(design.betas):
        row = rows[number] if rows else {"diverged": True}
        inputs = [found for found in item.result.tables.get("inputs", []) if found["beta"] == beta]
        run = replace(
            item.run,
            own=replace(item.run.own, strength=beta),
            columns=item.run.columns | {"beta": beta, "strength": beta},
        )
        result = Result(row, tables={"inputs": inputs}, diverged=row["diverged"])
        yield Finished(f"{item.key}-{number}", run, result, partial(arrays, f"{OUTCOME}{number}/"))


@dataclass(frozen=True)
class Named:
    """The inputs that carry the label: those which the distributed bottleneck's best seed uses at its recommended β."""

    rows: pd.DataFrame  # of all seeds at that β
    bits: dict[str, float]  # in training, as an idle input leaks a little on new examples. Most first


class Choices:
    """Its tables are indexed by a run's place in `networks`."""

    def __init__(self, finished: Sequence[Finished], datasets: Mapping[str, Dataset]) -> None:
        self.finished, self.datasets = [level for item in finished for level in levels(item)], datasets
        self.networks = [item for item in self.finished if isinstance(item.run.shared, Design)]
        self.rows = [item.row for item in self.networks]
        self.whole = whole_settings(pd.DataFrame(self.rows), ["method", "strength"])

    @cached_property
    def scores(self) -> Scores:
        return Scores.collect(self.finished, self.datasets)

    def of(self, method: str) -> pd.DataFrame:
        return self.whole[self.whole["method"] == method]

    @cached_property
    def on_curve(self) -> pd.DataFrame | None:
        """The recommended β, be it of separate runs or of a walk."""
        return recommend(self.of("vib"), self.scores) if len(self.of("vib")) else None

    @cached_property
    def recommended(self) -> pd.DataFrame | None:
        """Always of separate runs: at a target rate if there are any, and else at a β."""
        if len(self.of("vib_rate")):
            return recommend(self.of("vib_rate"), self.scores, "strength")
        return None if self.on_curve is None or self.on_curve["annealed"].any() else self.on_curve

    @cached_property
    def named(self) -> Named | None:
        walk = self.of("vib_inputs")
        if (walk := walk[walk["beta"] >= CLOSING_BETA]).empty:
            return None
        kept = walk.groupby("beta")["val_izy_bits"].transform("mean")
        if kept.max() * self.scores.of(walk.head(1), "val_error").values.size < EVIDENCE_BITS:
            return None
        # Where one class is nearly all, a network that keeps nothing may err no more than the best.
        rows = recommend(walk[kept >= kept.max() / 2], self.scores, over_examples=True)
        found = self.networks[int(rows["val_nll"].idxmin())].result.tables["inputs"]
        ranked = sorted(found, key=lambda row: -row["train_bits"])
        return Named(rows, {row["input"]: row["train_bits"] for row in ranked if row["train_bits"] >= USED_BITS})
