"""The running average of a pack's weights, and each member's best state of it."""

import math

import torch
from torch import Tensor, nn


def _state(model: nn.Module) -> list[Tensor]:
    return [*model.parameters(), *model.buffers()]


class Average:
    """Keeps `average`, a second model of the same make, behind `model`. Batch norm's statistics are averaged too."""

    def __init__(self, average: nn.Module, model: nn.Module) -> None:
        self.averaged: list[Tensor] = []
        self.current: list[Tensor] = []
        self.copied = []
        for kept, tensor in zip(_state(average), _state(model), strict=True):
            if (tensor.is_floating_point() or tensor.is_complex()) and tensor.isfinite().all():
                self.averaged.append(kept)
                self.current.append(tensor)
            else:  # a count, or a mask of infinities
                self.copied.append((kept, tensor))

    @torch.no_grad()
    def update(self, share: float) -> None:
        torch._foreach_lerp_(self.averaged, self.current, share)
        for kept, tensor in self.copied:
            kept.copy_(tensor)

    @torch.no_grad()
    def hand_back(self) -> None:
        """Training goes on from the average."""
        torch._foreach_copy_(self.current, self.averaged)


class Best:
    """For each member, the state of `model` at which its loss was lowest."""

    def __init__(self, model: nn.Module, members: int) -> None:
        self.current = _state(model)
        self.kept = [tensor.detach().clone() for tensor in self.current]
        self.losses = torch.full((members,), math.inf, device=self.kept[0].device)
        self.steps = torch.zeros_like(self.losses, dtype=torch.long)

    @torch.no_grad()
    def offer(self, losses: Tensor, step: int) -> None:
        better = losses < self.losses
        self.losses[better], self.steps[better] = losses[better], step
        for kept, tensor in zip(self.kept, self.current):
            kept[better] = tensor[better]

    @torch.no_grad()
    def restore(self) -> None:
        for kept, tensor in zip(self.kept, self.current):
            tensor.copy_(kept)

    def state_dict(self) -> list[Tensor]:
        return [self.losses, self.steps, *self.kept]

    def load_state_dict(self, state: list[Tensor]) -> None:
        for own, saved in zip(self.state_dict(), state, strict=True):
            own.copy_(saved)
