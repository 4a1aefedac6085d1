"""One training loop for VIB, the baselines and the β-VAE: each regulariser is a number for each member."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pipeline.data.dataset import Dataset
from pipeline.data.pixels import flat, flat_rows, floats, in_batches, is_large
from pipeline.pack.adam import Adam
from pipeline.pack.average import Average, Best
from pipeline.pack.layers import Linear
from pipeline.pack.loop import Loop, member_rows
from pipeline.pack.modules import Start
from pipeline.pack.precision import fast_fp32
from pipeline.pack.random import NORMAL, UNIFORM, Batches, Draws, Seeds, take
from pipeline.vib.bottleneck import Posterior, rate_penalty
from pipeline.vib.model import STOCHASTIC, Model
from pipeline.vib.settings import Design, Member

AVERAGE_EVERY = 5  # steps. The average is as good, and a pass over all weights is dear
CURVE_POINTS = 10
CURVE_EXAMPLES = 1000
EARLY_POINTS = 8  # before the first of those, at which a network that overfits at once may be at its best
STOPPING_SAMPLES = 4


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


def posteriors(model: Model, x: Tensor, batch: int = 1000, dtype: torch.dtype = torch.float32) -> Posterior:
    """Of the same examples for every member."""
    parts = [model.encode(floats(part, dtype).expand(len(model.noisy), *part.shape)) for part in in_batches(x, batch)]
    fields = zip(*((part.mean, part.scale, part.shear) for part in parts))
    return Posterior(*(None if field[0] is None else torch.cat(field, 1) for field in fields))  # type: ignore[arg-type]


def misfit(
    task: str,
    outputs: Tensor,
    targets: Tensor,
    image: bool,
    smoothing: Tensor | None = None,
    confidence: Tensor | None = None,
) -> Tensor:
    """-log q(target|z) in nats. Numbers have a normal of unit variance, without its constant.

    Classes may get each member's label smoothing and confidence penalty.
    """
    if task == "reconstruct":
        return distortion(outputs, targets, image)
    if task == "regress":
        return 0.5 * (outputs.squeeze(-1) - targets).square()
    log_q = log_softmax(outputs)
    fit = -label_values(log_q, targets)
    if smoothing is not None:
        fit = (1 - smoothing) * fit - smoothing * log_q.mean(-1)
    if confidence is not None:
        fit = fit + confidence * (log_q.exp() * log_q).sum(-1)
    return fit


@fast_fp32()
def train(data: Dataset, design: Design, members: Sequence[Member], loop: Loop, starts: Sequence[Start] = ()) -> Model:
    """Returns the networks with averaged weights: the last, or those at which the validation loss was lowest."""
    loop.use_precision(design.precision)
    seeds = Seeds([member.seed for member in members], loop.device)

    def strengths(*methods: str) -> Tensor | None:
        values = [member.strength if member.method in methods else 0.0 for member in members]
        return torch.tensor(values, device=loop.device).view(-1, 1, 1) if any(values) else None

    beta, decay, dropout = strengths(*STOCHASTIC), strengths("weight_decay"), strengths("dropout")
    smoothing, confidence = strengths("label_smoothing"), strengths("confidence_penalty")

    model, average = (Model(data, design, members, seeds, starts) for _ in range(2))
    averaging = Average(average.requires_grad_(False).eval(), model)
    best = [Best(average, len(members))] if design.keep == "best" else []
    matrices: list[Tensor] = [layer.weight for layer in model.modules() if isinstance(layer, Linear)]
    if model.body is not None:
        matrices += [weight for weight in model.body.weights if weight.ndim > 2]
    optimiser = Adam(model.parameters(), betas=(design.momentum, design.second_momentum))
    inputs, labels = loop.tensor(data.train.x), loop.tensor(data.train.y)
    is_scaled = design.task != "reconstruct" and not is_large(data.shape)  # a β-VAE's are its targets too
    if is_scaled:
        inputs = model.scaled(inputs.to(loop.dtype))
    batches, recorded = Batches(seeds, len(inputs), design.batch), _recorded_steps(design)
    samples = design.train_samples if model.any_noisy else 0
    draws = [Draws(seeds, NORMAL, "z", samples, batches.size, model.size)]
    dropped = {} if dropout is None else model.dropped_widths
    draws += [Draws(seeds, UNIFORM, f"dropout{depth}", batches.size, width) for depth, width in dropped.items()]

    def penalty(posterior: Posterior) -> Tensor | float:
        return 0.0 if beta is None else rate_penalty(posterior.rate(), beta.flatten(), design.objective == "squared")

    def descend(rows: Tensor, rate: Tensor, noise: Tensor, *chances: Tensor) -> Tensor:
        """Returns each member's loss. `chances` has uniform numbers for each layer that drops units."""
        x = take(inputs, rows)
        drop = None if dropout is None else partial(_drop, dropout, dict(zip(dropped, map(seeds.spread, chances))))
        posterior = model.encode_scaled(x if is_scaled else model.scaled(floats(x, loop.dtype)), drop)
        outputs = model.decode(posterior, seeds.spread(noise) if model.any_noisy else None, loop.dtype)

        targets = flat(x, 2) if design.task == "reconstruct" else take(labels, rows)
        fit = misfit(design.task, outputs, targets.unsqueeze(1), model.image, smoothing, confidence)
        loss = fit.mean((1, 2)) + penalty(posterior)

        loss.sum().backward()  # members share no weights, so each gets the gradient of its own loss
        if decay is not None:
            _decay(matrices, 1 - rate * decay)
        optimiser.step(rate)
        return loss.detach()

    captured = loop.captured(descend, model)
    for step in loop.steps("train", design.steps, model, average, optimiser, *best):
        rate = design.learning_rate * design.final_rate_share ** (step / design.steps)
        loss = captured(batches[step], loop.scalar(rate), *(each[step] for each in draws))
        if (design.steps - 1 - step) % AVERAGE_EVERY == 0:
            # Early on the window is a ninth of the steps so far, so the initial weights are soon forgotten.
            averaging.update(1 - min(design.averaging, step / (step + 9)) ** AVERAGE_EVERY)

        if step + 1 in recorded:
            point, held_posterior, held_fit = _validation_point(average, data, design, seeds, loop)
            loop.record(step + 1, member_rows({"train/loss": loss, **point}))
            for record in best:
                record.offer(held_fit + penalty(held_posterior), step + 1)
    for record in best:
        record.restore()
        average.kept_steps = record.steps.tolist()
    return average


