"""`run_study`: a study on arrays or a DataFrame, in the caller's process."""

import os
import random
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from filelock import FileLock

from pipeline.data.in_memory import prepare_in_memory
from pipeline.data.settings import DataSettings
from pipeline.errors import UserError
from pipeline.report.document import Section
from pipeline.report.settings import ReportSettings
from pipeline.results import Results
from pipeline.settings import Common, check_names, parse, with_codes
from pipeline.studies import STUDIES
from pipeline.study import check_size
from pipeline.sweep.local import in_this_process
from pipeline.sweep.store import Store
from pipeline.sweep.sweep import make_plan, sweep
from pipeline.user_code import as_imported

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@contextmanager
def _process_kept() -> Iterator[None]:
    """As they are imported, some libraries add environment variables or draw random numbers."""
    variables, state = set(os.environ), random.getstate()
    try:
        yield
    finally:
        random.setstate(state)
        for name in set(os.environ) - variables:
            del os.environ[name]


@dataclass(frozen=True, repr=False)
class StudyResult:
    _study: str
    _settings: Any
    _about: dict[str, Any]
    _results: Results
    _report: ReportSettings

    @cached_property
    def table(self) -> pd.DataFrame:
        """As results/<study>.csv."""
        return self._results.main.copy()  # the claims follow from the original

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The further tables, as in results/<study>/."""
        names = [name.removesuffix(".csv") for name in self.files if name.endswith(".csv")]
        return {name: self._results[name] for name in names}

    @property
    def files(self) -> dict[str, bytes]:
        """All that results/<study>/ would hold, such as a saved model."""
        return dict(self._results.files)

    @property
    def answer(self) -> str:
        return self._section.answer

    @property
    def claims(self) -> list[dict[str, Any]]:
        """As reports/claims.json."""
        return [asdict(claim) for claim in self._section.claims]

    @cached_property
    @_process_kept()
    def figures(self) -> "dict[str, Figure]":
        from pipeline.report.style import themed

        with themed(self._report):
            return {
                name.removeprefix(f"{self._section.study}-"): draw() for name, draw in self._section.figures.items()
            }

    @_process_kept()
    def report(self, path: str | os.PathLike[str]) -> Path:
        """Writes the PDF. It replaces no file but an earlier report."""
        from pipeline.report.render import render, write_pdf

        path, studies = Path(path).expanduser(), {self._study: self._results}
        write_pdf(path, lambda: render([self._section], studies, self._about, self._report)["report.pdf"])
        return path

    def __repr__(self) -> str:
        return f"{self._study}, {len(self._results.sweep['runs'])} runs. {self.answer}"

    @cached_property
    @_process_kept()
    def _section(self) -> Section:
        return STUDIES[self._study].section(self._results, self._settings, self._about)


@_process_kept()
def run_study(
    name: str,
    x: Any,
    y: Any = None,
    *,
    groups: Any = None,
    folder: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> StudyResult:
    """Runs the study `name` on the examples `x` with the labels `y`, which are classes or numbers, or without any.

    `y` and `groups` hold a value for each example, or name a column of the DataFrame `x`. `settings` are the study's
    block of params.yaml, with `seeds`, `precision` and the blocks `data` and `report`. `folder` keeps the finished
    runs, so that a later call trains only what is new.
    """
    if name not in STUDIES:
        raise UserError(f"there is no study {name!r}. Known: {', '.join(STUDIES)}")
    study = STUDIES[name]
    check_names(settings, [*vars(study.settings()), *vars(Common()), "data", "report"])
    common = parse(Common, {key: settings.pop(key) for key in vars(Common()) if key in settings})
    data = with_codes(parse(DataSettings, settings.pop("data", {}), "data"), as_imported)
    report = parse(ReportSettings, settings.pop("report", {}), "report")
    own = with_codes(parse(study.settings, settings), as_imported)
    check_size(name, own, common)

    with tempfile.TemporaryDirectory() as scratch:
        plan = make_plan(study, own, common, prepare_in_memory(x, y, groups, data))
        if not plan.runs:
            raise UserError(f"these settings leave {name} nothing to run on this data")
        home = Path(folder or scratch).expanduser().resolve()
        with FileLock(home / f"{name}.lock"):
            results = sweep(plan, Store(home / "runs" / name), in_this_process, home / "checkpoints" / name)
    return StudyResult(name, own, plan.datasets.about, results, report)
