"""The report stage: result tables to figures, claims.json and the PDF."""

import json
from dataclasses import asdict

import typst

from pipeline.files import read_json, write_json
from pipeline.layout import PREPARED, REPORTS, STUDIES, TEMPLATE
from pipeline.report import ei, matter, verdicts, vib, views
from pipeline.report.document import Tables
from pipeline.tracking import delivery
from pipeline.workspace.outputs import drafting, publish

SECTIONS = {"vib": vib.section, "views": views.section, "ei": ei.section}


def build_report() -> None:
    about = read_json(PREPARED / "about.json")
    studies = {name: tables for name in STUDIES if (tables := Tables(name)).sweep["runs"]}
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
        "split": about["split"],
        "caution": about["caution"],
        "claims": [asdict(claim) for claim in claims],
        "footnote": f"± is the standard deviation over seeds. {verdicts.RULE} Methods gives each claim's rule.",
        "sections": [asdict(section) | {"figures": None} for section in (matter.data_section(about), *sections, *back)],
    }
    with drafting() as draft:
        folder = draft / REPORTS
        (folder / "figures").mkdir(parents=True)
        for section in sections:
            for path, content in section.figures.items():
                (folder / path).write_bytes(content)
        compiler = typst.Compiler(
            (TEMPLATE / "report.typ").read_bytes(), root=folder, sys_inputs={"report": json.dumps(report)}
        )
        compiler.compile(output=folder / "report.pdf")
        write_json(folder / "claims.json", report["claims"])
        publish(draft, "report")
    print(f"Wrote {REPORTS / 'report.pdf'}", flush=True)
    delivery.send_report()
