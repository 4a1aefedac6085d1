"""A trained `torch.nn` module inside a model file: its weights, and what it takes to build it again."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.deferred import Code
from pipeline.errors import UserError
from pipeline.pack.encoders import CONVOLUTIONAL
from pipeline.pack.modules import Start, set_tensors, tensors_of
from pipeline.pack.start import built, with_head


def module_record(start: Start) -> dict[str, Any]:
    return {"function": start.name, "seed": start.seed, **vars(start.order)}


def module_weights(start: Start, trained: Mapping[str, np.ndarray], old: str, new: str) -> dict[str, np.ndarray]:
    """With the prefix `new`. A run holds what training changed, under the prefix `old`, and its start the rest."""
    frozen = tensors_of(start.module).items()
    return {new + name: trained.get(old + name, tensor.detach().numpy()) for name, tensor in frozen}


def rebuilt(
    record: Mapping[str, Any],
    weights: Mapping[str, Tensor],
    prefix: str,
    function: Callable | None,
    argument: str = "encoder=...",
) -> nn.Module:
    """`argument` is that of `load` by which the user gives the function."""
    if function is None and record["function"] != CONVOLUTIONAL.name:
        raise UserError(
            f"this model has your own {record['function']}, and a model file runs no code. "
            f"Give the function: load(path, {argument})"
        )
    code, example = CONVOLUTIONAL if function is None else Code.parse(function), torch.zeros(2, *record["shape"])
    module = built(code, example, record["seed"], record["purpose"])
    if record["head"]:
        module = with_head(module, example, record["head"], record["seed"])
    saved = {name.removeprefix(prefix): tensor for name, tensor in weights.items() if name.startswith(prefix)}
    sizes = [
        {name: tuple(tensor.shape) or (1,) for name, tensor in side.items()} for side in (saved, tensors_of(module))
    ]
    if differing := sorted(name for name, _ in sizes[0].items() ^ sizes[1].items()):
        raise UserError(f"{code} builds another module than {record['function']} did: they differ in {differing[0]}")
    return set_tensors(module, saved).eval()
