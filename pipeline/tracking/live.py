"""Tracks a running sweep from a process of its own, so that neither a slow server nor MLflow's Python holds it up."""

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
from typing import Any, Self

from pipeline.collector import collect_less
from pipeline.fingerprint import with_package
from pipeline.run import Row
from pipeline.tracking import delivery, outbox, trouble
from pipeline.tracking.tracker import Tracker

BACKLOG = 1000  # pieces of news, past which curves wait for their runs to finish
PARTING_SECONDS = 5  # that it gets after Ctrl-C
News = tuple[str, list[Row] | None]  # a run's curve so far, or None once it is stored


class LiveTracking:
    def __init__(self, sweep: outbox.Sweep) -> None:
        self.sweep, self.failed = sweep, False

    def __enter__(self) -> Self:
        outbox.post(self.sweep, os.environ.get("DVC_EXP_NAME"))
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": with_package()},
            process_group=0,  # out of the reach of Ctrl-C
        )
        self._send(self.sweep)
        return self

    def __exit__(self, kind: type | None, *error: Any) -> None:
        try:
            self._send(None)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(PARTING_SECONDS if kind is KeyboardInterrupt else None)
        finally:
            self.process.kill()
            self.process.communicate()
        self.failed = self.process.returncode != 0

    def watch(self, key: str, curve: list[Row] | None) -> None:
        if key in self.sweep["runs"]:  # else it follows from the planned runs, and is sent as the sweep closes
            self._send((key, curve))

    def _send(self, message: outbox.Sweep | News | None) -> None:
        assert self.process.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # it has failed, and said why
            self.process.stdin.write(pickle.dumps(message))
            self.process.stdin.flush()


def _listen(news: queue.SimpleQueue) -> None:
    with open(sys.stdin.fileno(), "rb", closefd=False) as pipe:
        try:
            news.put(pickle.load(pipe))
            while (piece := pickle.load(pipe)) is not None:
                if piece[1] is None or news.qsize() < BACKLOG:
                    news.put(piece)
            news.put(None)
            pipe.read()
        finally:
            os._exit(1)  # the driver is gone, and with it the lock that keeps a second tracker away


def _track() -> None:
    news: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(news,), daemon=True).start()
    try:
        tracker = Tracker(news.get())
        for key, curve in iter(news.get, None):
            if curve is None:
                tracker.finished(key)
            else:
                tracker.running(key, curve)
        delivery.close(tracker, outbox.folder_of(tracker.sweep))
    except Exception as error:
        delivery.warn(trouble.explain(error))
        sys.exit(1)


if __name__ == "__main__":
    collect_less()
    _track()
