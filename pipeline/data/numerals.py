"""Numbers as people write them: with either decimal mark, thousands marks, currency and percent signs."""

import re

import numpy as np
import pandas as pd

from pipeline.errors import UserError

SAMPLE_CELLS = 200_000  # from which the decimal mark is read
UNIT = r"^([^A-Za-z]*\d) ?([A-Za-zµμ°Ω][A-Za-zµμ°Ω/²³]{0,9}|[A-Za-z/]{1,8}m[23])$"


def split_units(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """72 kg as 72 and kg. Other cells stay as they are, with an empty unit."""
    if not (with_unit := text.str.fullmatch(UNIT)).any():
        return text, pd.Series("", text.index, "str")
    bare, units = (text.str.replace(UNIT, part, regex=True) for part in (r"\1", r"\2"))
    return bare, units.where(with_unit, "")


def _bare(cells: pd.Series) -> pd.Series:
    """Without currency and percent signs, and with one way to write a minus."""
    cells = (
        cells.str.normalize("NFKC").str.replace("−", "-").str.replace(r"^'|\s*[$€£¥%]\s*", "", regex=True).str.strip()
    )
    return cells.str.replace(r"^\((.+)\)$", r"-\1", regex=True).str.replace(r"^([\d.,]+)-$", r"-\1", regex=True)


def read_numbers(text: pd.Series, mark: str) -> tuple[pd.Series, pd.Series]:
    """The numbers, NaN where a cell is none under this decimal mark; and which cells are one under either mark."""
    cells = _bare(text)
    fits = cells.str.fullmatch(_pattern(mark))
    digits = cells.where(fits).str.replace(rf"[^\deE+\-{mark}]", "", regex=True).str.replace(mark, ".")
    numbers = digits.astype(np.float64) / np.where(text.str.contains("%"), 100, 1)
    return numbers, fits | cells.where(~fits).str.fullmatch(_pattern("," if mark == "." else "."))


def decimal_mark(sample: pd.DataFrame, delimiter: str, chosen: str, usual: str | None = None) -> str:
    """From the cells that are a number under one mark only. 1,234 is one under both, and `usual` settles it."""
    if chosen != "auto" or sample.empty:
        return "." if chosen == "auto" else chosen
    cells = _bare(pd.Series(sample.to_numpy().ravel(), dtype="str").dropna())
    cells = split_units(cells[cells.str.contains("[.,]")])[0]
    point, comma = (cells.str.fullmatch(_pattern(mark)) for mark in ".,")
    if (point != comma).any():
        return "," if (comma & ~point).sum() > (point & ~comma).sum() else "."
    if usual and usual != delimiter:
        return usual
    doubtful = cells[point & (cells.str.contains(",") | (delimiter in (";", "\t")))]
    if len(doubtful):
        raise UserError(
            f"in {doubtful.iloc[0]!r}, the mark may part decimals or thousands. Set data.decimal to '.' or ','"
        )
    return "."


def _pattern(mark: str) -> str:
    point, group = re.escape(mark), re.escape("," if mark == "." else ".")
    whole = rf"\d+|[1-9]\d{{0,2}}([{group} '’]\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}}"
    return rf"[+-]?(({whole})({point}\d*)?|{point}\d+)([eE][+-]?\d+)?"
