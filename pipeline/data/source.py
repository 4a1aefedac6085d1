"""Examples as a reader found them, and the limits on their size."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline.data.dataset import Kind, Task
from pipeline.data.settings import SMALL_SIDE
from pipeline.errors import UserError

LIMITS = {
    "bytes": 2 * 2**30,
    "rows": 5_000_000,
    "columns": 20_000,
    "values": 250_000_000,
    "bytes of pixels": 2 * 2**30,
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
    task: Task = "classify"  # the labels are then classes; floats; or all empty
    text: str = ""  # the column that `data.embed` reads
    files: list[Path] = field(default_factory=list)  # of the pictures, which `data.embed` reads at their full size


def check_limits(name: object, **sizes: int) -> None:
    for what, size in sizes.items():
        if size > LIMITS[what]:
            raise UserError(f"{name} has {size:,} {what}, and the limit is {LIMITS[what]:,}")


def check_values(name: object, shape: Sequence[int], item_bytes: int) -> None:
    """Of an array of examples. Large images stay as narrow as they come, so their bytes count."""
    if (len(shape) == 4 and max(shape[1:]) > SMALL_SIDE) or (len(shape) == 3 and min(shape[1:]) > SMALL_SIDE):
        check_limits(name, rows=shape[0], **{"bytes of pixels": math.prod(shape) * item_bytes})
    else:
        check_limits(name, rows=math.prod(shape[:1]), values=math.prod(shape))


def listed(names: Collection[object], most: int = 30, between: str = ", ") -> str:
    shown = between.join(map(str, islice(names, most)))
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def place(cells: pd.Series, position: int) -> str:
    """Such as "line 12"."""
    return f"{cells.index.name or 'row'} {cells.index[position]}"
