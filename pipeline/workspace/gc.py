"""`infosweep gc`: finds the stored runs that nothing uses."""

import json
import shutil
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock, Timeout

from pipeline.errors import UserError
from pipeline.layout import RESULTS, checkpoint_folder, require_workspace, state, store_folder, study_lock
from pipeline.studies import STUDIES
from pipeline.sweep.checkpoints import begun_packs
from pipeline.sweep.store import Store
from pipeline.tracking import outbox

ABANDONED_SECONDS = 24 * 3600  # after which no stage can still be writing a draft


def collect_garbage(agreed: Callable[[], bool]) -> None:
    """Lists what it would remove, and removes it if `agreed` then says so."""
    require_workspace()
    with ExitStack() as locks:
        for study in STUDIES:
            try:
                locks.enter_context(FileLock(study_lock(study), timeout=0))
            except Timeout:
                raise UserError(f"a {study} sweep is running here. Wait until it ends") from None
        garbage = _find_garbage()
        if not garbage:
            print("Nothing to remove.")
            return
        for path, what in garbage.items():
            print(f"{path.relative_to(state().parent)}  {what}")
        megabytes = sum(file.stat().st_size for path in garbage for file in (path, *path.rglob("*"))) / 1e6
        print(f"Would remove these {len(garbage):,}, of {megabytes:,.1f} MB. MLflow keeps its record of each run.")
        if not agreed():
            print("Nothing was removed.")
            return
        for path in garbage:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
        print("Removed.")


def _find_garbage() -> dict[Path, str]:
    """What each path holds."""
    garbage: dict[Path, str] = {}
    used = _runs_in_git()
    for study in STUDIES:
        names: dict[str, str] = {}
        store, folders = Store(store_folder(study)), outbox.folders(study)
        used |= set((outbox.sweep_in(Path(), study) or {}).get("runs", []))
        for folder in folders:
            sweep = outbox.read(folder) or {"runs": {}}
            names |= {key: run["name"] for key, run in sweep["runs"].items()}
            to_resume = folder == folders[-1] and "headline" not in sweep
            if to_resume or not outbox.was_sent(folder):
                used |= set(sweep["runs"])
        garbage |= {store.path(key): names.get(key, "a run") for key in store.keys() if key not in used}  # noqa: SIM118
        for listing, keys in begun_packs(checkpoint_folder(study)).items():
            if not used.issuperset(keys):
                garbage |= {path: "a checkpoint" for path in (listing.with_suffix(".pt"), listing) if path.exists()}
    for draft in state().glob("drafts/tmp*"):
        if time.time() - draft.stat().st_mtime > ABANDONED_SECONDS:
            garbage[draft] = "what a killed stage left"
    return garbage


def _runs_in_git() -> set[str]:
    """The keys in the results of HEAD, and of every branch, tag and DVC experiment."""
    from dvc.api import DVCFileSystem
    from dvc.exceptions import DvcException

    listed = subprocess.run(["git", "show-ref", "--head", "--dereference"], capture_output=True, text=True, check=False)
    revisions = {}
    for revision, name in map(str.split, listed.stdout.splitlines()):
        if not name.startswith(("refs/exps/exec/", "refs/exps/apply/", "refs/remotes/")):  # DVC's scratch, or not ours
            revisions[name.removesuffix("^{}")] = revision
    keys = set()
    for revision in set(revisions.values()):
        files = DVCFileSystem(rev=revision)
        for study in STUDIES:
            try:
                keys |= set(json.loads(files.read_bytes((RESULTS / study / "sweep.json").as_posix()))["runs"])
            except (OSError, DvcException):  # it has no results, or DVC's cache has them no longer
                continue
    return keys
