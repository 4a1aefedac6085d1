"""Decides what each column of a table is: an input, a mark of groups or of time, or nothing to learn from."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from pipeline.data import identifiers
from pipeline.data.cells import FEW_VALUES, find_column, folded, holds_objects, numbers_or_text
from pipeline.data.dataset import Task
from pipeline.data.dates import holds_dates
from pipeline.data.encoding import MAX_LEVELS
from pipeline.data.labels import label_text, strata_of
from pipeline.data.settings import DataSettings
from pipeline.data.source import listed, place
from pipeline.errors import UserError

IDENTIFIER = "row numbers or identifiers, which can leak the label; see data.keep"
FREE_TEXT = "identifiers or free text; see data.keep and data.embed"
DATES = "dates or times, which can leak the label; see data.time and data.keep"
LABEL_AGAIN = "the label under another name; see data.keep"
DROPPED = "named in data.drop"
EMPTY = "empty or constant"
SAME_RANKS = 0.99999  # as a rank correlation, which leaves room for rounding
PROSE_WORDS = 3


@dataclass
class Columns:
    inputs: dict[str, pd.Series] = field(default_factory=dict)  # floats or text
    units: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # with the reason
    groups: list[str] = field(default_factory=list)  # the surest first
    time: str | None = None
    text: str = ""  # the input that `data.embed` reads

    def notes(self) -> list[str]:
        notes = []
        for reason in dict.fromkeys(self.left_out.values()):
            names = [name for name in self.left_out if self.left_out[name] == reason]
            notes.append(f"Columns left out ({reason}): {listed(names)}.")
        if text := [name for name, values in self.inputs.items() if values.dtype == "str" and name != self.text]:
            notes.append(
                f"Text columns, with one input for each of their {MAX_LEVELS} commonest values: {listed(text)}."
            )
        if self.units:
            notes.append(f"Numbers with a unit: {listed([f'{name} in {unit}' for name, unit in self.units.items()])}.")
        return notes

    def require_inputs(self) -> None:
        if not self.inputs:
            raise UserError(f"no column is left to learn from. {' '.join(self.notes())}")


def sort_columns(frame: pd.DataFrame, labels: pd.Series, task: Task, mark: str, settings: DataSettings) -> Columns:
    """`frame` holds the cells as they were read, without the label."""
    if frame.columns.has_duplicates:
        raise UserError(f"two columns are named {frame.columns[frame.columns.duplicated()][0]!r}")
    drop, keep = (
        {_named(frame, "drop", name) for name in settings.drop},
        {_named(frame, "keep", name) for name in settings.keep},
    )
    y, found = strata_of(labels, task), Columns()
    if settings.group_column:
        found.groups = [_named(frame, "group", settings.group_column)]
    if settings.time:
        found.time = _named(frame, "time", settings.time)
    if isinstance(settings.embed, str) and settings.embed and not settings.text:
        found.text = _prose_column(frame.drop(columns=list(drop)))
    elif settings.text:
        found.text = _named(frame, "text", settings.text)

    for name, cells in frame.items():
        reason: str | None
        if name in drop:
            reason = DROPPED
        elif name == found.text:
            found.inputs[name] = cells.astype("str").fillna("")
            continue
        elif name in (*found.groups, found.time) and name not in keep:
            reason = "named in data.time" if name == found.time else "named in data.group"
        elif holds_objects(cells):
            reason = "bytes or lists"
        else:
            reason = None if name in keep else _reason_in_cells(cells, y if task == "classify" else None)
        if reason is None:
            values, unit = numbers_or_text(cells, mark)
            values = values.rename(name)
            _check_finite(values)
            if name.startswith("Unnamed: ") and values.isna().all():
                continue  # a spreadsheet's empty margin
            reason = _reason_in_values(values, y, name in keep)
            if task == "regress" and name not in keep and _follows(values, labels):
                reason = LABEL_AGAIN
        if reason:
            found.left_out[name] = reason
        else:
            found.inputs[name] = values
            found.units |= {name: unit} if unit else {}
    if settings.finds_groups:
        _find_groups(found, frame.drop(columns=list(keep)), y)
    return found


def _named(frame: pd.DataFrame, key: str, name: str) -> str:
    if (column := find_column(list(frame.columns), name)) is None:
        known = f"It has: {listed(frame.columns)}" if len(frame.columns) else "It has none"
        raise UserError(f"data.{key}: the data has no input column {name!r}. {known}")
    return column


def _check_finite(values: pd.Series) -> None:
    if values.dtype == np.float64 and (infinite := np.isinf(values)).any():
        raise UserError(
            f"column {values.name!r} is infinite in {place(values, int(infinite.argmax()))}. Empty the cell, or name "
            "the column in data.drop"
        )


def _reason_in_cells(cells: pd.Series, classes: np.ndarray | None) -> str | None:
    if classes is not None and _is_label_again(cells, classes):
        return LABEL_AGAIN
    if identifiers.is_named_identifier(cells):
        return IDENTIFIER
    return DATES if holds_dates(cells) else None


def _reason_in_values(values: pd.Series, y: np.ndarray, keep: bool) -> str | None:
    present = values.dropna()
    if present.empty or (values == present.iloc[0]).all():
        return EMPTY
    if keep:
        return None
    if values.dtype != "str":
        return IDENTIFIER if identifiers.is_row_order(values, y) else None
    distinct = present.nunique()
    return FREE_TEXT if distinct > max(MAX_LEVELS, len(present) / 2) or distinct == len(values) else None


def _is_label_again(cells: pd.Series, y: np.ndarray) -> bool:
    """One value for each class, and one class for each value."""
    classes = y.max() + 1
    if classes < 2 or cells.iloc[:: max(1, len(cells) // (10 * classes))].nunique() > 2 * classes:
        return False
    codes, distinct = pd.factorize(label_text(cells))
    pairs = pd.unique(codes[codes >= 0] * classes + y[codes >= 0])
    return len(distinct) == classes == len(pairs) == len(pd.unique(pairs % classes))


def _follows(values: pd.Series, amounts: pd.Series) -> bool:
    """Whether these numbers are the label in another unit, or its logarithm: they rank the rows as it does."""
    if values.dtype == "str" or values.nunique() <= FEW_VALUES:
        return False
    every = max(1, len(values) // identifiers.SAMPLE_ROWS)
    pairs = pd.DataFrame({"values": values.to_numpy()[::every], "label": amounts.to_numpy()[::every]}).dropna()
    return len(pairs) > FEW_VALUES and abs(pairs.corr("spearman").iloc[0, 1]) > SAME_RANKS


def _prose_column(frame: pd.DataFrame) -> str:
    """The only column whose cells are mostly distinct, and of several words."""
    sample = frame.head(identifiers.SAMPLE_ROWS).select_dtypes("str")
    prose = [
        str(name)
        for name, cells in sample.items()
        if cells.nunique() > cells.count() / 2 and cells.str.split().str.len().mean() >= PROSE_WORDS
    ]
    if len(prose) != 1:
        found = f"{listed(prose)} all hold free text" if prose else "no column holds free text"
        raise UserError(f"data.embed reads pictures or one text column, and {found}. Name the column in data.text")
    return prose[0]


def _find_groups(found: Columns, frame: pd.DataFrame, y: np.ndarray) -> None:
    """An identifier groups the rows even if it is dropped, or looks like a date."""
    suspects = {
        name: cells
        for name, cells in frame.items()
        if found.left_out.get(name) in (IDENTIFIER, DROPPED, FREE_TEXT, DATES) and not holds_objects(cells)
    }
    counts = {name: cells.nunique() for name, cells in suspects.items() if _ties_rows(cells, found.left_out[name])}
    found.groups = sorted(counts, key=lambda name: (not identifiers.is_subject_name(name), -counts[name]))
    if any(identifiers.is_subject_name(name) and counts[name] < len(frame) for name in found.groups):
        return
    others = {name: values for name, values in found.inputs.items() if name in frame and name != found.text}
    for name, cells in suspects.items():
        if name not in counts and found.left_out[name] != IDENTIFIER:
            others[name] = cells.astype(np.float64 if pd.api.types.is_numeric_dtype(cells) else "str")
    dates = [name for name in others if found.left_out.get(name) == DATES]
    if others and (hidden := identifiers.hidden_identifier(pd.DataFrame(others, copy=False), y, unlikely=dates)):
        found.groups.append(hidden)
        values = others[hidden]
        # Scattered numbers are rather a measurement of each subject, such as a salary, which stays an input.
        if hidden in found.inputs and (values.dtype == "str" or values.max() - values.min() < 1.5 * values.nunique()):
            del found.inputs[hidden]
            found.units.pop(hidden, None)
            found.left_out[hidden] = IDENTIFIER


def _ties_rows(cells: pd.Series, reason: str) -> bool:
    name = str(cells.name)
    if not identifiers.is_named_identifier(cells):
        # A count of rows with a slip or two is no identifier of subjects.
        return reason == IDENTIFIER and cells.nunique() < 0.9 * cells.count() and identifiers.can_group(cells)
    if not identifiers.is_subject_name(name):
        return identifiers.can_group(cells)
    # A subject may recur only in the test file, where a plain id may as well start again from 1.
    return folded(name) != "id" or cells.nunique() < cells.count()
