"""The fingerprint of a user's function, whether it lies in a file or was made in this process."""

import functools
import hashlib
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
        return _described([value.co_code, value.co_consts, value.co_names], seen)
    if hasattr(value, "tolist") and not isinstance(value, type):  # an array or a tensor
        return hashlib.sha256(repr(value.tolist()).encode()).hexdigest()
    if isinstance(value, types.ModuleType | type | types.FunctionType | types.BuiltinFunctionType):
        home = value if isinstance(value, types.ModuleType) else sys.modules.get(value.__module__)
        file = getattr(home, "__file__", None) or ""
        if home and not getattr(value, "__closure__", None):
            if is_ours(home.__name__):
                return [value.__name__, code_fingerprint(home.__name__)]
            if file.startswith(INSTALLED) or home.__name__ in sys.builtin_module_names:
                return [home.__name__, value.__name__]
    if not isinstance(value, types.FunctionType):
        return uuid.uuid4().hex
    if id(value) in seen:
        return value.__name__
    cells = [cell.cell_contents for cell in value.__closure__ or ()]
    used = {name: value.__globals__[name] for name in sorted(_names(value.__code__)) if name in value.__globals__}
    return _described([value.__code__, value.__defaults__, value.__kwdefaults__, cells, used], seen | {id(value)})


def _names(code: types.CodeType) -> set[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*inner)
