"""Adam as one fused call. For small networks, torch.optim's bookkeeping costs as much as the update."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


def _real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


class Adam:
    def __init__(
        self, weights: Iterable[Tensor], betas: tuple[float, float] = (0.9, 0.999), decay: float = 0.0
    ) -> None:
        """`decay` is decoupled, as in AdamW."""
        self.weights, self.betas, self.decay = list(weights), betas, decay
        self.means = [torch.zeros_like(_real(weight)) for weight in self.weights]
        self.squares = [torch.zeros_like(mean) for mean in self.means]
        self.counts = [mean.new_zeros(()) for mean in self.means]

    @torch.no_grad()
    def step(self, rate: float | Tensor) -> None:
        """Applies the gradients, and clears them. A rate that changes is a tensor, which a graph reads anew."""
        # A user's module may leave some weights out of a step. Each counts its own updates, as in torch.optim.
        used = [number for number, weight in enumerate(self.weights) if weight.grad is not None]
        weights, means, squares, counts = (
            [values[number] for number in used] for values in (self.weights, self.means, self.squares, self.counts)
        )
        gradients = [_real(weight.grad.contiguous()) for weight in weights]  # type: ignore[union-attr]
        weights = list(map(_real, weights))
        torch._foreach_add_(counts, 1)
        options: dict[str, Any] = {
            "lr": rate,
            "beta1": self.betas[0],
            "beta2": self.betas[1],
            "weight_decay": self.decay,
        }
        torch._fused_adamw_(
            weights, gradients, means, squares, [], counts, eps=1e-8, amsgrad=False, maximize=False, **options
        )
        for weight in self.weights:
            weight.grad = None

    def state_dict(self) -> list[Tensor]:
        return [*self.counts, *self.means, *self.squares]

    def load_state_dict(self, state: list[Tensor]) -> None:
        for own, saved in zip(self.state_dict(), state, strict=True):
            own.copy_(saved)
