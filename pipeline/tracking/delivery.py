"""Sends MLflow what it is owed, while a sweep runs and afterwards. No trouble of MLflow's fails a stage."""

import os
import queue
import sys
import threading
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from pipeline.layout import REPORTS, study_lock
from pipeline.run import Row
from pipeline.studies import STUDIES
from pipeline.tracking import database, outbox, trouble
from pipeline.tracking.tracker import Tracker

BACKLOG = 1000  # pieces of news, past which curves wait for their runs to finish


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
                        _close(Tracker(sweep), folder)
            except Timeout:
                break
            except Exception as error:
                if (message := trouble.explain(error)) not in told:
                    told.add(message)
                    _warn(message)
                if trouble.is_unreachable(error):  # every further try would wait as long
                    return


def send_report() -> None:
    """With the sweeps that it was made from."""
    for sweep in outbox.post_results():
        outbox.attach(sweep, [REPORTS / "report.pdf", REPORTS / "claims.json"])
    flush()


class LiveTracking:
    """A Tracker in a thread of its own, so that a slow or absent server never holds up the sweep."""

    def __init__(self, sweep: outbox.Sweep) -> None:
        self.sweep = sweep
        self.news: queue.SimpleQueue[tuple[str, list[Row] | None] | None] = queue.SimpleQueue()
        self.thread = threading.Thread(target=self._work, daemon=True)
        self.failed = False

    def __enter__(self) -> Self:
        outbox.post(self.sweep, os.environ.get("DVC_EXP_NAME"))
        self.thread.start()
        return self

    def __exit__(self, kind: type | None, *error: Any) -> None:
        self.news.put(None)
        self.thread.join(5 if kind is KeyboardInterrupt else None)

    def watch(self, key: str, curve: list[Row] | None) -> None:
        if key not in self.sweep["runs"]:  # it follows from the planned runs, and is sent as the sweep closes
            return
        if curve is None or self.news.qsize() < BACKLOG:
            self.news.put((key, curve))

    def _work(self) -> None:
        try:
            tracker = Tracker(self.sweep)
            for key, curve in iter(self.news.get, None):
                if curve is None:
                    tracker.finished(key)
                else:
                    tracker.running(key, curve)
            _close(tracker, outbox.folder_of(self.sweep))
        except Exception as error:
            self.failed = True
            _warn(trouble.explain(error))


def _close(tracker: Tracker, folder: Path) -> None:
    current = folder == outbox.current_folder(tracker.sweep["study"])
    sent = outbox.contents(folder, current)  # taken first, so that what is posted meanwhile stays owed
    tracker.close(outbox.read(folder), current)
    outbox.sign(folder, sent)


def _warn(message: str) -> None:
    print(f"infosweep: {message} Every result is stored.", file=sys.stderr)
