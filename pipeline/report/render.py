"""Sets the studies' sections, with the matter around them, as a PDF."""

import json
import tempfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import typst

from pipeline.report import matter, verdicts
from pipeline.report.document import TITLE, Section
from pipeline.report.style import as_pdf
from pipeline.results import Results


def render(sections: list[Section], studies: Mapping[str, Results], about: Mapping[str, Any]) -> dict[str, bytes]:
    """The report and its figures, by their paths beside each other. A study without runs is switched off."""
    on = {name: results for name, results in studies.items() if results.sweep["runs"]}
    claims = [claim for section in sections for claim in section.claims]
    files = {f"figures/{name}.pdf": as_pdf(draw) for section in sections for name, draw in section.figures.items()}
    back = [matter.methods_section(claims, on), matter.provenance_section(on, about), matter.references_section(about)]
    report = {
        "title": TITLE,
        "subtitle": _subtitle(about["source"], on, [name for name in studies if name not in on]),
        "split": about["split"],
        "caution": about["caution"],
        "claims": [asdict(claim) for claim in claims],
        "footnote": f"± is the standard deviation over seeds. {verdicts.RULE} Methods gives each claim's rule.",
        "sections": [
            {name: getattr(section, name) for name in ("title", "question", "answer", "blocks")}
            for section in (matter.data_section(about), *sections, *back)
        ],
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "figures").mkdir()
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        layout = Path(__file__).with_name("report.typ").read_bytes()
        pdf = typst.Compiler(layout, root=Path(folder), sys_inputs={"report": json.dumps(report)}).compile()
    assert isinstance(pdf, bytes)  # only pictures come as a list of pages
    return files | {"report.pdf": pdf}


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
