"""What a sweep and its executor hand to each other."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.data.dataset import Dataset
from pipeline.deferred import Code
from pipeline.run import Row
from pipeline.sweep.packs import Pack


@dataclass(frozen=True)
class Job:
    """What all packs of a sweep share."""

    compute: Code
    checkpoints: Path | None = None
    checkpoint_seconds: float = 60.0
    news_seconds: float = 5.0
    gpu: bool = False
    graphs: bool = True


@dataclass(frozen=True)
class News:
    """From a pack, by each run's key."""

    fraction: float = 0.0  # of its steps
    curves: Mapping[str, list[Row]] = field(default_factory=dict)
    results: Mapping[str, bytes] = field(default_factory=dict)
    error: str = ""
    fault: str = ""  # for which its worker now ends, so that the pack is tried in another


Listener = Callable[[Pack, News], None]
# Computes the runs. The listener takes each one out of them once it has finished or failed.
Executor = Callable[[Job, Pack, Mapping[str, Dataset], Listener], None]
