"""What each layer of any model passes on, for every example."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.errors import UserError
from pipeline.mi.examples import Examples
from pipeline.mi.passing import Passed, passed_on

BATCH = 64
POOLED_VALUES, MOST_UNITS = 1024, 4096
POOLS: dict[int, Any] = {
    1: functional.adaptive_avg_pool1d,
    2: functional.adaptive_avg_pool2d,
    3: functional.adaptive_avg_pool3d,
}


def representations(
    model: nn.Module, x: Examples, layers: Sequence[str] | None = None
) -> dict[str, tuple[Tensor | None, str]]:
    """By layer: its (examples, values) unless it must be left out, and a note. The model is in eval mode."""
    modules = dict(model.named_modules())
    if unknown := [name for name in layers or () if name not in modules]:
        raise UserError(f"the model has no module {unknown[0]!r}. It has: {', '.join(filter(None, modules))}")
    two, three = (passed_on(model, x[:count], layers, lambda passed: passed.values.shape) for count in (2, 3))
    axes = {name: _example_axis(shape, three.get(name)) for name, shape in two.items()}
    notes = {name: "its examples lie along no one axis" for name, axis in axes.items() if axis is None}

    def reduced(passed: Passed) -> Tensor | None:
        if (axis := axes.get(passed.layer)) is None:
            return None
        values, note = _pooled(passed.values.movedim(axis, 0).float(), passed.channels)
        if values[0].numel() > MOST_UNITS:
            notes[passed.layer] = f"it has more than {MOST_UNITS:,} units"
            return None
        notes[passed.layer] = "; ".join(filter(None, [passed.note, note]))
        return values.reshape(len(values), -1).clone()  # later layers may work in place

    # Of about one size, as some models fail on a batch of one.
    blocks = np.array_split(np.arange(len(x)), math.ceil(len(x) / BATCH))
    batches = [passed_on(model, x[rows[0] : rows[-1] + 1], layers, reduced) for rows in blocks]
    found: dict[str, tuple[Tensor | None, str]] = {}
    for name in two:
        parts = [part for batch in batches if (part := batch.get(name)) is not None]
        if len(parts) == len(batches) and len({part.shape[1] for part in parts}) == 1:
            found[name] = torch.cat(parts), notes[name]
        else:
            found[name] = None, "it does not give the same units for all examples" if parts else notes.get(name, "")
    return found | {name: (None, "it did not run") for name in layers or () if name not in found}


def _example_axis(of_two: torch.Size, of_three: torch.Size | None) -> int | None:
    grown = {axis: sizes for axis, sizes in enumerate(zip(of_two, of_three or ())) if sizes[0] != sizes[1]}
    return next(iter(grown)) if list(grown.values()) == [(2, 3)] else None


def _pooled(values: Tensor, channels: int | None) -> tuple[Tensor, str]:
    """As (examples, channels, positions...), averaged over positions if there are too many values."""
    if values.ndim == 3 and values.shape[1] != channels and channels in (None, values.shape[2]):
        values = values.mT
    elif values.ndim == 2 and channels and values.shape[1] % channels == 0:  # a convolution's, flattened
        values = values.unflatten(1, (channels, -1))
    if values[0].numel() <= POOLED_VALUES or values.ndim - 2 not in POOLS:
        return values, ""
    side = max(1, math.floor((POOLED_VALUES / values.shape[1]) ** (1 / (values.ndim - 2)) + 1e-9))
    values = POOLS[values.ndim - 2](values, [min(side, size) for size in values.shape[2:]])
    return values, f"positions are averaged to {'×'.join(map(str, values.shape[2:]))}"
