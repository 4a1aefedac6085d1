"""Decides what each column of a table is: numbers, text, or something that must not be learned from."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from pipeline.data.encoding import MAX_LEVELS, trimmed
from pipeline.data.numerals import read_numbers
from pipeline.errors import UserError

FEW_VALUES = 12  # a column of numbers and words, such as 1, 2, 3+, is text if it has no more values than this
IDENTIFIER_NAME = r"(?i:(^|[\W_])(id|uuid)$|^unnamed: |^__index|^#$)|[a-z]I[dD]$"
COUNTER_NAME = r"(?i:(^|[\W_])(key|index|idx|row|nr)\.?$|[\W_]no\.?$)|^[Nn]o\.?$"  # or a measurement, if it repeats


def folded(name: str) -> str:
    """A name without its case, and without the spaces, underscores and invisible marks in it."""
    return re.sub(r"[\s_\ufeff\u200b]+", "", unicodedata.normalize("NFKC", name)).casefold()


def clean_columns(
    frame: pd.DataFrame, mark: str, drop: Sequence[str], keep: Sequence[str], notes: list[str]
) -> pd.DataFrame:
    """Columns of floats or of text, less those that are left out. `notes` is told of each."""
    if frame.columns.has_duplicates:
        raise UserError(f"two columns are named {frame.columns[frame.columns.duplicated()][0]!r}")
    for key, names in (("drop", drop), ("keep", keep)):
        for name in names:
            if folded(name) not in map(folded, frame.columns):
                raise UserError(f"params.yaml: data.{key}: the table has no input column {name!r}")
    columns, left_out = {}, {}
    for name, cells in frame.items():
        if folded(name) in map(folded, drop):
            left_out[name] = "named in data.drop"
            continue
        values = _parsed(name, cells, mark)
        if values.isna().all() and name.startswith("Unnamed: "):
            continue  # a spreadsheet's empty margin
        if reason := _reason_to_leave_out(name, values, folded(name) in map(folded, keep)):
            left_out[name] = reason
        else:
            columns[name] = values
    for reason in dict.fromkeys(left_out.values()):
        notes.append(
            f"Columns left out ({reason}): {_listed([name for name in left_out if left_out[name] == reason])}."
        )
    if not columns:
        raise UserError(f"no column is left to learn from. {' '.join(notes)}")
    if text := [name for name, values in columns.items() if values.dtype == "str"]:
        notes.append(f"Text columns, with one input for each of their {MAX_LEVELS} commonest values: {_listed(text)}.")
    if gaps := sum(int(values.isna().sum()) for values in columns.values()):
        notes.append(
            f"Missing cells: {gaps:,}. A number takes the training median; a missing text is a value of its own."
        )
    return pd.DataFrame(columns, copy=False)


def _listed(names: list[str]) -> str:
    return ", ".join(names[:30]) + (f" and {len(names) - 30:,} more" if len(names) > 30 else "")


def _parsed(name: str, cells: pd.Series, mark: str) -> pd.Series:
    if pd.api.types.is_numeric_dtype(cells) and not pd.api.types.is_bool_dtype(cells):
        values = cells.astype(np.float64)
    else:
        if cells.dtype == object and mark == ",":  # pandas read some blocks of a long file as numbers already
            cells = cells.map(lambda cell: str(cell).replace(".", ",") if isinstance(cell, float) else cell)
        positions, distinct = pd.factorize(cells.astype("str"), use_na_sentinel=False)
        values = (
            _from_text(name, pd.Series(distinct), mark, cells.index, positions).take(positions).set_axis(cells.index)
        )
    if values.dtype == np.float64 and (wild := np.isinf(values)).any():
        raise UserError(
            f"column {name!r} is infinite in line {wild.idxmax()}. Empty the cell, or name the column in data.drop"
        )
    return values


def _from_text(name: str, distinct: pd.Series, mark: str, lines: pd.Index, positions: np.ndarray) -> pd.Series:
    text = trimmed(distinct)
    numbers, numeric = read_numbers(text, mark)
    is_word = text.notna() & numbers.isna()
    if not is_word.any():
        return numbers
    if numeric.sum() > max(FEW_VALUES, (text.notna() & ~numeric).sum()):
        first = int(is_word.to_numpy()[positions].argmax())
        raise UserError(
            f"column {name!r} holds numbers with the decimal mark {mark!r}, but {distinct[positions[first]]!r} in line "
            f"{lines[first]}. Mend or empty the cell, or name the column in data.drop"
        )
    return text


def _reason_to_leave_out(name: str, values: pd.Series, keep: bool) -> str | None:
    present, text = values.dropna(), values.dtype == "str"
    if present.empty or (values == present.iloc[0]).all():
        return "empty or constant"
    if keep:
        return None
    reason = "row numbers or identifiers, which can leak the label; see data.keep"
    steps = np.zeros(0) if text else np.diff(present)
    if not text and (present != present.round()).any():
        return reason if len(steps) >= 10 and steps[0] and np.allclose(steps, steps[0], atol=0) else None
    distinct = present.nunique()
    if text and (distinct > max(MAX_LEVELS, len(present) / 2) or distinct == len(values)):
        return "identifiers, dates or free text; see data.keep"
    if distinct <= min(FEW_VALUES, len(values) - 1):
        return None
    if re.search(IDENTIFIER_NAME, name) or (re.search(COUNTER_NAME, name) and distinct > len(present) / 2):
        return reason
    if text or distinct < 0.9 * len(present):
        return None
    in_order = (steps >= 0).all() or (steps <= 0).all()
    return reason if in_order or present.max() - present.min() < 1.5 * len(present) else None
