"""All that generic code knows of a study."""

from dataclasses import dataclass
from typing import Any

from pipeline.deferred import Code
from pipeline.errors import UserError
from pipeline.settings import Common, plain

MAX_RUNS = 100_000


@dataclass(frozen=True)
class Comparison:
    """How MLflow lists a sweep's runs side by side. They are sorted by the first metric."""

    title: str
    condition: str  # in MLflow's search syntax
    params: tuple[str, ...]
    metrics: tuple[str, ...]
    lowest_first: bool = False


@dataclass(frozen=True)
class Plot:
    """A curve that `dvc plots` draws, by the columns of its table."""

    curve: str
    title: str
    x: str
    y: str


@dataclass(frozen=True)
class Study[Settings]:
    name: str
    question: str
    settings: type[Settings]  # a frozen dataclass with every default, and the field `enabled`
    plan: Code  # (settings, Common, Prepared) -> list[Run]
    compute: Code  # (Dataset, one pack's runs, Loop) -> list[Result]. Its code is in every run's key
    summarise: Code  # (list[Finished], Prepared, settings) -> Summary
    section: Code  # (Results, settings, about the data) -> Section of the report
    comparison: Comparison
    files: tuple[str, ...] = ()  # that its Summary may hold
    figures: tuple[str, ...] = ()  # that its Section may hold, as glob patterns
    tables: tuple[str, ...] = ()  # that its Section may hold
    # (list[Finished], Prepared, settings) -> list[Run] that depend on those results. Asked until none is new.
    follow_up: Code | None = None
    curves: Code | None = None  # (Results) -> list[Curve], by which experiments are compared
    plots: tuple[Plot, ...] = ()


def check_size(name: str, settings: Any, common: Common) -> None:
    """Quickly, and before any plan is made. Each value in a list is at most one run for each seed."""

    def values(block: Any) -> int:
        if isinstance(block, dict):
            return sum(map(values, block.values()))
        return len(block) if isinstance(block, list) else 0

    if (runs := len(common.seeds) * values(plain(settings))) > MAX_RUNS:
        raise UserError(f"seeds and {name} make about {runs:,} runs, and the limit is {MAX_RUNS:,}")
