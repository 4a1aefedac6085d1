"""Draws the report's figures to files."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor

from pipeline.report.settings import ReportSettings
from pipeline.report.style import Figure, as_files

MOST_PROCESSES = 8
_inherited: list[Callable[[str], dict[str, bytes]]] = []  # by a forked process, as a figure's function has no pickle


def figure_files(figures: Mapping[str, Callable[[], Figure]], settings: ReportSettings, fork: bool) -> dict[str, bytes]:
    """By their paths. Only a process that runs no other thread may `fork`, and only under Linux is that safe."""

    def draw(name: str) -> dict[str, bytes]:
        return {f"figures/{name}.{kind}": content for kind, content in as_files(figures[name], settings).items()}

    if fork and sys.platform == "linux":
        count, context = min(MOST_PROCESSES, os.process_cpu_count() or 1), multiprocessing.get_context("fork")
        with ProcessPoolExecutor(count, context, _inherit, (draw,)) as pool:
            drawn = list(pool.map(_draw_inherited, figures))
    else:
        drawn = list(map(draw, figures))
    return {path: content for files in drawn for path, content in files.items()}


def _inherit(draw: Callable[[str], dict[str, bytes]]) -> None:
    def end_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    _inherited.append(draw)
    threading.Thread(target=end_with_parent, daemon=True).start()


def _draw_inherited(name: str) -> dict[str, bytes]:
    return _inherited[0](name)
