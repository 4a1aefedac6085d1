"""A user's function: its fingerprint, whether it lies in a file or was made in this process, and its errors."""

import dis
import enum
import functools
import hashlib
import importlib.util
import re
import sys
import sysconfig
import traceback
import types
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any

from pipeline.deferred import Code
from pipeline.errors import UserError
from pipeline.fingerprint import PACKAGE, closure, code_fingerprint, digest, is_ours

INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
PLAIN = (int, float, complex, str, bytes, slice, range, types.EllipsisType, types.NoneType, PurePath, enum.Enum)


def fingerprint_of(code: Code) -> str:
    if code.given is not None:
        return digest(_described(code.given, set()))
    path, name = closure(code.module).get(code.module), code.name.partition(":")[2]
    if path is None or not re.search(rf"\b{name}\b", path.read_text("utf-8")):
        raise UserError(f"there is no {code.module}.py here that defines {name}")
    return code_fingerprint(code.module)


def as_imported(code: Code) -> Code:
    """With the function itself, for a process in which a module may differ from its file by now."""
    if code.given is None and code.module not in sys.modules:
        fingerprint_of(code)  # which names a missing file or function
    with users_errors(str(code)):
        return Code(code.name, code.load())


@contextmanager
def users_errors(what: str) -> Iterator[None]:
    """An error becomes one message, with the line of the user's own that it last passed."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not frame.filename.startswith((*INSTALLED, str(PACKAGE), "<frozen"))]
        where = f" in {Path(own[-1].filename).name}, line {own[-1].lineno}: {own[-1].line}" if own else ""
        cause = "".join(traceback.format_exception_only(error)).strip()
        raise UserError(f"{what} failed{where}\n{cause}") from error


def tensor_digest(tensor: Any) -> str:
    import torch

    content = tensor.detach().to_dense().resolve_conj().cpu().flatten().contiguous().view(torch.uint8).numpy()
    return f"{tensor.dtype} {tuple(tensor.shape)} {tensor.requires_grad} {hashlib.sha256(content).hexdigest()}"


def _described(value: Any, seen: set[int]) -> Any:
    """All that a value's behaviour follows from. What cannot be told is new each time, so that no run is stale."""
    import torch

    if isinstance(value, (*PLAIN, torch.dtype, torch.device)):
        return repr(value)
    if isinstance(value, list | tuple):
        return [_described(item, seen) for item in value]
    if isinstance(value, dict):
        return _described(list(value.items()), seen)
    if isinstance(value, set | frozenset):
        return sorted(str(_described(item, seen)) for item in value)
    if isinstance(value, functools.partial):
        return _described([value.func, value.args, value.keywords], seen)
    if isinstance(value, staticmethod | classmethod):
        return _described(value.__func__, seen)
    if isinstance(value, property):
        return _described([value.fget, value.fset], seen)
    if isinstance(value, types.CodeType):
        imported = [step.argval for step in dis.get_instructions(value) if step.opname == "IMPORT_NAME"]
        libraries = [_library(name) or uuid.uuid4().hex for name in imported]
        return _described([value.co_code, value.co_consts, value.co_names, libraries], seen)
    if isinstance(value, torch.Tensor):
        return tensor_digest(value)
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return hashlib.sha256(repr([value.dtype, value.tolist()]).encode()).hexdigest()
    if isinstance(value, types.ModuleType):
        return _library(value.__name__) or uuid.uuid4().hex
    is_named = isinstance(value, type | types.FunctionType | types.BuiltinFunctionType)
    if is_named and not getattr(value, "__closure__", None) and (library := _library(value.__module__ or "__main__")):
        return [library, value.__name__]
    if id(value) in seen:
        return getattr(value, "__name__", "itself")
    parts = _parts_of(value)
    return uuid.uuid4().hex if parts is None else _described(parts, seen | {id(value)})


def _parts_of(value: Any) -> list | None:
    """Of a function, a class or a torch module."""
    import torch

    if isinstance(value, types.FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        used = {name: value.__globals__[name] for name in sorted(_names(value.__code__)) if name in value.__globals__}
        return [value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), cells, used]
    if isinstance(value, type):
        own = {name: part for name, part in vars(value).items() if callable(part) or not name.startswith("__")}
        return [value.__name__, value.__bases__, own]
    if isinstance(value, torch.nn.Module):  # a recurrent layer keeps weak references to its own weights
        return [type(value), {name: part for name, part in vars(value).items() if name != "_flat_weight_refs"}]
    return None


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
