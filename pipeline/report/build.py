"""The report stage: the workspace's result tables to figures, claims.json and the PDF."""

from dataclasses import asdict
from pathlib import Path

from pipeline.files import json_bytes, read_json
from pipeline.layout import PREPARED, REPORTS
from pipeline.report.render import render
from pipeline.settings import parse
from pipeline.studies import STUDIES
from pipeline.tracking import delivery
from pipeline.workspace import params
from pipeline.workspace.outputs import plot_file, publish_files
from pipeline.workspace.result_files import read_results


def build_report() -> None:
    about, studies = read_json(PREPARED / "about.json"), {name: read_results(name) for name in STUDIES}
    sections = []
    plots: dict[Path, bytes] = {}
    for name, results in studies.items():
        if not results.sweep["runs"]:
            continue
        study = STUDIES[name]
        recorded = {key: value for key, value in results.sweep["settings"].items() if key != "seeds"}
        sections.append(study.section(results, parse(study.settings, recorded), about))
        curves = {curve.name: curve for curve in study.curves(results)} if study.curves else {}
        plots |= {
            plot_file(name, plot): curves[plot.curve].as_csv(plot) for plot in study.plots if plot.curve in curves
        }
    files = render(sections, studies, about, params.load().report, fork=True)
    files["claims.json"] = json_bytes([asdict(claim) for section in sections for claim in section.claims])
    publish_files({REPORTS / name: content for name, content in files.items()} | plots, "report")
    print(f"Wrote {REPORTS / 'report.pdf'}", flush=True)
    delivery.send_report()
