"""What each layer of any model passes on, for every example."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.ei.recording import as_arguments, each_tensor
from pipeline.errors import UserError

BATCH = 64
POOLED_VALUES, MOST_UNITS = 1024, 4096
POOLS: dict[int, Any] = {
    1: functional.adaptive_avg_pool1d,
    2: functional.adaptive_avg_pool2d,
    3: functional.adaptive_avg_pool3d,
}


class Examples:
    """A model's arguments, with a row for each example: an array, or a tuple or dict of them."""

    def __init__(self, x: Any) -> None:
        if isinstance(x, Mapping):
            self.arguments: Any = {name: _as_tensor(part) for name, part in x.items()}
        else:
            self.arguments = tuple(map(_as_tensor, x if isinstance(x, tuple) else [x]))
        self.tensors: list[Tensor] = []
        each_tensor(self.arguments, self.tensors.append)
        if len({tensor.shape[:1] for tensor in self.tensors}) != 1 or not self.tensors[0].ndim:
            raise UserError("x must be an array or a tensor, or a tuple or dict of them with a row for each example")

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, rows: Any) -> Any:
        return each_tensor(self.arguments, lambda tensor: tensor[rows])

    def numbers(self) -> np.ndarray:
        """The same for equal examples."""
        parts = [
            tensor.detach().cpu().reshape(len(self), -1).contiguous().view(torch.uint8).numpy()
            for tensor in self.tensors
        ]
        return pd.factorize(np.array([hash(b"".join(row)) for row in zip(*parts)]))[0]


def _as_tensor(part: Any) -> Any:
    if isinstance(part, Tensor) or not (isinstance(part, list) or hasattr(part, "__array__")):
        return part
    try:
        return torch.from_numpy(np.array(part))
    except (TypeError, ValueError) as error:
        raise UserError(f"x must hold numbers, in rows of one length: {error}") from None


def representations(
    model: nn.Module, x: Examples, layers: Sequence[str] | None = None
) -> dict[str, tuple[Tensor | None, str]]:
    """By layer: its (examples, values) unless it must be left out, and a note. The model is in eval mode.

    A layer is a module with a weight matrix, and passes on what the next one reads: so activations, norms, pooling
    and residual sums belong to it. Those named in `layers` pass on their own output.
    """
    modules = dict(model.named_modules())
    if unknown := [name for name in layers or () if name not in modules]:
        raise UserError(f"the model has no module {unknown[0]!r}. It has: {', '.join(filter(None, modules))}")
    two, three = (_run(model, x[:count], layers, lambda name, t: t.shape) for count in (2, 3))
    axes = {name: _example_axis(shape, three.get(name)) for name, shape in two.items()}
    notes = {name: "its examples lie along no one axis" for name, axis in axes.items() if axis is None}

    def reduced(name: str, passed: Tensor) -> Tensor | None:
        if (axis := axes.get(name)) is None:
            return None
        values = passed.movedim(axis, 0).float()
        if values.ndim == 3 and not _has_channels(modules[name]):
            values = values.mT
        if values[0].numel() > POOLED_VALUES and values.ndim - 2 in POOLS:
            side = max(1, math.floor((POOLED_VALUES / values.shape[1]) ** (1 / (values.ndim - 2)) + 1e-9))
            values = POOLS[values.ndim - 2](values, [min(side, size) for size in values.shape[2:]])
            notes[name] = f"positions are averaged to {'×'.join(map(str, values.shape[2:]))}"
        if values[0].numel() > MOST_UNITS:
            notes[name] = f"it has more than {MOST_UNITS:,} units"
            return None
        return values.reshape(len(values), -1).clone()  # later layers may work in place

    batches = [_run(model, x[at : at + BATCH], layers, reduced) for at in range(0, len(x), BATCH)]
    found: dict[str, tuple[Tensor | None, str]] = {}
    for name in two:
        parts = [batch.get(name) for batch in batches]
        if all(part is not None for part in parts) and len({part.shape[1] for part in parts}) == 1:  # type: ignore[union-attr]
            found[name] = torch.cat(parts), notes.get(name, "")  # type: ignore[arg-type]
        else:
            found[name] = None, notes.get(name, "it does not give the same units for all examples")
    return found | {name: (None, "it did not run") for name in layers or () if name not in found}


def _example_axis(of_two: torch.Size, of_three: torch.Size | None) -> int | None:
    grown = {axis: sizes for axis, sizes in enumerate(zip(of_two, of_three or ())) if sizes[0] != sizes[1]}
    return next(iter(grown)) if list(grown.values()) == [(2, 3)] else None


def _has_channels(module: nn.Module) -> bool:
    return any(isinstance(part, nn.Conv1d | nn.ConvTranspose1d | nn.BatchNorm1d) for part in module.modules())


def _first_tensor(value: Any) -> Tensor | None:
    tensors: list[Tensor] = []
    each_tensor(value, tensors.append)
    return next((tensor for tensor in tensors if tensor.is_floating_point()), None)


@torch.no_grad()
def _run(model: nn.Module, x: Any, layers: Sequence[str] | None, keep: Callable[[str, Tensor], Any]) -> dict[str, Any]:
    """What `keep` makes of each layer's name and tensor. Of a layer that runs twice, the last run counts."""
    args, kwargs = as_arguments(x, model)
    kept: dict[str, Any] = {}
    ran: list[str] = []
    read: list[Tensor | None] = [_first_tensor((args, kwargs))]

    def passes(name: str, value: Any) -> None:
        if (tensor := _first_tensor(value)) is not None:
            kept[name] = keep(name, tensor)

    def enter(name: str, module: nn.Module, args: tuple, kwargs: dict[str, Any]) -> None:
        tensor = _first_tensor((args, kwargs))
        # Layers side by side, such as the three projections of attention, count as the last of them.
        if ran and not any(tensor is earlier for earlier in read):
            passes(ran[-1], tensor)
        ran.append(name)
        read[:] = [*read[-7:], tensor]

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if layers is None and _is_layer(module):
                hooks.enter_context(module.register_forward_pre_hook(partial(enter, name), with_kwargs=True))
            elif layers is not None and name in layers:
                hooks.enter_context(module.register_forward_hook(lambda _, __, out, name=name: passes(name, out)))
        output = model(*args, **kwargs)
    if ran:
        passes(ran[-1], output)
    return kept


def _is_layer(module: nn.Module) -> bool:
    """One that only holds others does not count, although it may own a position embedding."""
    inner = [child for name, child in module.named_children() if name != "parametrizations"]
    is_whole = not inner or isinstance(module, nn.MultiheadAttention)
    is_norm = isinstance(module, nn.LayerNorm | nn.RMSNorm | nn.utils.parametrize.ParametrizationList)
    return is_whole and not is_norm and any(weight.ndim > 1 for weight in module.parameters())
