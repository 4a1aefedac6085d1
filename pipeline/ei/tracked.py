"""Measures the layers of a network in training, each unit over the range that it takes on real examples.

One range for a whole layer would measure the range: nearly all outputs would land in one bin. Here each input is
uniform with its own mean and variance, and each unbounded output is binned over its own mean ± 2.5 standard
deviations. That is an affine change of the weights, so the exact measures stay exact.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.ei.bins import activation_name
from pipeline.ei.channel import CELLS
from pipeline.ei.layer import COLUMNS, measure
from pipeline.ei.running import steps_on
from pipeline.ei.trace import Step
from pipeline.errors import UserError
from pipeline.run import Row

REACH = 2.5  # standard deviations on either side of a unit's mean
BOUNDED = (nn.Sigmoid, nn.Tanh)
RECTIFIERS = (nn.ReLU, nn.LeakyReLU, nn.GELU, nn.SiLU)  # binned from 0 upward, all as a ReLU


@torch.no_grad()
def layers_of(network: nn.Module, example: Tensor) -> list[Row]:
    """Each layer's name, what follows it, and its sizes."""
    rows = []
    for name, step in steps_on(network, example.clone()).items():
        layer: Any = step.layer
        if isinstance(layer, CELLS):
            follows, inputs, outputs = "gates", layer.input_size + layer.hidden_size, layer.hidden_size
        else:
            follows = activation_name(step.activation)
            inputs, outputs = layer.weight[0].numel() * getattr(layer, "groups", 1), len(layer.weight)
        rows.append({"name": name, "follows": follows, "inputs": inputs, "outputs": outputs})
    return rows


@torch.no_grad()
def measure_layers(network: nn.Module, example: Tensor, **options: Any) -> list[Row]:
    """In the order of `layers_of`. `options` are as for `measure`."""
    rows: list[Row] = []
    for step in steps_on(network, example.clone()).values():
        is_cell = isinstance(step.layer, CELLS)
        layer, activation, ranges = (step.layer, None, _cell_ranges(step)) if is_cell else _in_own_ranges(step)
        try:
            rows.append(measure(layer, activation, **ranges, **options).row())
        except UserError as error:  # such as a cell with too many edges to count
            rows.append(dict.fromkeys(COLUMNS, float("nan")) | {"missing": str(error)})
    return rows


def _cell_ranges(step: Step) -> dict[str, Any]:
    if step.inputs is None or not step.inputs.std() > 0:
        return {"in_range": (-1.0, 1.0)}
    mean, reach = float(step.inputs.mean()), 3**0.5 * float(step.inputs.std())
    return {"in_range": (mean - reach, mean + reach)}


def _in_own_ranges(step: Step) -> tuple[nn.Linear, nn.Module, dict[str, Any]]:
    """A linear layer on inputs from -1 to 1. A convolution is its kernel, from one patch to the channels there."""
    weight, mean, spread, outputs = _as_matrix(step.layer, step.inputs)
    bias = step.layer.get_parameter("bias") + weight @ mean
    weight = weight * (3**0.5 * spread)
    centre, reach = outputs.mean(0), REACH * outputs.std(0)
    activation, ranges = step.activation, {"in_range": (-1.0, 1.0)}
    if isinstance(activation, BOUNDED):
        scale = torch.ones_like(reach)
    elif isinstance(activation, RECTIFIERS):
        activation, scale = nn.ReLU(), centre + reach
    else:
        activation, scale, bias = nn.Identity(), reach, bias - centre
        ranges["out_range"] = (-1.0, 1.0)
    scale = scale.where(scale > 0, torch.inf)  # a unit that is constant or off on the examples carries nothing
    layer = nn.Linear(weight.shape[1], len(weight), device="meta")
    layer.weight, layer.bias = nn.Parameter(weight / scale[:, None]), nn.Parameter(bias / scale)
    return layer, activation, ranges


def _as_matrix(layer: Any, x: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Its (outputs, inputs) weights, each input's mean and spread, and its outputs as (examples, outputs)."""
    if isinstance(layer, nn.Linear):
        x = x.reshape(-1, layer.in_features)
        return layer.weight, x.mean(0), x.std(0), functional.linear(x, layer.weight, layer.bias)
    weight = torch.block_diag(*layer.weight.flatten(1).chunk(layer.groups))
    channels, taps = x.transpose(0, 1).flatten(1), layer.weight[0, 0].numel()
    mean, spread = (figure.repeat_interleave(taps) for figure in (channels.mean(1), channels.std(1)))
    return weight, mean, spread, layer(x).movedim(1, -1).flatten(0, -2)
