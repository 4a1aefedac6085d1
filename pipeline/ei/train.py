"""A pack of the paper's networks: no biases, squared error summed over the batch, plain SGD.

These networks are so small that autograd's bookkeeping would cost three times the arithmetic, so the
backward pass is written out. Examples run along the last axis, where tiny products are fastest.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from pipeline.pack.graph import Step
from pipeline.pack.random import Batches, Seeds, take

aten = torch.ops.aten
# The activation in place, and (gradient of its output, its output) -> gradient of its input.
STEPS: dict[str, tuple[Callable[[Tensor], Tensor], Callable[[Tensor, Tensor], Tensor]]] = {
    "sigmoid": (torch.sigmoid_, aten.sigmoid_backward.default),
    "tanh": (torch.tanh_, aten.tanh_backward.default),
    "relu": (torch.relu_, lambda gradient, output: gradient.mul_(output.sign())),
}


class Networks(nn.Module):
    def __init__(self, seeds: Seeds, sizes: Sequence[int], activation: str, scale: float = 1.0) -> None:
        super().__init__()
        self.activation = activation
        self.weights = nn.ParameterList(
            nn.Parameter(seeds.weights(f"layer{depth}", scale * inputs**-0.5, outputs, inputs), requires_grad=False)
            for depth, (inputs, outputs) in enumerate(pairwise(sizes))
        )

    def forward(self, x: Tensor, weights: Sequence[Tensor] | None = None) -> Tensor:
        """(examples, inputs) -> (members, outputs, examples)."""
        return list(self.layers(x, weights))[-1]

    def layers(self, x: Tensor, weights: Sequence[Tensor] | None = None) -> Iterator[Tensor]:
        x = x.T
        for weight in self.weights if weights is None else weights:
            x = STEPS[self.activation][0](weight @ x)
            yield x

    def wake(self, x: Tensor) -> None:
        """Flips the weights of each ReLU that is mostly off. Without a bias, one that is always off never learns."""
        x = x.T
        for weight in self.weights:
            weight *= torch.where((weight @ x).mean(2, keepdim=True) < 0, -1, 1)
            x = (weight @ x).relu_()

    def stepper(self, rate: float) -> Step:
        """One update, from a batch of (members, inputs, examples) and targets of (members, outputs, examples)."""
        activate, back = STEPS[self.activation]
        weights = [weight.data for weight in self.weights]
        turned = [weight.mT for weight in weights]

        def step(batch: Tensor, target: Tensor) -> None:
            outputs = [batch]
            for weight in weights:
                outputs.append(activate(torch.bmm(weight, outputs[-1])))
            gradient = outputs[-1] - target
            for depth in range(len(weights) - 1, -1, -1):
                inner = back(gradient, outputs[depth + 1])
                if depth:
                    gradient = torch.bmm(turned[depth], inner)
                weights[depth].baddbmm_(inner, outputs[depth].mT, alpha=-2 * rate)

        return step


@torch.inference_mode()
def descend(step: Step, x: Tensor, targets: Tensor, batches: Batches, start: int, stop: int) -> None:
    """Updates from `start` to `stop`, for x of (examples, inputs) and targets of (members, examples, outputs)."""
    offsets = torch.arange(len(targets), device=x.device).view(-1, 1) * len(x)
    while start < stop:
        rows = batches.span(start, stop)
        start += len(rows)
        for batch, target in zip(take(x, rows).mT, take(targets.flatten(0, 1), rows + offsets).mT.contiguous()):
            step(batch, target)
