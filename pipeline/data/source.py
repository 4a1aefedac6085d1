"""Labelled examples as a reader found them, and the limits on their size."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from pipeline.data.dataset import Kind
from pipeline.errors import UserError

LIMITS = {"bytes": 2 * 2**30, "rows": 5_000_000, "columns": 20_000, "values": 250_000_000, "classes": 1000}


@dataclass
class Source:
    name: str
    kind: Kind
    x: pd.DataFrame | np.ndarray
    labels: pd.Series
    test_rows: int = 0  # the last rows are the source's own test set
    notes: list[str] = field(default_factory=list)  # what was left out or filled in, and why
    decimal: str = "."  # the mark of a table's numbers


def check_limits(name: object, **sizes: int) -> None:
    for what, size in sizes.items():
        if size > LIMITS[what]:
            raise UserError(f"{name} has {size:,} {what}, and the limit is {LIMITS[what]:,}")
