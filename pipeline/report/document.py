"""What a report is made of."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pipeline.deferred import Code
from pipeline.report.numbers import finite, signed
from pipeline.report.verdicts import Judgement, Verdict

TITLE = "Information in neural networks"
Drawing = Callable[[], Any]  # gives a matplotlib figure


@dataclass(frozen=True)
class Drawings:
    """A module of figures. A call to one of its functions is put off, so that claims need no matplotlib."""

    module: str

    def __getattr__(self, name: str) -> Callable[..., Drawing]:
        return partial(partial, Code(f"{self.module}:{name}"))


@dataclass(frozen=True, kw_only=True)
class Claim:
    """An entry of claims.json."""

    id: str
    study: str
    claim: str
    published: str
    measured: str
    deciding: str  # the one difference on which the verdict turns
    verdict: Verdict
    reason: str
    rule: str
    control: str  # what the same rule says where the claim should not hold
    figure: str
    first_page: bool  # not if it holds almost by construction, or is of generated data
    gaps: list[dict[str, Any]]


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    rows: list[Sequence[Any]]  # of text, numbers and `numbers.Shown`
    text_columns: int
    widths: Sequence[float]


@dataclass
class Section:
    title: str
    study: str = ""
    question: str = ""
    answer: str = ""  # the recommendation on the first page
    blocks: list[dict[str, Any]] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    figures: dict[str, Drawing] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)

    def heading(self, text: str) -> None:
        self.blocks.append({"kind": "heading", "text": text})

    def paragraph(self, text: str) -> None:
        self.blocks.append({"kind": "paragraph", "text": text})

    def bullets(self, items: Iterable[str]) -> None:
        self.blocks.append({"kind": "list", "items": list(items)})

    def figure(self, name: str, draw: Drawing, caption: str) -> None:
        self.figures[self._full(name)] = draw
        self.blocks.append({"kind": "figure", "name": self._full(name), "caption": caption})

    def table(
        self,
        name: str,
        caption: str,
        header: Sequence[str],
        rows: Iterable[Sequence[Any]],
        text_columns: int = 1,
        widths: Sequence[float] = (),
    ) -> None:
        """A table with `widths` is all text, and fills the page. A column of width 0 takes what it needs."""
        table = Table(caption, header, list(rows), len(widths) or text_columns, widths)
        self.tables[self._full(name)] = table
        cells = [[str(cell) for cell in row] for row in table.rows]
        self.blocks.append({"kind": "table", **vars(table), "rows": cells})

    def claim(
        self,
        name: str,
        claim: str,
        judgement: Judgement,
        *,
        measured: str,
        rule: str,
        figure: str,
        published: str = "",
        deciding: str = "",
        control: tuple[str, Judgement] | None = None,
        first_page: bool = True,
    ) -> None:
        """A rule that passes its `control` supports nothing. `figure` names one that has been added."""
        verdict, reason = judgement.verdict, judgement.reason
        if control and verdict == control[1].verdict == "supported":
            verdict, reason = "inconclusive", f"The rule also passes its control: {control[0]}."
        if not (gap := judgement.deciding):
            deciding = deciding or reason.partition(". ")[0].removesuffix(".") + "."
        else:
            deciding = deciding or f"{signed(gap.outcomes, gap.unit)}: {gap.what}"
            if verdict == "inconclusive" and not gap.outcomes.interval.low <= 0 <= gap.outcomes.interval.high:
                deciding += f". {reason}"  # as the interval alone would seem to decide
        was_judged = bool(judgement.gaps) or verdict != "inconclusive"
        gaps = [
            {"what": gap.what, "unit": "fraction" if gap.unit == "points" else gap.unit}
            | {end: finite(getattr(gap.outcomes.interval, end)) for end in ("mean", "low", "high")}
            for gap in judgement.gaps
        ]
        self.claims.append(
            Claim(
                id=self._full(name),
                study=self.study,
                claim=claim,
                published=published,
                measured=measured,
                deciding=deciding,
                verdict=verdict,
                reason=reason,
                rule=rule,
                control=f"{control[0]}: {control[1].verdict}" if control and was_judged else "",
                figure=self._full(figure) if self._full(figure) in self.figures else "",
                first_page=first_page,
                gaps=gaps,
            )
        )

    def _full(self, name: str) -> str:
        return f"{self.study}-{name}" if self.study else name
