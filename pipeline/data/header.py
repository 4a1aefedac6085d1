"""Finds a table's header among the lines at its top, by the columns that are wanted of it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from pipeline.data.cells import find_column, folded
from pipeline.data.source import listed
from pipeline.errors import UserError

TITLE_LINES = 100  # that may stand above the header


@dataclass
class Table:
    frame: pd.DataFrame  # the cells as they were read, indexed by their line or row
    mark: str  # the decimal mark of numbers that are still text
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Header:
    line: int  # counted from 0
    names: list[str]
    delimiter: str = ""


@dataclass(frozen=True)
class Wanted:
    """What is known of a table before it is read."""

    label: str | None = None  # None for new rows, which need none
    inputs: Sequence[str] = ()
    text: Sequence[str] = ()  # columns in which 01 is no number
    decimal: str = "auto"
    usual_decimal: str | None = None  # for a file that does not show its own

    def is_in(self, names: Sequence[str]) -> bool:
        """Whether a line of these cells could be the header."""
        sought = self.inputs if self.label is None else [self.label] if self.label else []
        return not set(map(folded, sought)).isdisjoint(map(folded, names))

    def label_among(self, names: Iterable[str]) -> str | None:
        return find_column(list(names), self.label) if self.label else None

    def text_among(self, names: Iterable[str]) -> list[str]:
        sought = set(map(folded, filter(None, [self.label, *self.text])))
        return [name for name in names if folded(name) in sought]

    def check(self, path: Path | str, names: Sequence[str]) -> None:
        if self.label is not None and (names.count(self.label) > 1 or not self.label_among(names)):
            if not self.label:
                cause = "no label column chosen"
            else:
                cause = f"{'several columns' if self.is_in(names) else 'no column'} named {self.label!r}"
            raise UserError(f"{path}: {cause}. Set data.label (--label) to one of: {listed(names, 60)}")


def best_header(candidates: Iterable[Header], wanted: Wanted) -> Header | None:
    """The widest line that names a wanted column, or else the widest of all. The first wins a tie."""
    least = 1 if wanted.label is None and len(wanted.inputs) == 1 else 2
    filled = [header for header in candidates if sum(bool(name.strip()) for name in header.names) >= least]
    best = None
    for header in [header for header in filled if wanted.is_in(header.names)] or filled:
        # A row may hold the label's name as a value, and a row name that the header passes over.
        like_a_row = best and header.line > best.line and any(re.match(r"\s*[-+]?\.?\d", name) for name in header.names)
        if best is None or _width(header) - _width(best) > (1 if like_a_row else 0):
            best = header
    return best


def _width(header: Header) -> int:
    """Without empty cells at its end."""
    return max(number for number, name in enumerate(header.names, 1) if name.strip())


def title_note(rows: Iterable[Sequence[str]]) -> list[str]:
    lines = [number for number, cells in enumerate(rows, 1) if "".join(cells).strip()]
    return [f"Lines left out, as they stand above the header: {listed(lines)}."] if lines else []
