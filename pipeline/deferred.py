"""Code that is named now and imported once it is needed, since torch and matplotlib each take seconds."""

import importlib
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self


@dataclass(frozen=True)
class Code:
    """A function of ours or of the user's, as module:name."""

    name: str
    given: Callable[..., Any] | None = None  # the function itself, from a caller in this process

    @classmethod
    def parse(cls, raw: Any) -> Self:
        if callable(raw):
            return cls(getattr(raw, "__name__", type(raw).__name__), raw)
        if not (isinstance(raw, str) and re.fullmatch(r"[\w./]+:\w+", raw)):
            raise ValueError("must be file.py:function")
        if raw.startswith(("/", "../")):
            raise ValueError("must name a file inside the working folder, by its path from there")
        module, name = raw.split(":")
        return cls(f"{module.removeprefix('./').removesuffix('.py').replace('/', '.')}:{name}")

    def __str__(self) -> str:
        return self.name

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.load()(*arguments, **options)

    @property
    def module(self) -> str:
        return self.name.partition(":")[0]

    def load(self) -> Any:
        if self.given is not None:
            return self.given
        if added := (here := str(Path.cwd())) not in sys.path:
            sys.path.append(here)  # last, so that a user's file hides no library
        try:
            return getattr(importlib.import_module(self.module), self.name.partition(":")[2])
        finally:
            if added:
                sys.path.remove(here)


def on_demand(**modules: str) -> Callable[[str], Any]:
    """A package's `__getattr__`, from the module of each name that it exports."""

    def export(name: str) -> Any:
        if name not in modules:
            raise AttributeError(name)
        return getattr(importlib.import_module(modules[name]), name)

    return export
