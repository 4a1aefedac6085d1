"""What a cluster's workers need: our code, the user's own, and the modules that the user's code has built."""

import copyreg
import io
import pickle
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cloudpickle

from pipeline.deferred import Code
from pipeline.fingerprint import PACKAGE, closure, is_ours
from pipeline.user_code import users_errors


def user_files(functions: Iterable[Code]) -> list[Path]:
    """Those of the functions, and the workspace's modules that they import."""
    return sorted({path for code in functions for name, path in closure(code.module).items() if not is_ours(name)})


def copy_code(target: Path, user_files: list[Path]) -> None:
    shutil.copytree(PACKAGE, target / "pipeline", ignore=shutil.ignore_patterns("__pycache__"))
    for path in user_files:
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target / path)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        import torch

        # Such a module refuses, as plain pickle could not name its class. cloudpickle sends the class itself.
        if isinstance(value, torch.nn.Module) and torch.nn.utils.parametrize.is_parametrized(value):
            return copyreg.__newobj__, (type(value),), vars(value)  # type: ignore[attr-defined]
        return super().reducer_override(value)


def sent(value: Any) -> bytes:
    """For `pickle.loads` in another process of ours. So a user's function runs only here, where its files are."""
    with users_errors("sending your module to the workers"):
        _Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    return file.getvalue()
