"""Sets the studies' sections, with the matter around them, as a PDF."""

import json
import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import typst

from pipeline.errors import UserError
from pipeline.files import replacing
from pipeline.report import matter, verdicts
from pipeline.report.document import TITLE, Section
from pipeline.report.drawing import figure_files
from pipeline.report.exports import as_csv, as_latex
from pipeline.report.settings import ReportSettings
from pipeline.results import Results

FOOTNOTE = (
    f"Brackets hold 95% intervals over seeds and test examples. {verdicts.RULE} Ours is the difference on which the "
    "verdict turns; published figures are of the papers' own data. The section Every claim has the reasons, the "
    "rules and further claims."
)


def render(
    sections: list[Section],
    studies: Mapping[str, Results],
    about: Mapping[str, Any],
    settings: ReportSettings,
    fork: bool = False,
) -> dict[str, bytes]:
    """The report, its figures and its tables, by their paths beside each other. A study without runs is off."""
    on = {name: results for name, results in studies.items() if results.sweep["runs"]}
    claims = [claim for section in sections for claim in section.claims]
    sections = [
        matter.data_section(about),
        *sections,
        *([matter.claims_section(claims)] if claims else []),
        matter.methods_section(on),
        matter.provenance_section(on, about),
        matter.references_section(about),
    ]
    first_page = {
        "title": TITLE,
        "subtitle": _subtitle(about["source"], on, [name for name in studies if name not in on]),
        "split": about["split"],
        "caution": about["caution"],
        "claims": [asdict(claim) | {"gaps": []} for claim in claims if claim.first_page],
        "footnote": FOOTNOTE,
    }
    files = typeset(first_page, sections, settings, fork)
    for name, table in (case for section in sections for case in section.tables.items()):
        files |= {f"tables/{name}.csv": as_csv(table), f"tables/{name}.tex": as_latex(table)}
    return files


def typeset(
    first_page: Mapping[str, Any], sections: list[Section], settings: ReportSettings, fork: bool = False
) -> dict[str, bytes]:
    """report.pdf and its figures."""
    figures = {name: draw for section in sections for name, draw in section.figures.items()}
    files = figure_files(figures, settings, fork)
    report = {
        **first_page,
        "figure_inches": settings.figure_width,
        "figures": list(figures),
        "sections": [
            {name: getattr(section, name) for name in ("title", "question", "answer", "blocks")} for section in sections
        ],
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "figures").mkdir()
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        layout = shutil.copy(Path(__file__).with_name("report.typ"), folder)
        scales: dict[str, float] = {}
        while True:  # a figure at a time, since each one that shrinks moves all later ones
            compiler = typst.Compiler(
                layout, root=Path(folder), sys_inputs={"report": json.dumps(report | {"scales": scales})}
            )
            if not (fitting := json.loads(compiler.query("<would-fit>", field="value"))):
                break
            scales.update(fitting[:1])
        pdf = compiler.compile()
    assert isinstance(pdf, bytes)  # only pictures come as a list of pages
    return files | {"report.pdf": pdf}


def check_replaceable(path: Path) -> None:
    """Only an earlier PDF of ours is, if it is unedited: a reader that adds remarks appends a second end."""
    held = path.read_bytes() if path.is_file() else b""
    if path.is_dir() or (held and not (TITLE.encode() in held and b"Typst" in held and held.count(b"%%EOF") == 1)):
        raise UserError(f"{path} is no report of infosweep's, so it is not replaced. Name another file")


def write_pdf(path: Path, content: Callable[[], bytes]) -> None:
    check_replaceable(path)
    pdf = content()
    with replacing(path) as file:
        file.write(pdf)


def _subtitle(source: str, studies: Mapping[str, Results], off: list[str]) -> str:
    sweeps = [results.sweep for results in studies.values()]
    seeds = max((len(sweep["settings"]["seeds"]) for sweep in sweeps), default=0)
    text = f"{source}. {sum(len(sweep['runs']) for sweep in sweeps):,} runs, "
    text += "1 seed a setting." if seeds == 1 else f"{seeds} seeds a setting."
    if diverged := sum(sweep["headline"]["diverged_runs"] for sweep in sweeps):
        text += f" {diverged:,} diverged: see Provenance."
    if off:
        text += f" Switched off: {', '.join(off)}."
    return text
