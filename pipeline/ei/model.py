"""Effective information of every layer of a model."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from pipeline.ei.bins import PAPER_RANGES, Activation, Range, activation_module, activation_name
from pipeline.ei.channel import frozen_copy
from pipeline.ei.layer import COLUMNS, ConstantOnExample, measure
from pipeline.ei.trace import MEASURED, Step, traced_steps
from pipeline.errors import UserError


@torch.no_grad()
def measure_model(
    model: nn.Module,
    example: Tensor | None = None,
    activation: Activation = None,
    in_range: Range | None = None,
    out_range: Range | Mapping[str, Range] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """A row for each linear, convolutional and recurrent layer, with the ranges that it was measured on.

    Args:
        example: A batch of real inputs. Convolutions need it, and it sets the ranges that are unbounded.
        activation: Follows every layer. By default each layer's is read from the model's forward pass.
        in_range: That of the first layer. Without `example`, later layers take the range of the one before.
        out_range: Ranges by layer name, or one range: that of `activation`, or of the layers that have no default.
        options: As for `measure`.
    """
    model = frozen_copy(model)
    layers = {name: m for name, m in model.named_modules() if isinstance(m, (*MEASURED, nn.RNNBase))}
    if not layers:
        raise UserError("the model has no linear, convolutional or recurrent layer")
    if activation is None:
        steps = traced_steps(model)
    else:
        steps = {name: Step(m, activation_module(activation)) for name, m in layers.items() if isinstance(m, MEASURED)}
    seen = {} if example is None else _layer_inputs(model, layers, torch.as_tensor(example))

    rows = []
    for name, step in steps.items():
        x, kind = seen.get(name), type(step.activation)
        if isinstance(out_range, Mapping):
            own_range = out_range.get(name)
        else:
            own_range = None if activation is None and kind in PAPER_RANGES else out_range
        if x is not None and isinstance(step.layer, nn.Linear):
            x = x.reshape(-1, step.layer.in_features)  # the same layer at every position of a sequence
        row: dict[str, Any] = {"layer": name, "activation": activation_name(step.activation), "note": step.note}
        try:
            found = measure(step.layer, step.activation, in_range=in_range, out_range=own_range, example=x, **options)
            row |= found.row() | {"in_range": found.in_range, "out_range": found.out_range}
        except ConstantOnExample as error:
            row["missing"] = str(error)
        except UserError as error:
            raise UserError(f"layer {name!r}: {error}") from None
        rows.append(row)
        in_range = row.get("out_range") if example is None or kind in (nn.Sigmoid, nn.Tanh) else None
    unreached = "not reached by tracing: measure it alone, or its cell if it is recurrent"
    rows += [{"layer": name, "missing": unreached} for name in layers if name not in steps]
    return pd.DataFrame(rows, columns=["layer", "activation", *COLUMNS, "in_range", "out_range", "note"])


def _layer_inputs(model: nn.Module, layers: Mapping[str, nn.Module], example: Tensor) -> dict[str, Tensor]:
    inputs: dict[nn.Module, Tensor] = {}
    hooks = [
        m.register_forward_pre_hook(lambda m, args: inputs.update({m: args[0].data.clone()})) for m in layers.values()
    ]
    with torch.random.fork_rng([example.device] if example.is_cuda else []):
        model(example.to(next(model.parameters()).dtype, copy=True) if example.is_floating_point() else example)
    for hook in hooks:
        hook.remove()
    return {name: inputs[layer] for name, layer in layers.items() if layer in inputs}
