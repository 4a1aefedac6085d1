"""The fingerprint of a user's function, whether it lies in a file or was made in this process."""

import dis
import functools
import hashlib
import importlib.util
import re
import sys
import sysconfig
import types
import uuid
from typing import Any

from pipeline.deferred import Code
from pipeline.errors import UserError
from pipeline.fingerprint import closure, code_fingerprint, digest, is_ours

INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def fingerprint_of(code: Code) -> str:
    if code.given or code.module in sys.modules:  # a module that was imported may differ from its file by now
        if not (code.given or hasattr(sys.modules[code.module], code.name.partition(":")[2])):
            raise UserError(f"{code.module}, as it was imported, does not define {code}")
        return digest(_described(code.load(), set()))
    path, name = closure(code.module).get(code.module), code.name.partition(":")[2]
    if path is None or not re.search(rf"\b{name}\b", path.read_text("utf-8")):
        raise UserError(f"there is no {code.module}.py here that defines {name}")
    return code_fingerprint(code.module)


def _described(value: Any, seen: set[int]) -> Any:
    """All that a value's behaviour follows from. What cannot be told is new each time, so that no run is stale."""
    if value is None or isinstance(value, int | float | complex | str | bytes | slice | range | types.EllipsisType):
        return repr(value)
    if isinstance(value, list | tuple):
        return [_described(item, seen) for item in value]
    if isinstance(value, dict):
        return _described(list(value.items()), seen)
    if isinstance(value, set | frozenset):
        return sorted(str(_described(item, seen)) for item in value)
    if isinstance(value, functools.partial):
        return _described([value.func, value.args, value.keywords], seen)
    if isinstance(value, types.CodeType):
        imported = [step.argval for step in dis.get_instructions(value) if step.opname == "IMPORT_NAME"]
        libraries = [_library(name) or uuid.uuid4().hex for name in imported]
        return _described([value.co_code, value.co_consts, value.co_names, libraries], seen)
    if type(value).__module__ in ("numpy", "torch") and hasattr(value, "tolist"):
        return hashlib.sha256(repr([value.dtype, value.tolist()]).encode()).hexdigest()
    if isinstance(value, types.ModuleType):
        return _library(value.__name__) or uuid.uuid4().hex
    is_named = isinstance(value, type | types.FunctionType | types.BuiltinFunctionType)
    if is_named and not getattr(value, "__closure__", None) and (library := _library(value.__module__ or "__main__")):
        return [library, value.__name__]
    if not isinstance(value, types.FunctionType):
        return uuid.uuid4().hex
    if id(value) in seen:
        return value.__name__
    cells = [cell.cell_contents for cell in value.__closure__ or ()]
    used = {name: value.__globals__[name] for name in sorted(_names(value.__code__)) if name in value.__globals__}
    return _described(
        [value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), cells, used], seen | {id(value)}
    )


def _library(module: str) -> str | None:
    """What stands for a module of ours or an installed one."""
    if is_ours(module):
        return code_fingerprint(module)
    top = module.partition(".")[0]
    spec = importlib.util.find_spec(top) if top and top != "__main__" and top not in sys.modules else None
    file = getattr(sys.modules.get(top), "__file__", None) or getattr(spec, "origin", None) or ""
    return module if top != "__main__" and (top in sys.builtin_module_names or file.startswith(INSTALLED)) else None


def _names(code: types.CodeType) -> set[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*inner)
