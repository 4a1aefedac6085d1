"""The encoder of the distributed bottleneck (Murphy and Bassett 2024): a small one for each input, side by side."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.pack.random import Seeds

INPUT_HIDDEN, INPUT_SIZE = 32, 4  # units of an input's encoder, and dimensions of its z
# The offsets learn so much faster. Else the weights would lift an idle input's σ to 1, and not on new examples.
OFFSET_PACE = 15.0
WIDTHS = (1, 64)  # up to which inputs share their products, padded to the widest


class Alike(nn.Module):
    """Encoders of several inputs. Examples run along the last axis, where such small products are fastest."""

    def __init__(self, seeds: Seeds, places: Sequence[range], padding: int) -> None:
        super().__init__()
        count, width = len(places), max(map(len, places))
        rows = [[*own, *[padding] * (width - len(own))] for own in places]
        self.rows, name = torch.tensor(rows, device=seeds.device).flatten(), f"inputs of {width}"
        reach = torch.tensor([len(own) ** -0.5 for own in places], device=seeds.device).view(-1, 1, 1)
        self.inner = nn.Parameter(reach * seeds.weights(name, 1.0, count, INPUT_HIDDEN, width))
        self.bias = nn.Parameter(seeds.weights(f"{name} bias", 1.0, count, INPUT_HIDDEN, 1))
        self.outer = nn.Parameter(
            seeds.weights(f"{name} head", INPUT_HIDDEN**-0.5, count, 2 * INPUT_SIZE, INPUT_HIDDEN)
        )
        self.offset = nn.Parameter(self.outer.new_zeros(len(seeds), count, 2 * INPUT_SIZE, 1))

    def forward(self, x: Tensor) -> Tensor:
        """(members, features, batch) -> (members, inputs, 2 · INPUT_SIZE, batch)"""
        inner, bias, outer, offset = (weight.flatten(0, 1).to(x.dtype) for weight in self.parameters())
        x = x.index_select(1, self.rows).view(len(inner), -1, x.shape[2])
        heads = torch.baddbmm(OFFSET_PACE * offset, outer, torch.baddbmm(bias, inner, x).relu_())
        return heads.unflatten(0, self.inner.shape[:2])


class EachInput(nn.Module):
    """(members, batch, features) -> the head of a posterior with INPUT_SIZE dimensions for each input in turn."""

    def __init__(self, seeds: Seeds, places: Sequence[range]) -> None:
        super().__init__()
        kinds, padding = np.searchsorted(WIDTHS, [len(own) for own in places]), max(own.stop for own in places)
        self.groups = nn.ModuleList(
            Alike(seeds, [own for own, its in zip(places, kinds) if its == kind], padding) for kind in np.unique(kinds)
        )
        self.order = torch.tensor(kinds.argsort(kind="stable").argsort(), device=seeds.device)

    def forward(self, x: Tensor, dropout: Any = None) -> Tensor:
        x = functional.pad(x.mT, (0, 0, 0, 1)).contiguous()
        heads = torch.cat([group(x) for group in self.groups], 1).index_select(1, self.order)
        return heads.unflatten(2, (2, INPUT_SIZE)).transpose(1, 2).flatten(1, 3).mT.contiguous().float()
