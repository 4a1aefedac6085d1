"""Where things lie in a workspace. Stages run in its root."""

import os
from pathlib import Path

from pipeline.errors import UserError

TEMPLATE = Path(__file__).parent / "template"
FINGERPRINTS = Path("data/fingerprints")
PREPARED = Path("data/prepared")
RESULTS = Path("results")
METRICS = Path("metrics")
REPORTS = Path("reports")
PLANS = Path("infosweep-plans")  # only in the folder of a launched job


def require_workspace() -> None:
    if not Path("dvc.yaml").exists():
        raise UserError(f"{Path.cwd()} is no workspace: it has no dvc.yaml")


def home() -> Path:
    """The workspace itself, even from the temporary copy in which DVC runs a queued experiment."""
    return Path(os.environ.get("DVC_ROOT", ".")).resolve()


def located(typed: str) -> Path:
    """A path from params.yaml. An experiment's copy holds only what git tracks, so perhaps a part of a folder."""
    path = Path(typed).expanduser()
    return path if path.is_file() else home() / path


def state() -> Path:
    """Finished runs, checkpoints and locks: shared by all experiments, and no stage's output."""
    return home() / ".infosweep"


def store_folder(study: str) -> Path:
    return state() / "runs" / study


def checkpoint_folder(study: str) -> Path:
    return state() / "checkpoints" / study


def study_lock(study: str) -> Path:
    """Held by whoever trains, tracks or removes a study's runs."""
    return state() / f"{study}.lock"
