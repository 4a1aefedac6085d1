"""Arrays of inputs and labels as a table, images or series."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from pipeline.data.columns import sort_columns
from pipeline.data.encoding import as_images
from pipeline.data.labels import set_task
from pipeline.data.npy import as_column
from pipeline.data.settings import DataSettings
from pipeline.data.source import TRAIN, Source, check_limits
from pipeline.data.table_source import mark_rows
from pipeline.errors import UserError


@dataclass(frozen=True)
class Part:
    """The examples of one split, or all of them."""

    split: int
    x: np.ndarray
    y: np.ndarray | None
    marks: Mapping[str, np.ndarray] = field(default_factory=dict)  # each example's group or time


def from_arrays(name: str, parts: Sequence[Part], kind: str, channels: str = "auto") -> Source:
    for part in parts:
        if not part.x.ndim or (part.y is None) != (parts[0].y is None):
            raise UserError(f"{name}: every set needs an array of examples, and all or none need labels")
        if part.y is not None and part.x.shape[:1] != part.y.shape[:1]:
            raise UserError(f"{name}: inputs of shape {part.x.shape} do not match labels of shape {part.y.shape}")
        if part.x.shape[1:] != parts[0].x.shape[1:]:
            raise UserError(f"{name}: inputs of the shapes {parts[0].x.shape} and {part.x.shape} do not match")
    if parts[0].split != TRAIN:
        raise UserError(f"{name} has no examples to train on")
    x = parts[0].x if len(parts) == 1 else np.concatenate([part.x for part in parts])
    if x.dtype.kind not in "biuf" or not 1 <= x.ndim <= 4 or not x.size:
        raise UserError(f"{name}: inputs must be numbers with 1 to 4 axes, not {x.dtype} of shape {x.shape}")
    if x.dtype.kind == "f" and np.isinf(x).any():
        raise UserError(f"{name}: example {np.argwhere(np.isinf(x))[0, 0]} holds an infinite value")
    labels = pd.concat([_labels(name, part) for part in parts]).rename_axis("example")
    given = np.repeat([part.split for part in parts], [len(part.x) for part in parts]) if len(parts) > 1 else None
    if x.ndim <= 2:
        check_limits(name, columns=x[0].size)
        columns = pd.DataFrame(x.reshape(len(x), -1), labels.index).rename(columns="x{}".format)
        return Source(name, "table", columns, labels, given)
    if kind == "auto":
        kind = _kind_of(name, x)
    if kind == "series" and x.ndim == 4:
        raise UserError(f"{name}: data.kind is series, but the array has four axes")
    last = x.shape[-1] < x.shape[1] if channels == "auto" else channels == "last"
    notes = [f"The array's {'last' if last else 'second'} axis was read as channels; see data.channels."]
    if kind == "image":
        return Source(name, "image", as_images(x, last), labels, given, notes=notes if x.ndim == 4 else [])
    return Source(name, "series", x.transpose(0, 2, 1) if last else x, labels, given, notes=notes)


def sort_array_columns(source: Source, parts: Sequence[Part], settings: DataSettings) -> None:
    """Finds the task, groups and times. A column that must not be learned from becomes 0: arrays keep their width."""
    set_task(source, settings, labelled=parts[0].y is not None)
    marks = _marks(source, parts)
    table = source.x if isinstance(source.x, pd.DataFrame) else pd.DataFrame(index=source.labels.index)
    cells = table.assign(**{name: values.to_numpy() for name, values in marks.items()})
    first = slice(len(parts[0].x))
    columns = sort_columns(
        cells[first], source.labels[first], source.task, ".", replace(settings, drop=(*settings.drop, *marks), embed="")
    )
    if settings.finds_groups:
        columns.groups = list(dict.fromkeys([*(name for name in marks if name != columns.time), *columns.groups]))
    mark_rows(source, cells, columns)
    if isinstance(source.x, pd.DataFrame):
        columns.left_out = {name: reason for name, reason in columns.left_out.items() if name not in marks}
        columns.require_inputs()
        source.notes += columns.notes()
        source.x = source.x.assign(**dict.fromkeys(columns.left_out, 0.0))


def _marks(source: Source, parts: Sequence[Part]) -> dict[str, pd.Series]:
    marks = {}
    for name in parts[0].marks:
        if any(
            name not in part.marks or part.marks[name].shape not in ((len(part.x),), (len(part.x), 1)) for part in parts
        ):
            raise UserError(
                f"{source.name}: the array {name} must have one value for each example, also of the test set"
            )
        marks[name] = pd.concat([as_column(part.marks[name]) for part in parts])
    return marks


def _labels(name: str, part: Part) -> pd.Series:
    if (y := part.y) is None:
        return pd.Series("", range(len(part.x)))
    if y.ndim == 2 and y.shape[1] > 1 and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        y = y.argmax(1)
    if y.size != len(y):
        raise UserError(
            f"{name}: labels must be one class or number for each example, or one-hot, not of shape {y.shape}"
        )
    return as_column(y)


def _kind_of(name: str, x: np.ndarray) -> str:
    short, long = sorted(x.shape[1:3])
    if x.ndim == 4 or (short >= 8 and (short == long or x.dtype == np.uint8)):
        return "image"
    if short < 8 <= long:
        return "series"
    raise UserError(f"{name}: an array of shape {x.shape} may hold images or series. Set data.kind")
