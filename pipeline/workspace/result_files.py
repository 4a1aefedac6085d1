"""A study's results in the workspace."""

from pipeline.files import json_bytes
from pipeline.layout import METRICS, RESULTS
from pipeline.results import Results
from pipeline.workspace.outputs import publish_files, stage_files


def write_results(study: str, results: Results) -> None:
    files = {RESULTS / study / name: content for name, content in results.files.items()}
    files[RESULTS / f"{study}.csv"] = results.table
    files[METRICS / f"{study}.json"] = json_bytes(results.sweep.get("headline", {}))
    publish_files(files, study)


def read_results(study: str) -> Results:
    files = {path.name: path.read_bytes() for path in stage_files(study) if path.parent == RESULTS / study}
    return Results((RESULTS / f"{study}.csv").read_bytes(), files)
