"""What a study and the sweep hand to each other."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np

Row = dict[str, Any]
Shared = TypeVar("Shared")
Own = TypeVar("Own")


@dataclass(frozen=True)
class Run(Generic[Shared, Own]):
    """One setting with one seed. Runs with equal `dataset` and `shared` may train as one pack.

    The store's key covers `dataset`, `shared` and `own`. The rest only labels and schedules.
    """

    name: str
    columns: Row  # that name it, in tables and in MLflow
    dataset: str
    shared: Shared
    own: Own
    seconds: float = 1.0  # a rough cost of this member on one core
    pack_seconds: float = 0.0  # a rough cost that a pack pays once, whatever its size
    memory: float = 1e6  # bytes that this member needs


@dataclass
class Result:
    """A finished run: final figures, a row for each recorded step, and any further tables and arrays."""

    metrics: Row
    curve: list[Row] = field(default_factory=list)
    tables: dict[str, list[Row]] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    diverged: bool = False
    provenance: Row = field(default_factory=dict)


@dataclass(frozen=True)
class Finished:
    """A planned run with its stored result. Arrays can be large, so they are read on request."""

    run: Run
    result: Result
    arrays: Callable[[], dict[str, np.ndarray]]

    @property
    def row(self) -> Row:
        return self.run.columns | {"diverged": self.result.diverged} | self.result.metrics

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
