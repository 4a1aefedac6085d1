"""Sends MLflow what it is owed. No trouble of MLflow's fails a stage."""

import sys
from pathlib import Path

from filelock import FileLock, Timeout

from pipeline.layout import REPORTS, study_lock
from pipeline.studies import STUDIES
from pipeline.tracking import database, outbox, trouble
from pipeline.tracking.tracker import Tracker


def flush() -> None:
    """Sends every sweep that is owed, except those of a study that is running, which sends its own."""
    database.notice_loss()
    told = set()
    for study in STUDIES:
        current = outbox.current_folder(study)
        for folder in outbox.folders(study):
            try:
                with FileLock(study_lock(study), timeout=0):
                    if outbox.is_owed(folder, folder == current) and (sweep := outbox.read(folder)):
                        close(Tracker(sweep), folder)
            except Timeout:
                break
            except Exception as error:
                if (message := trouble.explain(error)) not in told:
                    told.add(message)
                    warn(message)
                if trouble.is_unreachable(error):  # every further try would wait as long
                    return


def send_report() -> None:
    """With the sweeps that it was made from."""
    for sweep in outbox.post_results():
        outbox.attach(sweep, [REPORTS / "report.pdf", REPORTS / "claims.json"])
    flush()


def close(tracker: Tracker, folder: Path) -> None:
    current = folder == outbox.current_folder(tracker.sweep["study"])
    sent = outbox.contents(folder, current)  # taken first, so that what is posted meanwhile stays owed
    tracker.close(outbox.read(folder), current)
    outbox.sign(folder, sent)


def warn(message: str) -> None:
    print(f"infosweep: {message} Every result is stored.", file=sys.stderr)
