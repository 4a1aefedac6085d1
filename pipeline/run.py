"""What a study and the sweep hand to each other."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Row = dict[str, Any]
OUTCOME = "outcome/"  # starts the names of those arrays of a result that hold a value for each example


@dataclass(frozen=True)
class Run[Shared, Own]:
    """One setting with one seed. Runs with equal `dataset` and `shared` may train as one pack.

    The store's key covers `dataset`, `shared`, `own` and `starts`. The rest only labels and schedules.
    """

    name: str
    columns: Row  # that name it, in tables and in MLflow
    dataset: str
    shared: Shared
    own: Own
    seconds: float = 1.0  # a rough cost of this member on one core
    pack_seconds: float = 0.0  # a rough cost that a pack pays once, whatever its size
    memory: float = 1e6  # bytes that this member needs
    suits_gpu: bool = True  # not if its operations are so small that launching them would cost more than they do
    starts: tuple[Any, ...] = ()  # the `torch.nn` modules that it begins with, each as a `pack.modules.Start`
    kin: int = 0  # runs with the same number share some work if they are in one pack


@dataclass
class Result:
    """A finished run: final figures, a row for each recorded step, and any further tables and arrays."""

    metrics: Row
    curve: list[Row] = field(default_factory=list)
    tables: dict[str, list[Row]] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    diverged: bool = False
    provenance: Row = field(default_factory=dict)

    def add_outcomes(self, name: str, values: np.ndarray) -> None:
        """A figure's value on each example. They are of the test split, unless the name starts with val_ or train_."""
        self.arrays[OUTCOME + name] = values if values.dtype == bool else values.astype(np.float32)

    def add_figure(self, name: str, values: np.ndarray) -> None:
        self.metrics[name] = float(values.mean(dtype=np.float64))
        self.add_outcomes(name, values)


@dataclass(frozen=True)
class Finished:
    """A planned run with its stored result. Arrays can be large, so they are read on request."""

    key: str
    run: Run
    result: Result
    read_arrays: Callable[[], dict[str, np.ndarray]]

    @property
    def row(self) -> Row:
        return self.run.columns | {"diverged": self.result.diverged} | self.result.metrics | {"key": self.key}

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: array for name, array in self.read_arrays().items() if not name.startswith(OUTCOME)}

    def outcomes(self) -> dict[str, np.ndarray]:
        arrays = self.read_arrays()
        return {name.removeprefix(OUTCOME): arrays[name] for name in sorted(arrays) if name.startswith(OUTCOME)}

    def table(self, name: str) -> list[Row]:
        return [self.run.columns | row for row in self.result.tables.get(name, [])]


@dataclass
class Summary:
    """What a study makes of its finished runs."""

    table: list[Row]  # results/<study>.csv
    tables: dict[str, list[Row]] = field(default_factory=dict)  # results/<study>/<name>.csv
    files: dict[str, bytes] = field(default_factory=dict)  # results/<study>/<name>
    headline: Row = field(default_factory=dict)  # metrics/<study>.json


def name_of(sweep: Row) -> str:
    """As MLflow and `dvc exp show` give it."""
    return sweep["id"][:8]
