"""What MLflow is still owed. A sweep is posted here before it is sent, and removed once it has arrived whole."""

import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from filelock import FileLock, Timeout

from pipeline.files import read_json, write_json
from pipeline.layout import state

# study, id, code, data, settings, runs by key, and, once every run has a result, headline.
Sweep = dict[str, Any]


def folder_of(sweep: Sweep) -> Path:
    return state() / "outbox" / f"{sweep['study']}-{sweep['id']}"


def post(sweep: Sweep, artifacts: Iterable[Path] = ()) -> None:
    (folder_of(sweep) / "artifacts").mkdir(parents=True, exist_ok=True)
    for path in artifacts:
        shutil.copy(path, folder_of(sweep) / "artifacts")
    write_json(folder_of(sweep) / "sweep.json", sweep)


def flush() -> None:
    """Sends every posted sweep, except those of a study that is running, which sends its own."""
    for path in sorted((state() / "outbox").glob("*/sweep.json")):
        from pipeline.sweep.tracking import Tracker

        try:
            with FileLock(state() / f"{path.parent.name.rpartition('-')[0]}.lock", timeout=0):
                if path.exists():
                    Tracker(sweep := read_json(path)).close(sweep.get("headline"))
        except Timeout:
            continue
        except Exception as error:  # whatever MLflow's trouble, the results are safe in the store
            warn(error)
            return


def warn(error: Exception) -> None:
    """Neither the error's text nor the whole address is shown, because both can hold a password."""
    address = urlsplit(os.environ.get("MLFLOW_TRACKING_URI", ""))
    where = address.netloc.rpartition("@")[2] or address.path or "mlflow.db"
    cause = getattr(error, "error_code", None) or type(error).__name__
    print(
        f"infosweep: MLflow at {where} could not be reached or written ({cause}). "
        "Every result is stored, and the next `dvc repro` fills the gap.",
        file=sys.stderr,
    )
