"""Every run's outcome on each example, as outcomes.npz holds them, and whether a setting beats chance."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pipeline.data.dataset import SPLITS, Dataset
from pipeline.mi.intervals import LEVEL, SHARE, UNBOUNDED, Outcomes, unexplained
from pipeline.run import Finished

# As a word of a column's name.
NEVER_NEGATIVE = {"error", "loss", "nll", "rate", "distortion", "ei", "sensitivity", "rank", "score"}
UNEVEN = 1.5  # times as many examples in the largest class as in the smallest


def _span(column: str, task: str) -> tuple[float, float]:
    parts = set(column.split("_"))
    if task != "classify":  # where accuracy is R², and an NLL is of a density
        parts.discard("nll")
        if "accuracy" in parts:
            return -math.inf, 1.0
    elif parts & {"accuracy", "error"}:
        return SHARE
    return (0.0, math.inf) if parts & NEVER_NEGATIVE else UNBOUNDED


def interval_table(outcomes: Mapping[Any, Outcomes]) -> pd.DataFrame:
    intervals = [each.interval for each in outcomes.values()]
    return pd.DataFrame([(i.mean, i.low, i.high) for i in intervals], list(outcomes), ["mean", "low", "high"])


@dataclass(frozen=True)
class Scores:
    """Its methods take the rows of one setting from a results table, a row for each seed.

    Where there are no classes, a column of accuracy holds R², and one of error 1 - R².
    """

    arrays: Mapping[str, np.ndarray]

    @classmethod
    def collect(cls, finished: Sequence[Finished], datasets: Mapping[str, Dataset]) -> "Scores":
        arrays = {}
        for item in finished:
            if outcomes := item.outcomes():
                arrays[f"{item.key}/dataset"] = np.array(item.run.dataset)
                arrays |= {f"{item.key}/{name}": values for name, values in outcomes.items()}
        for name in sorted({item.run.dataset for item in finished} - {""}):
            data = datasets[name]
            arrays[f"{name}/labels"] = data.test.y
            arrays["task"] = np.array(data.task)
            if data.classes:
                arrays[f"{name}/commonest"] = np.array(np.bincount(data.train.y).argmax())
            splits = {split: getattr(data, split).groups for split in SPLITS}
            arrays |= {f"{name}/{split}_groups": groups for split, groups in splits.items() if groups is not None}
        return cls(arrays)

    @property
    def task(self) -> str:
        return str(self.arrays.get("task", "classify"))

    def of(self, rows: pd.DataFrame, name: str) -> Outcomes:
        """A column that was not kept for each example has an interval over seeds alone."""
        rows = rows.sort_values("seed", kind="stable")
        keys = [f"{key}/{name}" for key in rows.get("key", [None])]
        span = _span(name, self.task)
        if not all(key in self.arrays for key in keys):
            return Outcomes.of_seeds(rows[name], span)
        values = np.stack([self.arrays[key] for key in keys])
        split = next((split for split in SPLITS if name.startswith(f"{split}_")), "test")
        groups = self.arrays.get(f"{self._dataset(rows)}/{split}_groups")
        return Outcomes((values[0] if rows["seed"].isna().all() else values).astype(float), groups, span)

    def along(self, table: pd.DataFrame, by: str, name: str) -> pd.DataFrame:
        """mean, low and high for each value of the column `by`, in the table's order."""
        return interval_table({value: self.of(rows, name) for value, rows in table.groupby(by, sort=False)})

    def accuracy(self, rows: pd.DataFrame, name: str) -> Outcomes:
        return 1 - self.of(rows, name) if name.endswith("error") else self.of(rows, name)

    def balanced(self, rows: pd.DataFrame, outcomes: Outcomes) -> Outcomes:
        """With all classes weighed alike."""
        return replace(outcomes, classes=self._labels(rows, outcomes))

    def by_class(self, rows: pd.DataFrame, outcomes: Outcomes) -> dict[int, Outcomes]:
        labels = self._labels(rows, outcomes)
        return {int(number): outcomes.on(np.flatnonzero(labels == number)) for number in np.unique(labels)}

    def guess(self, rows: pd.DataFrame, name: str) -> Outcomes:
        """The accuracy, on the same examples, of always naming training's commonest class, or its mean."""
        right = self.accuracy(rows, name)
        if self.task == "none":
            return replace(right, values=np.zeros(right.values.shape[-1]))
        if self.task == "regress":
            y = self._labels(rows, right)  # standardised, so that the mean is 0
            return replace(right, values=1 - unexplained(np.square(y), y))
        guessed = self._labels(rows, right) == self.arrays[f"{self._dataset(rows)}/commonest"]
        return replace(right, values=guessed.astype(float))

    def beats_chance(self, rows: pd.DataFrame, name: str) -> bool:
        """In accuracy, or else in balanced accuracy, which can still tell where one class is nearly all.

        The accuracy must beat every constant guess: after a split by time, training's commonest class may be rare.
        """
        accuracy = self.accuracy(rows, name)
        if self.task != "classify":
            return accuracy.interval.low > 0  # no constant has a higher R²
        labels = self._labels(rows, accuracy)
        best_guess = replace(accuracy, values=(labels == np.bincount(labels).argmax()).astype(float))
        gaps = accuracy - best_guess, self.balanced(rows, accuracy) - 1 / len(np.unique(labels))
        return any(gap.interval_at(1 - (1 - LEVEL) / len(gaps)).low > 0 for gap in gaps)

    def classes(self, rows: pd.DataFrame) -> int:
        """In the test split."""
        return len(np.unique(self.arrays[f"{self._dataset(rows)}/labels"]))

    def has_uneven_classes(self, rows: pd.DataFrame) -> bool:
        sizes = np.unique(self.arrays[f"{self._dataset(rows)}/labels"], return_counts=True)[1]
        return self.task == "classify" and bool(sizes.max() >= UNEVEN * sizes.min())

    def _dataset(self, rows: pd.DataFrame) -> str:
        return str(self.arrays[f"{rows['key'].iloc[0]}/dataset"])

    def _labels(self, rows: pd.DataFrame, outcomes: Outcomes) -> np.ndarray:
        return self.arrays[f"{self._dataset(rows)}/labels"][: outcomes.values.shape[-1]]
