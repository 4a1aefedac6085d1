"""A trained `torch.nn` module inside a model file: its weights, and what it takes to build it again."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.deferred import Code
from pipeline.errors import UserError
from pipeline.pack.encoders import CONVOLUTIONAL
from pipeline.pack.modules import Order, Start, copy_of, set_tensors, tensors_of
from pipeline.pack.start import built, is_alike, response, with_head


def saved_module(
    start: Start, trained: Mapping[str, np.ndarray], old: str, new: str
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Its record, and its weights with the prefix `new`. A run holds what training changed, under the prefix `old`."""
    changed = {name: trained[old + name] for name in tensors_of(start.module) if old + name in trained}
    module = set_tensors(copy_of(start.module), changed)
    record = {
        "function": start.name,
        "seed": start.seed,
        "order": vars(start.order),
        "features": start.profile.features,
    }
    record["response"] = response(module, start.order).tolist()
    return record, {new + name: tensor.detach().numpy() for name, tensor in tensors_of(module).items()}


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
    code, order = CONVOLUTIONAL if function is None else Code.parse(function), Order(**record["order"])
    module = built(code, example := torch.zeros(2, *order.shape), record["seed"], order.purpose)
    if order.head:
        module = with_head(module, example, order.head, record["seed"])
    saved = {name.removeprefix(prefix): tensor for name, tensor in weights.items() if name.startswith(prefix)}
    sizes = [
        {name: tuple(tensor.shape) or (1,) for name, tensor in side.items()} for side in (saved, tensors_of(module))
    ]
    if differing := sorted(name for name, _ in sizes[0].items() ^ sizes[1].items()):
        raise UserError(f"{code} builds another module than {record['function']} did: they differ in {differing[0]}")
    if not is_alike(torch.tensor(record["response"]), response(set_tensors(module, saved), order)):
        raise UserError(
            f"{code} builds another module than {record['function']} did: with the saved weights, it gives other "
            "features. Has its code changed, or a file that it reads?"
        )
    return module.eval()
