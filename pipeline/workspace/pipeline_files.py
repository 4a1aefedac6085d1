"""dvc.yaml and the stages' scripts, with a stage for each registered study."""

import json

from pipeline.layout import FINGERPRINTS, METRICS, PREPARED, RESULTS, TEMPLATE
from pipeline.studies import STUDIES
from pipeline.workspace.outputs import OUTPUTS, plot_file

HEADING = """\
# params -> data -> runs -> tables -> report. Finished runs live in .infosweep/, outside every stage's outputs,
# so a stage that reruns trains only what is new. Outputs persist, or DVC would delete your own files beside them.
stages:
"""
SCRIPT = """\
import find_infosweep  # noqa: F401

from pipeline.errors import plain_errors

with plain_errors():
    from {module} import {function}

    {function}({argument})
"""


def pipeline_files() -> dict[str, str]:
    """Each one's text, by its path in a workspace."""
    calls = {
        "check": ("pipeline.check", "check", ""),
        "prepare": ("pipeline.data.prepare", "prepare", ""),
        **{name: ("pipeline.sweep.stage", "run_study", f'"{name}"') for name in STUDIES},
        "report": ("pipeline.report.build", "build_report", ""),
    }
    files = {"dvc.yaml": _dvc_yaml(), "stages/find_infosweep.py": (TEMPLATE / "find_infosweep.py").read_text("utf-8")}
    for stage, (module, function, argument) in calls.items():
        files[f"stages/{stage}.py"] = SCRIPT.format(module=module, function=function, argument=argument)
    return files


def _dvc_yaml() -> str:
    purpose = "Check params.yaml, fingerprint each stage's code, and send MLflow anything that it missed"
    text = HEADING + _head("check", purpose) + "    always_changed: true\n"
    text += _list("outs", [FINGERPRINTS / stage for stage in OUTPUTS])
    text += _stage("prepare", "Read, reduce and split the data", [], ["data"])
    for name, study in STUDIES.items():
        text += _stage(name, study.question, [PREPARED], ["seeds", "precision", name])
    results = [path for name in STUDIES for path in OUTPUTS[name] if path.parent == RESULTS]
    purpose = "Draw the figures, judge the claims and set the PDF"
    text += _stage("report", purpose, [PREPARED / "about.json", *results], ["report"])
    if entries := [f"  - {path}: {json.dumps(options, ensure_ascii=False)}\n" for path, options in plots().items()]:
        text += "plots:\n" + "".join(entries)
    return text


def plots() -> dict[str, dict[str, str]]:
    """What `dvc plots` draws of each file."""
    return {
        plot_file(name, plot).as_posix(): {"x": plot.x, "y": plot.y, "title": plot.title}
        for name, study in STUDIES.items()
        for plot in study.plots
    }


def _stage(name: str, purpose: str, inputs: list, params: list[str]) -> str:
    outs = [f"{path}: {{ persist: true }}" for path in OUTPUTS[name] if path.parent != METRICS]
    metrics = [f"{path}: {{ cache: false, persist: true }}" for path in OUTPUTS[name] if path.parent == METRICS]
    lists = {"deps": [FINGERPRINTS / name, *inputs], "params": params, "outs": outs, "metrics": metrics}
    return _head(name, purpose) + "".join(_list(key, items) for key, items in lists.items() if items)


def _head(name: str, purpose: str) -> str:
    return f'  {name}:\n    desc: "{purpose}"\n    cmd: python3 stages/{name}.py\n'


def _list(key: str, items: list) -> str:
    return f"    {key}:\n" + "".join(f"      - {item}\n" for item in items)
