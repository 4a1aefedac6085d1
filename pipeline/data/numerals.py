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


def read_numbers(text: pd.Series, mark: str) -> pd.Series:
    """NaN where a cell is no number under this decimal mark."""
    cells = _bare(text)
    digits = cells.where(cells.str.fullmatch(_pattern(mark))).str.replace(rf"[^\deE+\-{mark}]", "", regex=True)
    return digits.str.replace(mark, ".").astype(np.float64) / np.where(text.str.contains("%"), 100, 1)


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
