"""What a study and the sweep hand to each other."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Row = dict[str, Any]


@dataclass(frozen=True)
class Run:
    """One setting with one seed. Runs with equal `dataset` and `shared` may train as one pack.

    The store's key covers `dataset`, `shared` and `own`. The rest only labels and schedules.
    """

    name: str
    dataset: str
    shared: Row
    own: Row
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


@dataclass(frozen=True)
class Comparison:
    """How MLflow lists a sweep's runs side by side. They are sorted by the first metric."""

    title: str
    condition: str  # in MLflow's search syntax
    params: tuple[str, ...]
    metrics: tuple[str, ...]
    lowest_first: bool = False


@dataclass
class Summary:
    """What a study makes of its finished runs."""

    table: list[Row]  # results/<study>.csv
    tables: dict[str, list[Row]] = field(default_factory=dict)  # results/<study>/<name>.csv
    files: dict[str, bytes] = field(default_factory=dict)  # results/<study>/<name>
    headline: Row = field(default_factory=dict)  # metrics/<study>.json
