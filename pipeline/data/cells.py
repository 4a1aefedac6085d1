"""What the cells of a column say. Training files, test files and new rows are all read by these."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd

from pipeline.data.numerals import read_numbers, split_units
from pipeline.data.source import place
from pipeline.errors import UserError

_SPELLINGS = ("", "NA", "N/A", "NaN", "null", "None", "?", "-", "--", "–", "—", ".", "#N/A", "<NA>", "n.a.", "missing")
MISSING = sorted({variant for word in _SPELLINGS for variant in (word, word.lower(), word.upper())})
FEW_VALUES = 12  # a column of numbers and words, such as 1, 2, 3+, is text if it has no more values than this
FEW_UNITS = 3  # more kinds of letters after numbers make codes, such as seats


def folded(name: str) -> str:
    """A name without its case, and without the spaces, underscores and invisible marks in it."""
    return re.sub(r"[\s_\ufeff\u200b]+", "", unicodedata.normalize("NFKC", name)).casefold()


def find_column(names: Sequence[str], wanted: str) -> str | None:
    """The column of that name, or else the only one that differs from it in case and spacing alone."""
    if wanted in names:
        return wanted
    matches = [name for name in names if folded(name) == folded(wanted)]
    return matches[0] if len(matches) == 1 else None


def holds_objects(cells: pd.Series) -> bool:
    """Bytes, lists or records, as Parquet may."""
    first = cells.dropna().head(1) if cells.dtype == object else []
    return any(isinstance(cell, bytes | list | dict | np.ndarray) for cell in first)


def trimmed(cells: pd.Series) -> pd.Series:
    """As text without outer spaces, and NaN for every spelling of a missing value."""
    text = cells.astype("str").str.strip()
    return text.mask(text.str.lower().isin(MISSING))


def as_levels(cells: pd.Series) -> pd.Series:
    """A missing text is a value of its own. No new value comes of spaces, a final stop, or the case of a word."""
    positions, distinct = pd.factorize(cells.astype("str"), use_na_sentinel=False)
    text = pd.Series(distinct).fillna("").str.normalize("NFKC").str.strip()
    text = text.where(text.str.len() == 1, text.str.lower().str.replace(r"([a-z])\.$", r"\1", regex=True))
    return text.mask(text.isin(MISSING), "").take(positions).set_axis(cells.index)


def as_numbers(cells: pd.Series, mark: str, unit: str = "") -> pd.Series:
    """Floats, of a column that is known to hold them."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells.astype(np.float64)
    found = _Distinct.read(cells, mark)
    wrong = found.words | ~found.units.isin(["", unit])
    if wrong.any():
        position = found.first(wrong)
        expected = f"numbers{f' in {unit}' if unit else ''} with the decimal mark {mark!r}"
        raise UserError(
            f"the column {cells.name!r} must hold {expected}, not {cells.iloc[position]!r} ({place(cells, position)})"
        )
    return found.spread(found.numbers, cells)


def numbers_or_text(cells: pd.Series, mark: str) -> tuple[pd.Series, str]:
    """Floats and their unit, if any, or else text."""
    if pd.api.types.is_numeric_dtype(cells) and not pd.api.types.is_bool_dtype(cells):
        return cells.astype(np.float64), ""
    found = _Distinct.read(cells, mark)
    units = found.units[found.units != ""].value_counts().index
    # Among few values, 1, 2 and 2b are levels.
    is_numeric = not found.words.any() and (len(units) == 0 or (len(units) == 1 and len(found.text) > FEW_VALUES))
    if is_numeric:
        return found.spread(found.numbers, cells), units[0] if len(units) else ""
    others = (found.text.notna() & ~found.numeric).sum()
    are_codes = len(units) > FEW_UNITS or (len(units) > 1 and all(len(unit) == 1 for unit in units))  # 5a, 12c
    if not are_codes and found.numeric.sum() > max(FEW_VALUES, others):
        position = found.first(found.words if found.words.any() else found.units == units[-1])
        expected = f"with the decimal mark {mark!r}" if found.words.any() else f"in {units[0]}"
        raise UserError(
            f"column {cells.name!r} holds numbers {expected}, but {cells.iloc[position]!r} in "
            f"{place(cells, position)}. Mend or empty the cell, or name the column in data.drop"
        )
    return found.spread(found.text, cells), ""


@dataclass(frozen=True)
class _Distinct:
    """A column's distinct cells, each read once."""

    positions: np.ndarray  # of every row among them
    text: pd.Series
    numbers: pd.Series
    units: pd.Series
    numeric: pd.Series  # a number under either decimal mark

    @classmethod
    def read(cls, cells: pd.Series, mark: str) -> "_Distinct":
        positions, found = pd.factorize(cells, use_na_sentinel=False)
        distinct = pd.Series(found)
        text = trimmed(distinct)
        bare, units = split_units(text)
        numbers, numeric = read_numbers(bare, mark)
        # A typo such as 2O is no unit: one must follow most of the numbers.
        if (units != "").sum() < numeric.sum() / 2 and len(text) > FEW_VALUES:
            numbers, numeric, units = numbers.where(units == ""), numeric & (units == ""), units.mask(units != "", "")
        if distinct.dtype == object:  # a spreadsheet's numbers have no decimal mark to read
            typed = distinct.map(lambda cell: isinstance(cell, Real) and not isinstance(cell, bool)).astype(bool)
            numbers, numeric = numbers.mask(typed, distinct[typed].astype(np.float64)), numeric | (typed & text.notna())
        return cls(positions, text, numbers, units, numeric)

    @property
    def words(self) -> pd.Series:
        return self.text.notna() & self.numbers.isna()

    def first(self, chosen: pd.Series) -> int:
        return int(chosen.to_numpy()[self.positions].argmax())

    def spread(self, values: pd.Series, cells: pd.Series) -> pd.Series:
        return values.take(self.positions).set_axis(cells.index)
