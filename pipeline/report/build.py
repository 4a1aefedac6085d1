"""The report stage: result tables to figures, claims.json and the PDF."""

import json
from dataclasses import asdict

import typst

from pipeline.files import read_json, write_json
from pipeline.layout import PREPARED, REPORTS, STUDIES, TEMPLATE
from pipeline.report import ei, matter, verdicts, vib, views
from pipeline.report.document import Tables
from pipeline.sweep import outbox

SECTIONS = {"vib": vib.section, "views": views.section, "ei": ei.section}


def build_report() -> None:
    about = read_json(PREPARED / "about.json")
    studies = {name: tables for name in STUDIES if (tables := Tables(name)).sweep["runs"]}
    (REPORTS / "figures").mkdir(parents=True, exist_ok=True)
    sections = [SECTIONS[name](tables, about) for name, tables in studies.items()]
    claims = [claim for section in sections for claim in section.claims]

    seeds = max((len(tables.settings["seeds"]) for tables in studies.values()), default=0)
    runs = sum(len(tables.sweep["runs"]) for tables in studies.values())
    diverged = sum(tables.sweep["headline"]["diverged_runs"] for tables in studies.values())
    off = [name for name in STUDIES if name not in studies]
    back = [
        matter.methods_section(claims, studies),
        matter.provenance_section(studies, about),
        matter.references_section(about),
    ]
    report = {
        "title": "Information in neural networks",
        "subtitle": f"{about['source']}. {runs:,} runs, {seeds} seed{'s' * (seeds != 1)} a setting."
        + f" {diverged:,} diverged: see Provenance." * bool(diverged)
        + f" Switched off: {', '.join(off)}." * bool(off),
        "claims": [asdict(claim) for claim in claims],
        "footnote": f"± is the standard deviation over seeds. {verdicts.RULE} Methods gives each claim's rule.",
        "sections": [asdict(section) for section in (matter.data_section(about), *sections, *back)],
    }
    compiler = typst.Compiler(
        (TEMPLATE / "report.typ").read_bytes(), root=REPORTS.resolve(), sys_inputs={"report": json.dumps(report)}
    )
    compiler.compile(output=REPORTS / "report.pdf")
    write_json(REPORTS / "claims.json", report["claims"])
    print(f"Wrote {REPORTS / 'report.pdf'}", flush=True)
    for tables in studies.values():
        outbox.post(tables.sweep, [REPORTS / "report.pdf", REPORTS / "claims.json"])
    outbox.flush()
