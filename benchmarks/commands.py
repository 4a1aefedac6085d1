"""Times a command as a user runs it, with the peak memory of it and of everything it starts."""

import contextlib
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float  # of all processes together, shared pages counted once
    main_gigabytes: float  # of the command's own process

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def run(folder: Path, *command: object) -> Cost:
    start, total, main = time.perf_counter(), 0, 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(list(map(str, command)), cwd=folder, stdout=log, stderr=log)
        sampled = 0.0
        while process.poll() is None:
            if time.perf_counter() - sampled > 1:  # reading proportional set sizes is slow
                with contextlib.suppress(psutil.Error):
                    sizes = [p.memory_full_info().pss for p in (process, *process.children(recursive=True))]
                    total, main = max(total, sum(sizes)), max(main, process.memory_info().rss)
                sampled = time.perf_counter()
            time.sleep(0.02)
        if process.returncode:
            log.seek(0)
            raise subprocess.SubprocessError(f"{command} failed:\n{log.read()}")
    return Cost(time.perf_counter() - start, total / 2**30, main / 2**30)


@contextlib.contextmanager
def workspace(*assignments: str, options: tuple[object, ...] = ()) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        run(Path(name), "infosweep", "init", ".", *options, *(word for text in assignments for word in ("--set", text)))
        yield Path(name)
