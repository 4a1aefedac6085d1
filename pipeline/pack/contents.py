"""Digests of what a built module holds, which its function may have read from any file."""

import hashlib
import types
from collections.abc import Mapping, Set
from typing import Any

import numpy as np
from torch import Tensor, nn

from pipeline.fingerprint import digest
from pipeline.user_code import PLAIN, tensor_digest

BOOKKEEPING = {*vars(nn.Module()), "_flat_weights", "_flat_weight_refs"} - {"training", "_parameters", "_buffers"}
OBJECT_DEPTH = 3  # of objects within objects. Deeper lie such things as a logger's registry


def contents(module: nn.Module, without: Set[str] = BOOKKEEPING) -> str:
    """Of its weights, and of all other attributes of its parts."""
    found = []
    for name, part in module.named_modules():
        held = {key: value for key, value in vars(part).items() if key not in without}
        found.append([name, type(part).__name__, _state(held, OBJECT_DEPTH)])
    return digest(found)


def attributes(module: nn.Module) -> str:
    """Of all but its weights and buffers."""
    return contents(module, BOOKKEEPING | {"_parameters", "_buffers"})


def weights_digest(module: nn.Module) -> str:
    """It outlasts a library's renaming of parts."""
    return digest(sorted(map(tensor_digest, module.parameters())))


def _state(value: Any, depth: int) -> Any:
    if isinstance(value, Tensor):
        return tensor_digest(value)
    if isinstance(value, (*PLAIN, np.generic)):
        return repr(value)
    if isinstance(value, np.ndarray) and value.dtype != object:
        return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    if isinstance(value, Mapping):
        return _state(list(value.items()), depth)
    if isinstance(value, list | tuple | np.ndarray):
        return [_state(item, depth) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(str(_state(item, depth)) for item in value)
    if depth == 0 or isinstance(value, type | types.ModuleType | types.MethodType):
        return getattr(value, "__name__", type(value).__name__)
    if isinstance(value, types.FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__name__, _state([cells, value.__defaults__], depth - 1)]
    if hasattr(value, "to_numpy"):  # a DataFrame or a Series
        return _state(value.to_numpy(), depth)
    return [getattr(value, "__name__", type(value).__name__), _state(getattr(value, "__dict__", None), depth - 1)]
