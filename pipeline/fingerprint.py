"""Fingerprints of code: of what a module and its imports do, blind to comments, docstrings and layout."""

import ast
import hashlib
import json
import os
from functools import cache
from pathlib import Path
from typing import Any

from pipeline.errors import UserError

PACKAGE = Path(__file__).parent
# These move and store numbers, but compute none. Nor do settings, which enter a key by their values.
PLUMBING = tuple(
    f"pipeline.{name}."
    for name in (
        "errors",
        "files",
        "run",
        "deferred",
        "study",
        "studies",
        "pack.heap",
        "sweep",
        "tracking",
        "workspace",
    )
)
DIGEST_GLOB = "[0-9a-f]" * 20


def with_package() -> str:
    """A PYTHONPATH on which another process finds this copy of the package."""
    return os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(PACKAGE.parent)]))


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:20]


def closure(module: str, root: Path = Path()) -> dict[str, Path]:
    """The module, and every module of ours or under `root` that it imports, directly or not."""
    found: dict[str, Path] = {}
    queue = [module]
    while queue:
        name = queue.pop()
        if name in found or not (path := _file_of(name, root)):
            continue
        if not is_ours(name):  # a user's packages may do anything in their __init__; ours only re-export
            queue.append(name.rpartition(".")[0])
        elif f"{name}.".startswith(PLUMBING) or name.endswith(".settings"):
            continue
        found[name] = path
        for source, item in _parse(path.read_bytes(), name, path.stem == "__init__")[1]:
            queue.append(f"{source}.{item}" if item and _file_of(f"{source}.{item}", root) else source)
    return found


def code_fingerprint(module: str, root: Path = Path()) -> str:
    files = closure(module, root)
    return digest({name: _parse(path.read_bytes(), name, path.stem == "__init__")[0] for name, path in files.items()})


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == PACKAGE.name


def _file_of(module: str, root: Path) -> Path | None:
    stem = (PACKAGE.parent if is_ours(module) else root).joinpath(*module.split("."))
    return next((path for path in (stem / "__init__.py", Path(f"{stem}.py")) if module and path.is_file()), None)


@cache
def _parse(source: bytes, name: str, is_package: bool) -> tuple[str, list[tuple[str, str]]]:
    """(normalised code, each module that it imports with the name that it takes from it, if any)."""
    try:
        tree = ast.parse(source)
    except SyntaxError as error:
        raise UserError(f"{name} has a syntax error in line {error.lineno}: {error.msg}") from None
    parents = [*name.split("."), "__init__"] if is_package else name.split(".")
    imports = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [(alias.name, "") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = parents[: -node.level] if node.level else []
            imports += [(".".join(filter(None, [*base, node.module])), alias.name) for alias in node.names]
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:]
    return ast.unparse(tree), imports
