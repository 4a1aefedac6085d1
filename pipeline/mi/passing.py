"""Follows each layer's output through one pass of a model, to the next layer that reads it.

A layer is a module with a weight matrix. So activations, norms, pooling and residual sums belong to the layer before.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from pipeline.ei.recording import as_arguments, each_tensor


@dataclass(frozen=True)
class Passed:
    layer: str
    values: Tensor
    channels: int | None  # of the convolution that they come from
    note: str = ""


class Origins(TorchFunctionMode):
    """Knows which numbered outputs each tensor was made from. It also keeps transformers off their fused path."""

    def __init__(self) -> None:
        super().__init__()
        self.origins = WeakIdKeyDictionary()

    def of(self, value: Any) -> set[int]:
        return {origin for tensor in _tensors(value) for origin in self.origins.get(tensor, ())}

    def mark(self, value: Any, origins: set[int]) -> None:
        for tensor in _tensors(value):
            self.origins[tensor] = origins

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        result = func(*args, **kwargs or {})
        self.mark(args[0] if func is Tensor.__setitem__ else result, self.of((args, kwargs)))
        return result


@torch.no_grad()
def passed_on(model: nn.Module, x: Any, layers: Sequence[str] | None, keep: Callable[[Passed], Any]) -> dict[str, Any]:
    """What `keep` makes of each layer. Those in `layers` pass on their own output. Of two runs, the last counts."""
    args, kwargs = as_arguments(x, model)
    origins, numbers, channels = Origins(), count(), None
    kept: dict[str, Any] = {}
    unread: dict[int, Passed] = {}

    def read(value: Any) -> None:
        for tensor in _values(value):
            if sources := [unread.pop(number) for number in sorted(origins.of(tensor) & unread.keys())]:
                # Layers side by side, such as the three projections of attention, count as the last of them.
                *others, last = sources
                note = f"it includes {', '.join(each.layer for each in others)}" if others else ""
                kept[last.layer] = keep(replace(last, values=tensor, note=note))

    def leave(name: str, module: nn.Module, _: Any, output: Any) -> None:
        nonlocal channels
        if _is_layer(module):
            channels = getattr(module, "out_channels", None)
        if not (tensors := _values(output)):
            return
        if layers is None:
            number = next(numbers)
            unread[number] = Passed(name, tensors[0], channels, "nothing reads it, so this is its own output")
            origins.mark(output, {number})
        elif name in layers:
            kept[name] = keep(Passed(name, tensors[0], channels))

    with ExitStack() as stack:
        for name, module in model.named_modules():
            if _is_layer(module) or name in (layers or ()):
                stack.enter_context(module.register_forward_hook(partial(leave, name)))
                stack.enter_context(module.register_forward_pre_hook(lambda _, *given: read(given), with_kwargs=True))
        with origins:
            read(model(*args, **kwargs))
    return kept | {each.layer: keep(each) for each in unread.values() if each.layer not in kept}


def _tensors(value: Any) -> list[Tensor]:
    tensors: list[Tensor] = []
    each_tensor(value, tensors.append)
    return tensors


def _values(value: Any) -> list[Tensor]:
    """Not indices, nor a loss."""
    return [tensor for tensor in _tensors(value) if tensor.is_floating_point() and tensor.ndim]


def _is_layer(module: nn.Module) -> bool:
    """One that only holds others does not count, although it may own a position embedding."""
    inner = [child for name, child in module.named_children() if name != "parametrizations"]
    is_whole = not inner or isinstance(module, nn.MultiheadAttention)
    is_norm = isinstance(module, nn.LayerNorm | nn.RMSNorm | nn.utils.parametrize.ParametrizationList)
    return is_whole and not is_norm and any(weight.ndim > 1 for weight in module.parameters())
