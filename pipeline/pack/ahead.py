"""Takes a module's draws, such as dropout's masks, out of its step. They are the numbers that it would have drawn."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from pipeline.pack.modules import Modules
from pipeline.pack.random import global_generators, seeded_globals
from pipeline.pack.trace import Operation

aten = torch.ops.aten
# Draws that depend on no value of a tensor. A GPU's dropout is one too, once it is applied to ones.
FILLING = {aten.bernoulli_.float, aten.normal_.default, aten.uniform_.default}
MAKING = {aten.rand.default, aten.randn.default, aten.rand_like.default, aten.randn_like.default, aten.bernoulli.p}
DROPOUT = aten.native_dropout.default
DRAWING = {*FILLING, *MAKING, DROPOUT}


class Ahead:
    """Its first step learns what each call of the modules draws. Later steps find that drawn, in fixed tensors."""

    def __init__(self, modules: Modules) -> None:
        self.modules = cast(Modules, weakref.proxy(modules))  # a cycle would keep a finished pack on the GPU
        self.calls_before = modules.calls
        self.draws: dict[tuple[int, int], list[Operation]] = {}  # by the call within a step, and its first member
        modules.seeded = self._served

    @contextmanager
    def step(self) -> Iterator[None]:
        modules, self.calls_before = self.modules, self.modules.calls
        if any(self.draws.values()):
            with seeded_globals(0, modules.device):
                for (call, member), draws in self.draws.items():
                    for each in global_generators(modules.device):
                        each.manual_seed(modules.seed_of(member, self.calls_before + call))
                    for draw in draws:
                        draw.repeat()
        yield
        modules.calls = self.calls_before + max(call for call, _ in self.draws)  # a replay does not count them

    @contextmanager
    def _served(self, member: int) -> Iterator[None]:
        key = self.modules.calls - self.calls_before, member
        if key in self.draws:
            with _Serving(self.draws[key]):
                yield
        else:
            seed = self.modules.seed_of(member, self.modules.calls)
            with seeded_globals(seed, self.modules.device), _Learning(self.draws.setdefault(key, [])):
                yield


class _Learning(TorchDispatchMode):
    def __init__(self, draws: list[Operation]) -> None:
        super().__init__()
        self.draws = draws

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if func not in DRAWING:
            return func(*args, **kwargs or {})
        own = [torch.ones_like(argument) if isinstance(argument, Tensor) else argument for argument in args]
        self.draws.append(Operation(func, tuple(own), kwargs or {}, func(*own, **kwargs or {})))
        return _used(self.draws[-1], args)


class _Serving(TorchDispatchMode):
    def __init__(self, draws: list[Operation]) -> None:
        super().__init__()
        self.draws = iter(draws)

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if func in DRAWING and (draw := next(self.draws, None)) and draw.function is func:
            return _used(draw, args)
        return func(*args, **kwargs or {})


def _used(draw: Operation, args: tuple) -> Any:
    if draw.function is DROPOUT:
        factors, mask = draw.results
        return args[0] * factors, mask.clone()
    return args[0].copy_(draw.results) if draw.function in FILLING else draw.results.clone()
