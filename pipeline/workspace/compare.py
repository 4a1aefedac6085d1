"""`infosweep compare`: reads several experiments' results, from git and DVC or from folders."""

import json
from collections.abc import Callable
from pathlib import Path

from pipeline.errors import UserError
from pipeline.layout import PREPARED, REPORTS, RESULTS, require_workspace
from pipeline.report.comparison import MOST_EXPERIMENTS, Experiment, comparison
from pipeline.report.render import write_pdf
from pipeline.report.settings import ReportSettings
from pipeline.results import Results
from pipeline.studies import STUDIES
from pipeline.workspace import params
from pipeline.workspace.yaml_text import read_yaml

Reader = Callable[[Path], bytes | None]  # gives None for a file that is not there


def compare(names: list[str], output: Path) -> None:
    if not 2 <= len(set(names)) == len(names) <= MOST_EXPERIMENTS:
        raise UserError(f"name 2 to {MOST_EXPERIMENTS} different experiments, revisions or workspace folders")
    settings = params.load().report if Path("params.yaml").exists() and Path("dvc.yaml").exists() else ReportSettings()
    write_pdf(output, lambda: comparison([_experiment(name, _reader(name)) for name in names], settings))
    print(f"Wrote {output}")


def _reader(name: str) -> Reader:
    folder = Path("." if name == "workspace" else name).expanduser()
    if (folder / "dvc.yaml").is_file():
        return lambda path: (folder / path).read_bytes() if (folder / path).is_file() else None
    if not Path("dvc.yaml").exists() and name != "workspace":
        raise UserError(f"{name} is no workspace folder, and experiments are known only inside their workspace")
    require_workspace()
    from dvc.api import DVCFileSystem
    from dvc.exceptions import DvcException

    files = DVCFileSystem(rev=name)
    if not files.exists("dvc.yaml"):  # as it also answers for an unknown revision
        raise UserError(f"{name} is no experiment, git revision or workspace folder. See `dvc exp show`")

    def read(path: Path) -> bytes | None:
        try:
            return files.read_bytes(path.as_posix()) if files.exists(path.as_posix()) else None
        except (OSError, DvcException):
            raise UserError(f"DVC's cache lacks {path} of {name}. Fetch it with `dvc pull` or `dvc exp pull`") from None

    return read


def _experiment(name: str, read: Reader) -> Experiment:
    studies = {}
    for study in STUDIES:
        files = {file: content for file in ("sweep.json", "outcomes.npz") if (content := read(RESULTS / study / file))}
        results = Results(read(RESULTS / f"{study}.csv") or b"", files)
        if "sweep.json" in files and results.sweep["runs"]:
            studies[study] = results
    if not studies:
        raise UserError(f"{name} has no results. Run `dvc repro` there; a git revision also needs its dvc.lock")
    # The settings of the last run, which params.yaml may have moved on from.
    stages = read_yaml((read(Path("dvc.lock")) or b"stages: {}").decode(), f"dvc.lock of {name}")["stages"]
    data = stages.get("prepare", {}).get("params", {}).get("params.yaml", {}).get("data", {})
    about = json.loads(read(PREPARED / "about.json") or b"{}")
    return Experiment(name, about.get("source", ""), data, studies, json.loads(read(REPORTS / "claims.json") or b"[]"))
