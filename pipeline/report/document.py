"""What a report is made of, and how its numbers are written."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from pipeline.files import read_json
from pipeline.layout import RESULTS
from pipeline.report.style import Figure, as_pdf
from pipeline.report.verdicts import Verdict

TEXT_COLUMNS = ("setting", "class", "family", "network", "key", "code", "data", "python", "torch", "numpy")


@dataclass(frozen=True)
class Claim:
    id: str
    study: str
    claim: str
    measured: str
    verdict: Verdict
    rule: str


@dataclass
class Section:
    title: str
    study: str = ""
    question: str = ""
    answer: str = ""  # the recommendation on the first page
    blocks: list[dict[str, Any]] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    figures: dict[str, bytes] = field(default_factory=dict)  # by their paths beside the report

    def heading(self, text: str) -> None:
        self.blocks.append({"kind": "heading", "text": text})

    def paragraph(self, text: str) -> None:
        self.blocks.append({"kind": "paragraph", "text": text})

    def bullets(self, items: Iterable[str]) -> None:
        self.blocks.append({"kind": "list", "items": list(items)})

    def figure(self, name: str, figure: Figure, caption: str) -> None:
        path = f"figures/{self.study}-{name}.pdf"
        self.figures[path] = as_pdf(figure)
        self.blocks.append({"kind": "figure", "path": path, "caption": caption})

    def table(self, caption: str, header: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1) -> None:
        cells = [[str(cell) for cell in row] for row in rows]
        self.blocks.append(
            {"kind": "table", "caption": caption, "header": header, "rows": cells, "text_columns": text_columns}
        )

    def claim(self, name: str, claim: str, measured: str, verdict: Verdict, rule: str) -> None:
        self.claims.append(Claim(f"{self.study}-{name}", self.study, claim, measured, verdict, rule))


class Tables:
    """A study's result files. A table that the study did not write is empty."""

    def __init__(self, study: str) -> None:
        self.folder = RESULTS / study
        self.main = _read(RESULTS / f"{study}.csv")
        self.sweep = read_json(self.folder / "sweep.json")
        self.settings = self.sweep["settings"]

    def __getitem__(self, name: str) -> pd.DataFrame:
        return _read(self.folder / f"{name}.csv")


def _read(path: Path) -> pd.DataFrame:
    if not path.exists() or path.stat().st_size <= 1:
        return pd.DataFrame()
    table = pd.read_csv(path, keep_default_na=False, na_values=[""], dtype=dict.fromkeys(TEXT_COLUMNS, "str"))
    for name in table.select_dtypes("str"):
        table[name] = table[name].str.removeprefix("'")  # the guard against spreadsheet formulas
    return table


def spread(values: Any, digits: int = 2, unit: str = "") -> str:
    """Mean ± standard deviation over seeds."""
    values = pd.Series(values, dtype=float)
    if values.empty or values.isna().any():
        return "–"
    return number(values.mean(), digits) + (f" ± {number(values.std(), digits)}" if len(values) > 1 else "") + unit


def percent(values: Any, digits: int = 1) -> str:
    return spread(pd.Series(values, dtype=float) * 100, digits, "%")


def number(value: float, digits: int = 2) -> str:
    return f"{value:z,.{digits}f}".replace("-", "−") if math.isfinite(value) else "–"


def words(name: str) -> str:
    return {"vib": "VIB", "none": "no regulariser", "ei_parts": "EI_parts"}.get(name, name.replace("_", " "))
