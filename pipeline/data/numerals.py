"""Numbers as people write them: with either decimal mark, thousands marks, currency and percent signs."""

import re

import numpy as np
import pandas as pd

from pipeline.errors import UserError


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


def decimal_mark(sample: pd.DataFrame, delimiter: str, chosen: str) -> str:
    """From the cells that are a number under one mark only. 1,234 is one under both."""
    if chosen != "auto" or sample.empty:
        return "." if chosen == "auto" else chosen
    cells = _bare(pd.Series(sample.to_numpy().ravel(), dtype="str").dropna())
    cells = cells[cells.str.contains("[.,]")]
    point, comma = (cells.str.fullmatch(_pattern(mark)) for mark in ".,")
    if (point != comma).any():
        return "," if (comma & ~point).sum() > (point & ~comma).sum() else "."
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
