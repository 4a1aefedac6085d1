"""Weights as linear layers: a matrix, a convolution's kernel, and either with its entries shuffled."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.ei.channel import CONVOLUTIONS, frozen_copy


def linear(weight: Tensor, bias: Tensor | None = None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    layer.weight = nn.Parameter(weight)
    if bias is not None:
        layer.bias = nn.Parameter(bias)
    return layer


def plain(layer: Any) -> Any:
    """A subclass that computes what its base does, as one with a normed weight does, becomes that base."""
    kinds: tuple[Any, ...] = (nn.Linear, *CONVOLUTIONS)
    for kind in kinds:
        if isinstance(layer, kind) and type(layer) is not kind and type(layer).forward is kind.forward:
            layer = frozen_copy(layer)
            weights = linear(layer.weight.flatten(1), layer.bias)
            if kind is nn.Linear:
                return weights
            options = {
                name: getattr(layer, name) for name in ("stride", "padding", "dilation", "groups", "padding_mode")
            }
            twin = kind(layer.in_channels, layer.out_channels, layer.kernel_size, **options, device="meta")
            twin.weight, twin.bias = nn.Parameter(layer.weight), weights.bias
            return twin
    return layer


def kernel_of(convolution: Any) -> nn.Linear:
    """From one receptive field to the channels at one position."""
    return linear(_as_matrix(convolution.weight, convolution.groups), convolution.bias)


def as_weight(matrix: Tensor, convolution: Any) -> Tensor:
    """From the shape of the kernel's matrix to that of the convolution's weight."""
    groups = convolution.groups
    blocks = matrix.view(groups, len(matrix) // groups, groups, -1).diagonal(dim1=0, dim2=2)
    return blocks.permute(2, 0, 1).reshape(convolution.weight.shape)


def with_shuffled_weights(layer: nn.Linear, groups: int, seed: int) -> nn.Linear:
    """Among the places that can hold one: not a dead unit's or input's, and not those between groups."""
    weight = layer.weight.to(torch.float32, copy=True)
    places = weight.any(1, keepdim=True) & weight.any(0)
    places &= _as_matrix(places.new_ones(len(weight), weight.shape[1] // groups), groups)
    values = weight[places].cpu().numpy()
    np.random.default_rng(seed).shuffle(values)
    return linear(weight.masked_scatter_(places, torch.from_numpy(values).to(weight)), layer.bias)


def _as_matrix(weight: Tensor, groups: int) -> Tensor:
    return torch.block_diag(*weight.flatten(1).chunk(groups))
