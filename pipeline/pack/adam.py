"""Adam as one fused call. For small networks, torch.optim's bookkeeping costs as much as the update."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


class Adam:
    def __init__(
        self, weights: Iterable[Tensor], betas: tuple[float, float] = (0.9, 0.999), decay: float = 0.0
    ) -> None:
        """`decay` is decoupled, as in AdamW."""
        self.weights, self.betas, self.decay = list(weights), betas, decay
        self.means = [torch.zeros_like(weight) for weight in self.weights]
        self.squares = [torch.zeros_like(weight) for weight in self.weights]
        self.count = torch.zeros((), device=self.weights[0].device)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Applies the gradients, and clears them."""
        gradients = [weight.grad.contiguous() for weight in self.weights]  # type: ignore[union-attr]
        counts = [self.count.add_(1)] * len(gradients)
        options: dict[str, Any] = {
            "lr": rate,
            "beta1": self.betas[0],
            "beta2": self.betas[1],
            "weight_decay": self.decay,
        }
        torch._fused_adamw_(
            self.weights,
            gradients,
            self.means,
            self.squares,
            [],
            counts,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
            **options,
        )
        for weight in self.weights:
            weight.grad = None

    def state_dict(self) -> list[Tensor]:
        return [self.count, *self.means, *self.squares]

    def load_state_dict(self, state: list[Tensor]) -> None:
        for own, saved in zip(self.state_dict(), state, strict=True):
            own.copy_(saved)
