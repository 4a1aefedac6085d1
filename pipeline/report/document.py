"""What a report is made of, and how its numbers are written."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pandas as pd

from pipeline.deferred import Code
from pipeline.report.verdicts import Verdict

TITLE = "Information in neural networks"
Drawing = Callable[[], Any]  # gives a matplotlib figure


@dataclass(frozen=True)
class Drawings:
    """A module of figures. A call to one of its functions is put off, so that claims need no matplotlib."""

    module: str

    def __getattr__(self, name: str) -> Callable[..., Drawing]:
        return partial(partial, Code(f"{self.module}:{name}"))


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
    figures: dict[str, Drawing] = field(default_factory=dict)

    def heading(self, text: str) -> None:
        self.blocks.append({"kind": "heading", "text": text})

    def paragraph(self, text: str) -> None:
        self.blocks.append({"kind": "paragraph", "text": text})

    def bullets(self, items: Iterable[str]) -> None:
        self.blocks.append({"kind": "list", "items": list(items)})

    def figure(self, name: str, draw: Drawing, caption: str) -> None:
        self.figures[f"{self.study}-{name}"] = draw
        self.blocks.append({"kind": "figure", "path": f"figures/{self.study}-{name}.pdf", "caption": caption})

    def table(self, caption: str, header: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1) -> None:
        cells = [[str(cell) for cell in row] for row in rows]
        self.blocks.append(
            {"kind": "table", "caption": caption, "header": header, "rows": cells, "text_columns": text_columns}
        )

    def claim(self, name: str, claim: str, measured: str, verdict: Verdict, rule: str) -> None:
        self.claims.append(Claim(f"{self.study}-{name}", self.study, claim, measured, verdict, rule))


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


def label(setting: str) -> str:
    return setting.removesuffix(".0")
