"""One training loop for VIB, the baselines and the β-VAE: each regulariser is a number for each member."""

import copy
import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from pipeline.data.dataset import Dataset
from pipeline.pack.adam import Adam
from pipeline.pack.layers import Linear
from pipeline.pack.loop import Loop, member_rows
from pipeline.pack.random import Batches, Seeds, take
from pipeline.vib.bottleneck import rate_penalty
from pipeline.vib.model import STOCHASTIC, Model
from pipeline.vib.settings import Design, Member

AVERAGE_EVERY = 5  # steps. The average is as good, and a pass over all weights is dear
CURVE_POINTS = 10
CURVE_EXAMPLES = 1000


def distortion(outputs: Tensor, x: Tensor, image: bool) -> Tensor:
    """-log q(x|z) in nats: Bernoulli for pixels, else a unit normal without its constant."""
    if image:
        return functional.binary_cross_entropy_with_logits(outputs, x.expand_as(outputs), reduction="none").sum(-1)
    return 0.5 * (outputs - x).square().sum(-1)


def log_softmax(logits: Tensor) -> Tensor:
    """Over the last axis. A CPU is several times faster at it when the few classes do not come last in memory."""
    return logits.mT.log_softmax(-2).mT


def label_values(values: Tensor, y: Tensor) -> Tensor:
    """values[..., y], for labels that broadcast over the leading axes."""
    return values.gather(-1, y.expand(values.shape[:-1]).unsqueeze(-1)).squeeze(-1)


def train(data: Dataset, design: Design, members: Sequence[Member], loop: Loop) -> Model:
    """Returns the networks with averaged weights."""
    loop.use_precision(design.precision)
    seeds = Seeds([member.seed for member in members], loop.device)

    def strengths(*methods: str) -> Tensor | None:
        values = [member.strength if member.method in methods else 0.0 for member in members]
        return torch.tensor(values, device=loop.device).view(-1, 1, 1) if any(values) else None

    beta, decay, dropout = strengths(*STOCHASTIC), strengths("weight_decay"), strengths("dropout")
    smoothing, confidence = strengths("label_smoothing"), strengths("confidence_penalty")

    model = Model(data, design, members, seeds)
    average = copy.deepcopy(model).requires_grad_(False)
    weights: list[Tensor] = list(model.parameters())
    matrices = [layer.weight for layer in model.modules() if isinstance(layer, Linear)]
    averaged: list[Tensor] = list(average.parameters())
    optimiser = Adam(weights, betas=(design.momentum, design.second_momentum))
    inputs, labels = loop.tensor(data.train.x).flatten(1), loop.tensor(data.train.y)
    if design.task != "reconstruct":  # there they are the targets too
        inputs = inputs.to(loop.dtype)
    batches = Batches(seeds, len(inputs), design.batch)

    for step in loop.steps("train", design.steps, model, average, optimiser):
        rows = batches[step]
        x = take(inputs, rows)
        posterior = model.encode(x.to(loop.dtype), None if dropout is None else partial(_drop, dropout, seeds, step))
        shape = (design.train_samples, batches.size, model.size)
        outputs = model.decode(posterior, seeds.normal("z", step, *shape) if model.any_noisy else None, loop.dtype)

        if design.task == "reconstruct":
            fit = distortion(outputs, x.unsqueeze(1), model.image)
        else:
            log_q = log_softmax(outputs)
            fit = -label_values(log_q, take(labels, rows).unsqueeze(1))
            if smoothing is not None:
                fit = (1 - smoothing) * fit - smoothing * log_q.mean(-1)
            if confidence is not None:
                fit = fit + confidence * (log_q.exp() * log_q).sum(-1)
        loss = fit.mean((1, 2))
        if beta is not None:
            loss = loss + rate_penalty(posterior.rate(), beta.flatten(), design.objective == "squared")

        rate = design.learning_rate * design.final_rate_share ** (step / design.steps)
        loss.sum().backward()  # members share no weights, so each gets the gradient of its own loss
        with torch.no_grad():
            if decay is not None:
                for weight in matrices:  # decoupled, as in AdamW; biases are spared
                    weight.mul_(1 - rate * decay)
            optimiser.step(rate)
            if (design.steps - 1 - step) % AVERAGE_EVERY == 0:
                # Early on the window is a ninth of the steps so far, so the initial weights are soon forgotten.
                kept = min(design.averaging, step / (step + 9)) ** AVERAGE_EVERY
                torch._foreach_lerp_(averaged, weights, 1 - kept)

        if (step + 1) % math.ceil(design.steps / CURVE_POINTS) == 0 or step + 1 == design.steps:
            point = {"train/loss": loss.detach(), **_validation_point(average, data, design, loop)}
            loop.record(step + 1, member_rows(point))
    return average


def _drop(share: Tensor, seeds: Seeds, step: int, hidden: Tensor, depth: int) -> Tensor:
    kept = seeds.uniform(f"dropout{depth}", step, *hidden.shape[1:]).ge_(share)
    return hidden * kept.div_(1 - share).to(hidden.dtype)


@torch.no_grad()
def _validation_point(model: Model, data: Dataset, design: Design, loop: Loop) -> dict[str, Tensor]:
    """Cheaper than the final figures, and so under other names: from a part of the split, and the mean of z."""
    split = data.val.head(CURVE_EXAMPLES)
    x = loop.tensor(split.x).flatten(1)
    posterior = model.encode(x.to(loop.dtype).expand(len(model.noisy), -1, -1).contiguous())
    outputs = model.decode(posterior, None, loop.dtype)[:, 0]
    rate = (posterior.rate().mean(1) / math.log(2)).where(model.noisy.flatten() > 0, math.nan)
    if design.task == "reconstruct":
        fit = {"val_subset/distortion_mean_z_bits": distortion(outputs, x, model.image).mean(1) / math.log(2)}
    else:
        fit = {"val_subset/error_mean_z": (outputs.argmax(-1) != loop.tensor(split.y)).float().mean(1)}
    return {"val_subset/rate_bits": rate, **fit}
