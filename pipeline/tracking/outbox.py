"""Every sweep of the workspace, with its table and its report: all that MLflow should hold, besides the store.

A sweep is posted here before it is sent, and gets a receipt once it has arrived whole.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pipeline.files import read_json, replacing, write_json
from pipeline.fingerprint import DIGEST_GLOB, digest
from pipeline.layout import RESULTS, home, state
from pipeline.studies import STUDIES

# study, id, code, data, settings, comparison, runs by key, and, once every run has a result, headline.
Sweep = dict[str, Any]


def folder_of(sweep: Sweep) -> Path:
    return state() / "outbox" / f"{sweep['study']}-{sweep['id']}"


def folders(study: str) -> list[Path]:
    """Oldest first."""
    records = (state() / "outbox").glob(f"{study}-{DIGEST_GLOB}/sweep.json")
    return [record.parent for record in sorted(records, key=lambda record: record.stat().st_mtime_ns)]


def read(folder: Path) -> Sweep:
    """Empty if there is no record, or a damaged one."""
    try:
        return read_json(folder / "sweep.json")
    except (FileNotFoundError, ValueError):
        return {}


def post(sweep: Sweep, experiment: str | None = None) -> None:
    """Adds to what is known of the sweep. `experiment` is the name under which DVC runs it."""
    known = read(folder_of(sweep))
    experiments = dict.fromkeys(filter(None, [*known.get("experiments", []), experiment]))
    runs = known.get("runs", {}) | sweep["runs"]  # a plan lacks the runs that follow from its results
    write_json(folder_of(sweep) / "sweep.json", known | sweep | {"runs": runs, "experiments": list(experiments)})


def attach(sweep: Sweep, artifacts: Iterable[Path]) -> None:
    """A sweep keeps the first of each artifact: a later report may be of other studies' trials."""
    for path in artifacts:
        if not (copy := folder_of(sweep) / "artifacts" / path.name).exists():
            with replacing(copy) as file:
                file.write(path.read_bytes())


def sweep_in(root: Path, study: str) -> Sweep | None:
    """The sweep whose results lie in this workspace, if the study has any."""
    sweep = read(root / RESULTS / study)
    return sweep if sweep.get("runs") else None


def post_results() -> list[Sweep]:
    """Posts the sweeps whose results lie here, be it from a stage, a launched job or DVC's cache, and returns them."""
    sweeps = [sweep for study in STUDIES if (sweep := sweep_in(Path(), study))]
    for sweep in sweeps:
        folder, table = folder_of(sweep), RESULTS / f"{sweep['study']}.csv"
        if "headline" not in read(folder):
            post(sweep)
        attach(sweep, [table] if table.exists() else [])
    return sweeps


def current_folder(study: str) -> Path | None:
    """Of the sweep in the workspace itself, which a queued experiment leaves as it is."""
    sweep = sweep_in(home(), study)
    return folder_of(sweep) if sweep else None


def contents(folder: Path, current: bool) -> str:
    """What a receipt says: it changes whenever there is something to send."""
    artifacts = sorted(path.name for path in folder.glob("artifacts/[!.]*"))
    # A current sweep is also owed to a store that is new. The history is not pushed to it unasked.
    address = urlsplit(os.environ.get("MLFLOW_TRACKING_URI", ""))
    store = [address.netloc.rpartition("@")[2], address.path, os.environ.get("MLFLOW_EXPERIMENT_NAME")]
    return digest([(folder / "sweep.json").stat().st_mtime_ns, artifacts, store if current else None])


def was_sent(folder: Path) -> bool:
    return (folder / "receipt").exists()


def is_owed(folder: Path, current: bool) -> bool:
    return not was_sent(folder) or (folder / "receipt").read_text() != contents(folder, current)


def sign(folder: Path, sent: str) -> None:
    (folder / "receipt").write_text(sent)


def forget_receipts() -> None:
    for receipt in (state() / "outbox").glob("*/receipt"):
        receipt.unlink(missing_ok=True)
