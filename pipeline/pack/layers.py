"""Layers with a leading member axis. Weights stay fp32; products run in the dtype of the input."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from pipeline.pack.random import Seeds


class Linear(nn.Module):
    """(members, batch, inputs) -> (members, batch, outputs), with Xavier weights and zero biases."""

    def __init__(self, seeds: Seeds, name: str, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(seeds.weights(name, (6 / (inputs + outputs)) ** 0.5, inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(len(seeds), 1, outputs, device=seeds.device))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias.to(x.dtype), x, self.weight.to(x.dtype))


class MLP(nn.Module):
    """Linear layers with ReLU between them. Gives fp32 whatever the input."""

    def __init__(self, seeds: Seeds, name: str, sizes: Sequence[int]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            Linear(seeds, f"{name}{depth}", *pair) for depth, pair in enumerate(pairwise(sizes))
        )

    def forward(self, x: Tensor, dropout: Callable[[Tensor, int], Tensor] | None = None) -> Tensor:
        return self.in_same_dtype(x, dropout).float()

    def in_same_dtype(self, x: Tensor, dropout: Callable[[Tensor, int], Tensor] | None = None) -> Tensor:
        x = x.flatten(2)
        for depth, layer in enumerate(self.layers):
            if depth:
                x = x.relu_() if dropout is None else dropout(x.relu_(), depth)
            x = layer(x)
        return x


def finite_members(*tensors: Tensor) -> list[bool]:
    """Which members hold no NaN or infinity in any of the tensors."""
    return torch.stack([t.isfinite().reshape(len(t), -1).all(1) for t in tensors]).all(0).tolist()
