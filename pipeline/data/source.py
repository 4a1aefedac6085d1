"""Labelled examples as a reader found them, and the limits on their size."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import pandas as pd

from pipeline.data.dataset import Kind
from pipeline.errors import UserError

LIMITS = {
    "bytes": 2 * 2**30,
    "rows": 5_000_000,
    "columns": 20_000,
    "values": 250_000_000,
    "classes": 1000,
    "pixels": 100_000_000,
}
TRAIN, VAL, TEST = range(3)


@dataclass
class Source:
    name: str
    kind: Kind
    x: pd.DataFrame | np.ndarray
    labels: pd.Series  # its index says where each example stands: in which line, row or file
    given: np.ndarray | None = None  # VAL or TEST where the user has set an example aside, else TRAIN
    identifiers: dict[str, pd.Series] = field(default_factory=dict)  # that group the examples, the surest first
    times: pd.Series | None = None
    unread: dict[str, pd.Index] = field(default_factory=dict)  # what is no example, by the reason
    notes: list[str] = field(default_factory=list)  # what else was left out or filled in, and why
    decimal: str = "."  # the mark of a table's numbers
    units: dict[str, str] = field(default_factory=dict)  # that follow a column's numbers


def check_limits(name: object, **sizes: int) -> None:
    for what, size in sizes.items():
        if size > LIMITS[what]:
            raise UserError(f"{name} has {size:,} {what}, and the limit is {LIMITS[what]:,}")


def listed(names: Collection[object], most: int = 30) -> str:
    shown = ", ".join(map(str, islice(names, most)))
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def place(cells: pd.Series, position: int) -> str:
    """Such as "line 12"."""
    return f"{cells.index.name or 'row'} {cells.index[position]}"
