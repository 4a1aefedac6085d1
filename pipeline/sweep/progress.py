"""The progress bar of a sweep: runs done, and time left."""

import time
from collections.abc import Iterable, Mapping
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from pipeline.run import Run

LINE_SECONDS = 10.0  # between lines, where the output is a log and not a terminal


class SweepProgress:
    def __init__(self, study: str, todo: Mapping[str, Run], stored: int) -> None:
        self.study, self.todo, self.done, self.total = study, todo, stored, stored + len(todo)
        self.fractions: dict[str, float] = {}
        self.work, self.worked = sum(run.seconds for run in todo.values()), 0.0
        self.started = self.printed = time.monotonic()
        self.console = Console(highlight=False)
        self.bar = Progress(
            BarColumn(), TextColumn("{task.description}"), console=self.console, disable=not self.console.is_terminal
        )
        self.task = self.bar.add_task(self._status(), total=self.work)

    def __enter__(self) -> Self:
        if self.console.is_terminal:
            self.bar.start()
        return self

    def __exit__(self, *error: Any) -> None:
        self.bar.live.stop()

    def update(self, keys: Iterable[str], fraction: float, finished: bool = False) -> None:
        for key in keys:
            gain = max(0.0, fraction - self.fractions.get(key, 0.0))
            self.fractions[key] = self.fractions.get(key, 0.0) + gain
            self.worked += gain * self.todo[key].seconds
            self.done += finished
        self.bar.update(self.task, completed=self.worked, description=self._status())
        if not self.console.is_terminal and (time.monotonic() - self.printed > LINE_SECONDS or self.done == self.total):
            print(self._status(), flush=True)
            self.printed = time.monotonic()

    def _status(self) -> str:
        status = f"{self.study}: {self.done}/{self.total} runs"
        if not self.worked or self.done == self.total:
            return status
        left = round((time.monotonic() - self.started) * (self.work / self.worked - 1))
        return f"{status}, about {left // 60}:{left % 60:02} left"