def _recorded_steps(design: Design) -> set[int]:
    every = math.ceil(design.steps / CURVE_POINTS)
    steps = {*range(every, design.steps, every), design.steps}
    if design.keep == "best":
        steps |= set(np.geomspace(min(2 * AVERAGE_EVERY, every), 1.5 * every, EARLY_POINTS).astype(int).tolist())
    return steps


def _drop(share: Tensor, chances: Mapping[int, Tensor], hidden: Tensor, depth: int) -> Tensor:
    return hidden * chances[depth].ge_(share).div_(1 - share).to(hidden.dtype)


@torch.no_grad()
def _decay(matrices: Sequence[Tensor], factors: Tensor) -> None:
    """Decoupled, as in AdamW, with a factor for each member."""
    for weight in matrices:
        if weight.grad is not None:
            weight.mul_(factors.view(-1, *[1] * (weight.ndim - 1)))


@torch.no_grad()
def _validation_point(
    model: Model, data: Dataset, design: Design, seeds: Seeds, loop: Loop
) -> tuple[dict[str, Tensor], Posterior, Tensor]:
    """The curve's point, with the posterior and each member's mean misfit.

    Its figures are cheaper than the final ones, and so have other names: of a part of the split, and the mean of z.
    """
    split = data.val.head(CURVE_EXAMPLES)
    x = loop.tensor(split.x)
    targets = loop.tensor(flat_rows(split.x) if design.task == "reconstruct" else split.y)
    posterior = posteriors(model, x, dtype=loop.dtype)
    outputs = model.decode(posterior, None, loop.dtype)[:, 0]
    point = {
        "val_subset/rate_bits": (posterior.rate().mean(1) / math.log(2)).where(model.noisy.flatten() > 0, math.nan)
    }
    fit = misfit(design.task, outputs, targets, model.image).mean(1)
    if design.task == "reconstruct":
        point["val_subset/distortion_mean_z_bits"] = fit / math.log(2)
    elif design.task == "regress":
        point["val_subset/error_mean_z"] = 2 * fit / targets.var(correction=0)
    else:
        point["val_subset/error_mean_z"] = (outputs.argmax(-1) != targets).float().mean(1)
    if design.keep == "best" and model.any_noisy:
        outputs = model.decode(posterior, seeds.normal("stopping", 0, STOPPING_SAMPLES, len(x), model.size), loop.dtype)
        fit = misfit(design.task, outputs, targets, model.image).mean((1, 2))
    return point, posterior, fit
