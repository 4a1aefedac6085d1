"""The code that a cluster's workers need: ours, and the user's own."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from pipeline.deferred import Code
from pipeline.fingerprint import PACKAGE, closure, is_ours


def user_files(functions: Iterable[Code]) -> list[Path]:
    """Those of the functions, and the workspace's modules that they import."""
    return sorted({path for code in functions for name, path in closure(code.module).items() if not is_ours(name)})


def copy_code(target: Path, user_files: list[Path]) -> None:
    shutil.copytree(PACKAGE, target / "pipeline", ignore=shutil.ignore_patterns("__pycache__"))
    for path in user_files:
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target / path)
