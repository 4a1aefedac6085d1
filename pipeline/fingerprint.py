"""Fingerprints of code: of what a module and its imports do, blind to comments, docstrings and layout."""

import ast
import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

from pipeline.errors import UserError

PACKAGE = Path(__file__).parent
# These move and store numbers, but compute none.
PLUMBING = (
    "pipeline.errors",
    "pipeline.files",
    "pipeline.run",
    "pipeline.pack.heap",
    "pipeline.sweep",
    "pipeline.tracking",
    "pipeline.workspace",
    "pipeline.params",
)
DIGEST_GLOB = "[0-9a-f]" * 20


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:20]


def closure(module: str, root: Path = PACKAGE.parent) -> dict[str, Path]:
    """The module, and every module under `root` that it imports, directly or not."""
    found: dict[str, Path] = {}
    queue, ours = [module], root == PACKAGE.parent
    while queue:
        name = queue.pop()
        path = root / f"{name.replace('.', '/')}.py"
        if not ours:  # a user's packages run their __init__; ours only re-export
            path = path if path.is_file() else path.with_suffix("") / "__init__.py"
            queue += filter(None, [name.rpartition(".")[0]])
        inside = (name.split(".")[0] == "pipeline") == ours
        if name not in found and inside and not name.startswith(PLUMBING) and path.is_file():
            found[name] = path
            queue += _parse(path.read_bytes(), f"{name}.__init__" if path.stem == "__init__" else name)[1]
    return found


def code_fingerprint(module: str, root: Path = PACKAGE.parent) -> str:
    return digest({name: _parse(path.read_bytes(), name)[0] for name, path in closure(module, root).items()})


@cache
def _parse(source: bytes, name: str) -> tuple[str, list[str]]:
    """(normalised code, the names it may import)."""
    try:
        tree = ast.parse(source)
    except SyntaxError as error:
        raise UserError(f"{name} has a syntax error in line {error.lineno}: {error.msg}") from None
    imports = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = ".".join([*name.split(".")[: -node.level or 0], *filter(None, [node.module])])
            imports += [base, *(f"{base}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:]
    return ast.unparse(tree), imports
