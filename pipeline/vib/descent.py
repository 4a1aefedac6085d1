"""One training step for VIB, the baselines and the β-VAE: each regulariser is a number for each member."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from pipeline.data.dataset import Dataset
from pipeline.data.pixels import flat, flat_rows, floats, is_large
from pipeline.pack.adam import Adam
from pipeline.pack.average import Average
from pipeline.pack.layers import Linear
from pipeline.pack.loop import Loop
from pipeline.pack.modules import Start
from pipeline.pack.random import NORMAL, UNIFORM, Batches, Draws, Seeds, take
from pipeline.vib.bottleneck import Posterior, rate_penalty
from pipeline.vib.misfit import misfit
from pipeline.vib.model import STOCHASTIC, Model, posteriors
from pipeline.vib.settings import Design, Member
from pipeline.vib.steering import Steering

AVERAGE_EVERY = 5  # steps. The average is as good, and a pass over all weights is dear
HELD_EXAMPLES = 1000
STOPPING_SAMPLES = 4


@dataclass(frozen=True)
class HeldOut:
    """Of each member's averaged weights, on some validation examples. In nats, but for the curve's `point`."""

    point: dict[str, Tensor]
    posterior: Posterior
    noise: Tensor
    rate: Tensor
    fit: Tensor
    penalty: Tensor


class Descent:
    """A pack in training. `average` is the network with the running average of the weights of `model`."""

    def __init__(
        self, data: Dataset, design: Design, members: Sequence[Member], loop: Loop, starts: Sequence[Start]
    ) -> None:
        loop.use_precision(design.precision)
        self.design, self.loop = design, loop
        self.seeds = seeds = Seeds([member.seed for member in members], loop.device)

        def strengths(*methods: str) -> Tensor:
            values = [float(member.strength) if member.method in methods else 0.0 for member in members]
            return torch.tensor(values, device=loop.device)

        def if_used(method: str) -> Tensor | None:
            return strengths(method).view(-1, 1, 1) if strengths(method).any() else None

        self.steering = Steering(strengths("vib_rate")) if design.steered else None
        self.beta = self.steering.beta if self.steering else strengths(*STOCHASTIC)  # it may be changed in place
        self.decay, self.dropout = if_used("weight_decay"), if_used("dropout")
        self.smoothing, self.confidence = if_used("label_smoothing"), if_used("confidence_penalty")

        self.model, self.average = model, average = [Model(data, design, members, seeds, starts) for _ in range(2)]
        self.averaging = Average(average.requires_grad_(False).eval(), model)
        self.optimiser = Adam(model.parameters(), betas=(design.momentum, design.second_momentum))
        self.stateful = [model, average, self.optimiser, *filter(None, [self.steering])]
        self.matrices: list[Tensor] = [layer.weight for layer in model.modules() if isinstance(layer, Linear)]
        if model.body is not None:
            self.matrices += [weight for weight in model.body.weights if weight.ndim > 2]

        self.inputs, self.labels = loop.tensor(data.train.x), loop.tensor(data.train.y)
        self.is_scaled = design.task != "reconstruct" and not is_large(data.shape)  # a β-VAE's are its targets too
        if self.is_scaled:
            self.inputs = model.scaled(self.inputs.to(loop.dtype))
        self.held = data.val.head(HELD_EXAMPLES)

        self.batches = Batches(seeds, len(self.inputs), design.batch)
        size, samples = self.batches.size, design.train_samples if model.any_noisy else 0
        self.dropped = {} if self.dropout is None else model.dropped_widths
        self.draws = [Draws(seeds, NORMAL, "z", samples, size, model.size)]
        self.draws += [Draws(seeds, UNIFORM, f"dropout{depth}", size, width) for depth, width in self.dropped.items()]

    def stepper(self) -> Callable[[int, float, range], Tensor]:
        """From a step's number, its learning rate and the steps that the average is of, to each member's loss."""
        captured = self.loop.captured(self._descend, self.model)

        def step(number: int, rate: float, averaged: range) -> Tensor:
            loss = captured(self.batches[number], self.loop.scalar(rate), *(each[number] for each in self.draws))
            if (averaged[-1] - number) % AVERAGE_EVERY == 0:
                # Early on the window is a ninth of the steps so far, so the initial weights are soon forgotten.
                done = number - averaged.start
                self.averaging.update(1 - min(self.design.averaging, done / (done + 9)) ** AVERAGE_EVERY)
            return loss

        return step

    def _descend(self, rows: Tensor, rate: Tensor, noise: Tensor, *chances: Tensor) -> Tensor:
        """`chances` has uniform numbers for each layer that drops units."""
        model, dtype, spread = self.model, self.loop.dtype, self.seeds.spread
        x = take(self.inputs, rows)
        targets = flat(x, 2) if self.design.task == "reconstruct" else take(self.labels, rows)
        drop = (
            None
            if self.dropout is None
            else partial(_drop, self.dropout, dict(zip(self.dropped, map(spread, chances))))
        )
        posterior = model.encode_scaled(x if self.is_scaled else model.scaled(floats(x, dtype)), drop)
        noise = spread(noise) if model.any_noisy else noise
        outputs = model.decode(posterior, noise, dtype)
        fit = misfit(self.design.task, outputs, targets.unsqueeze(1), model.image, self.smoothing, self.confidence)
        loss = fit.mean((1, 2))
        if model.any_noisy:
            paid = model.paid_rate(posterior, noise[:, 0], targets)
            if self.steering:
                self.steering((model.rate(posterior, noise[:, 0]) if model.knows_classes else paid).mean(1))
            loss = loss + self._penalty(paid)

        loss.sum().backward()  # members share no weights, so each gets the gradient of its own loss
        if self.decay is not None:
            _decay(self.matrices, 1 - rate * self.decay)
        self.optimiser.step(rate)
        return loss.detach()

    def _penalty(self, rate: Tensor) -> Tensor:
        return rate_penalty(rate, self.beta, self.design.objective == "squared")

    @torch.no_grad()
    def held_out(self, posterior: Posterior | None = None) -> HeldOut:
        """Its figures are cheaper than the final ones, and so have other names: of a subset, and the mean of z."""
        model, loop, task = self.average, self.loop, self.design.task
        targets = loop.tensor(flat_rows(self.held.x) if task == "reconstruct" else self.held.y)
        posterior = posterior or posteriors(model, loop.tensor(self.held.x), dtype=loop.dtype)
        samples = STOPPING_SAMPLES if self.design.keep == "best" else 1
        noise = self.seeds.normal("stopping", 0, samples, len(targets), model.size)
        outputs, rate = model.decode(posterior, None, loop.dtype)[:, 0], model.rate(posterior, noise[:, 0]).mean(1)
        point = {"val_subset/rate_bits": (rate / math.log(2)).where(model.noisy.flatten() > 0, math.nan)}
        fit = misfit(task, outputs, targets, model.image).mean(1)
        if task == "reconstruct":
            point["val_subset/distortion_mean_z_bits"] = fit / math.log(2)
        elif task == "regress":
            point["val_subset/error_mean_z"] = 2 * fit / targets.var(correction=0)
        else:
            point["val_subset/error_mean_z"] = (outputs.argmax(-1) != targets).float().mean(1)
        if self.design.keep == "best" and model.any_noisy:
            fit = misfit(task, model.decode(posterior, noise, loop.dtype), targets, model.image).mean((1, 2))
        paid = model.paid_rate(posterior, noise[:, 0], targets.expand(len(rate), *targets.shape))
        return HeldOut(point, posterior, noise[:, 0], rate, fit, self._penalty(paid))


def _drop(share: Tensor, chances: Mapping[int, Tensor], hidden: Tensor, depth: int) -> Tensor:
    return hidden * chances[depth].ge_(share).div_(1 - share).to(hidden.dtype)


@torch.no_grad()
def _decay(matrices: Sequence[Tensor], factors: Tensor) -> None:
    """Decoupled, as in AdamW, with a factor for each member."""
    for weight in matrices:
        if weight.grad is not None:
            weight.mul_(factors.view(-1, *[1] * (weight.ndim - 1)))
