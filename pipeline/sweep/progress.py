"""The progress bar of a sweep: runs done, and time left."""

import sys
import time
from collections.abc import Mapping

from pipeline.run import Run

BAR_SECONDS, LINE_SECONDS = 0.2, 10.0  # between redraws, and between lines where the output is a log
BAR_WIDTH = 30
FIRST_NEWS_SECONDS = 0.1  # a pack tells of all its runs at once
# The pace says something after this share of the work, or after the smaller one and a minute.
LEAST_SHARE, SMALLER_SHARE, PATIENCE_SECONDS = 0.05, 0.01, 60


class SweepProgress:
    def __init__(self, study: str, todo: Mapping[str, Run], stored: int) -> None:
        self.study, self.todo, self.done, self.total = study, todo, stored, stored + len(todo)
        self.fractions = dict.fromkeys(todo, 0.0)
        self.work, self.worked = sum(run.seconds for run in todo.values()), 0.0
        self.shown = time.monotonic()
        self.first_news: float | None = None
        self.worked_by_then = 0.0
        self.redraws = sys.stdout.isatty() or "ipykernel" in sys.modules

    def update(self, key: str, fraction: float) -> None:
        if fraction <= self.fractions[key]:
            return
        self.worked += (fraction - self.fractions[key]) * self.todo[key].seconds
        self.fractions[key] = fraction
        if fraction == 1:
            self.done += 1
        self.first_news = self.first_news or time.monotonic()
        if time.monotonic() - self.first_news < FIRST_NEWS_SECONDS:
            self.worked_by_then = self.worked
        finished = self.done == self.total
        if not finished and time.monotonic() - self.shown < (BAR_SECONDS if self.redraws else LINE_SECONDS):
            return
        self.shown, status = time.monotonic(), f"{self.study}: {self.done}/{self.total} runs"
        # The pace is that since the first news, as start-up and the wait for nodes come only once.
        seconds, worked = self.shown - self.first_news, self.worked - self.worked_by_then
        if not finished and worked > (SMALLER_SHARE if seconds > PATIENCE_SECONDS else LEAST_SHARE) * self.work:
            left = round(seconds * (self.work - self.worked) / worked)
            status += f", about {left // 60}:{left % 60:02} left"
        if self.redraws:
            bar = "#" * round(BAR_WIDTH * self.worked / self.work)
            print(f"\r[{bar:{BAR_WIDTH}}] {status:45}", end="\n" if finished else "", flush=True)
        else:
            print(status, flush=True)
