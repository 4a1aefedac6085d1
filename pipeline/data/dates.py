"""Dates and times: telling a column of them, and putting rows in their order."""

import re
import warnings

import numpy as np
import pandas as pd

from pipeline.data.cells import FEW_VALUES, as_numbers, trimmed
from pipeline.data.source import place
from pipeline.errors import UserError

_MONTH = (
    r"(jan(uary?)?|feb(ruary?)?|m[aä]r(ch|z)?|apr(il)?|ma[iy]|jun[ei]?|jul[iy]?|aug(ust)?|sep(t|tember)?|"
    r"o[ck]t(ober)?|nov(ember)?|de[cz](ember)?)\b\.?"
)
_YEAR = r"(1[89]|20)\d\d"
_DAY_FIRST_OR_SECOND = r"^(\d\d?)([-/.]) ?(\d\d?)[-/.] ?(\d{4}|\d\d)\b"
DATE = "|".join(
    [
        _DAY_FIRST_OR_SECOND,
        rf"^{_YEAR}([-/. ] ?\d\d?[-/. ] ?\d|[-/](0[1-9]|1[0-2])$|[- ]?[qw]\d|\d{{4}}[t _]\d|年)",
        rf"^\d\d?/{_YEAR}$|^[0-3]\d/[0-3]\d$",
        rf"^\d\d?\.?[-/ ](de )?[^\W\d]{{3,12}}\.?[-/ ](de )?{_YEAR}\b",  # the month in any language
        rf"\d(st|nd|rd|th|\.)?[-/ ]?(of )?{_MONTH}([-/, ]*\d|$)",
        rf"(^|\s){_MONTH}[-/ ]\d",
        r"^\d\d?:\d\d(:\d\d|$| ?[ap]m)",
    ]
)
DATE_NAME = r"(?i:(^|[\W_])(date|datum|datetime|time_?stamp)$|^(date|timestamp)[\W_])|[a-z](Date|Timestamp)$"
TIME_NAME = r"(?i)time|stamp|epoch|created|updated|(^|[\W_])(t|ts|at)$"
# How programs count time: (first and last value that is taken for a date, a year), from about 1995 to 2040.
UNIX_TIMES = [(8e8 * unit, 2.2e9 * unit, 3.16e7 * unit) for unit in (1, 1e3, 1e6, 1e9)]
SPREADSHEET_DAYS, DECIMAL_YEARS = (34_700, 51_200, 365), (1995, 2040, 1)
FEW_YEARS = 5  # numbers that spread further are a measurement, unless their name says otherwise
DIGIT_FORMS = ("%Y%m%d", "%d%m%Y", "%m%d%Y", "%y%m%d", "%Y%m%d%H%M", "%Y%m%d%H%M%S")
SAMPLE = 1000  # cells from which a column is told
MOSTLY = 0.9


def holds_dates(cells: pd.Series) -> bool:
    sample = cells.dropna()
    sample = sample.iloc[:: max(1, len(sample) // SAMPLE)]
    if sample.empty:
        return False
    if re.search(DATE_NAME, str(cells.name)) and sample.nunique() > 2:
        return True
    if not pd.api.types.is_numeric_dtype(sample):
        text = trimmed(sample).dropna().str.lower()
        if text.empty or sum(bool(re.search(DATE, cell[:60])) for cell in text) >= MOSTLY * len(text):
            return not text.empty
        sample = pd.to_numeric(text, errors="coerce")
    numbers = np.unique(sample.to_numpy(np.float64))
    low, high, whole = numbers[0], numbers[-1], bool((numbers == numbers.round()).all())
    counts = UNIX_TIMES
    if len(numbers) > FEW_VALUES:
        counts = [*counts, SPREADSHEET_DAYS if whole else DECIMAL_YEARS]
    for first, last, year in counts:
        if first < low and high < last and (high - low < FEW_YEARS * year or re.search(TIME_NAME, str(cells.name))):
            return True
    if not (whole and low > 1e4 and high < 1e14):
        return False
    # A few numbers may be valid dates by chance, unless they begin with a year.
    return any(_are_all(numbers, form) for form in (DIGIT_FORMS if len(numbers) > FEW_VALUES else DIGIT_FORMS[:1]))


def _are_all(numbers: np.ndarray, form: str) -> bool:
    digits = pd.Series(numbers.astype(np.int64)).astype("str").str.zfill(len(pd.Timestamp(0).strftime(form)))
    dates = pd.to_datetime(digits, format=form, errors="coerce")
    return bool((dates.dt.strftime(form) == digits).all() and dates.dt.year.between(1900, 2100).all())


def read_times(cells: pd.Series, mark: str) -> pd.Series:
    """Numbers in the order of these numbers or dates."""
    if not pd.api.types.is_numeric_dtype(cells):
        cells = trimmed(cells) if cells.dtype != object or holds_dates(cells) else cells
    if cells.isna().any():
        raise UserError(f"data.time: {cells.name!r} is empty in {place(cells, int(cells.isna().argmax()))}")
    if pd.api.types.is_numeric_dtype(cells) or not re.search(DATE, str(cells.iloc[0]).lower()):
        times = as_numbers(cells, mark).rename(cells.name)
        if times.between(1e6, 1e8).all() and any(_are_all(times.unique(), form) for form in ("%d%m%Y", "%m%d%Y")):
            raise _ambiguous(str(cells.name), str(cells.iloc[0]))  # as numbers, these are out of order
        return times
    positions, distinct = pd.factorize(cells)
    if re.fullmatch(r"\d\d/\d\d", distinct[0]):
        raise _ambiguous(str(cells.name), distinct[0])
    readings = [_parsed(distinct, day_first) for day_first in _possible_orders(pd.Series(distinct), str(cells.name))]
    if (unread := readings[0].isna()[positions]).any():
        position = int(unread.argmax())
        raise UserError(
            f"data.time: {cells.iloc[position]!r} in {place(cells, position)} is no date. Write dates as 2024-01-31"
        )
    ranks = [pd.Series(reading).rank(method="dense") for reading in readings]
    if not ranks[0].equals(ranks[-1]):
        raise _ambiguous(str(cells.name), distinct[0])
    return pd.Series(ranks[0].to_numpy()[positions], cells.index, name=cells.name)


def _possible_orders(dates: pd.Series, name: str) -> list[bool]:
    """Whether the day comes first: both answers, where no date settles it."""
    parts = dates.str.extract(_DAY_FIRST_OR_SECOND).dropna().set_axis(["first", "mark", "second", "year"], axis=1)
    if parts.empty:
        return [False]
    day_first = (parts["first"].astype(int) > 12).any() or (parts["mark"] == ".").all()
    day_second = (parts["second"].astype(int) > 12).any()
    year_may_be_first = ((parts["mark"] == "-") & (parts["year"].str.len() == 2)).any()
    if (day_first and day_second) or year_may_be_first or (day_first and len(parts) < len(dates)):
        raise _ambiguous(name, dates[parts.index[0]])
    return [bool(day_first)] if day_first or day_second else [False, True]


def _parsed(dates: pd.Index, day_first: bool) -> pd.DatetimeIndex:
    with warnings.catch_warnings(action="ignore"):
        return pd.to_datetime(dates, format="mixed", dayfirst=day_first, utc=True, errors="coerce")


def _ambiguous(name: str, date: str) -> UserError:
    return UserError(f"data.time: {name!r} does not show which part of {date!r} is the day. Write dates as 2024-01-31")
