"""The progress bar of a sweep: runs done, and time left."""

import sys
import time
from collections.abc import Mapping

from pipeline.run import Run

BAR_SECONDS, LINE_SECONDS = 0.2, 10.0  # between redraws, and between lines where the output is a log
BAR_WIDTH = 30


class SweepProgress:
    def __init__(self, study: str, todo: Mapping[str, Run], stored: int) -> None:
        self.study, self.todo, self.done, self.total = study, todo, stored, stored + len(todo)
        self.fractions = dict.fromkeys(todo, 0.0)
        self.work, self.worked = sum(run.seconds for run in todo.values()), 0.0
        self.started = self.shown = time.monotonic()
        self.redraws = sys.stdout.isatty() or "ipykernel" in sys.modules

    def update(self, key: str, fraction: float) -> None:
        if fraction <= self.fractions[key]:
            return
        self.worked += (fraction - self.fractions[key]) * self.todo[key].seconds
        self.fractions[key] = fraction
        if fraction == 1:
            self.done += 1
        finished = self.done == self.total
        if not finished and time.monotonic() - self.shown < (BAR_SECONDS if self.redraws else LINE_SECONDS):
            return
        self.shown, status = time.monotonic(), f"{self.study}: {self.done}/{self.total} runs"
        if not finished:
            left = round((self.shown - self.started) * (self.work / self.worked - 1))
            status += f", about {left // 60}:{left % 60:02} left"
        if self.redraws:
            bar = "#" * round(BAR_WIDTH * self.worked / self.work)
            print(f"\r[{bar:{BAR_WIDTH}}] {status:45}", end="\n" if finished else "", flush=True)
        else:
            print(status, flush=True)
