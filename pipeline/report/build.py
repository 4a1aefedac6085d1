"""The report stage: the workspace's result tables to figures, claims.json and the PDF."""

from dataclasses import asdict

from pipeline.files import json_bytes, read_json
from pipeline.layout import PREPARED, REPORTS
from pipeline.report.render import render
from pipeline.settings import parse
from pipeline.studies import STUDIES
from pipeline.tracking import delivery
from pipeline.workspace.outputs import publish_files
from pipeline.workspace.result_files import read_results


def build_report() -> None:
    about, studies = read_json(PREPARED / "about.json"), {name: read_results(name) for name in STUDIES}
    sections = []
    for name, results in studies.items():
        if results.sweep["runs"]:
            recorded = {key: value for key, value in results.sweep["settings"].items() if key != "seeds"}
            sections.append(STUDIES[name].section(results, parse(STUDIES[name].settings, recorded), about))
    files = render(sections, studies, about)
    files["claims.json"] = json_bytes([asdict(claim) for section in sections for claim in section.claims])
    publish_files({REPORTS / name: content for name, content in files.items()}, "report")
    print(f"Wrote {REPORTS / 'report.pdf'}", flush=True)
    delivery.send_report()
