"""Accuracy under white-box attacks: FGSM, and projected gradient descent in the L∞ and L2 norms."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from pipeline.data.pixels import floats
from pipeline.pack.random import Seeds
from pipeline.run import Row
from pipeline.vib.evaluate import SAMPLES
from pipeline.vib.misfit import label_values, log_softmax
from pipeline.vib.model import Model
from pipeline.vib.settings import ATTACKS

GRADIENT_SAMPLES = 4  # fresh at every step of PGD; FGSM has one step, and takes SAMPLES
REACH = 2.5  # radii that all of PGD's steps add up to, so that it can cross the ball
STANDARDISED_RANGE = 4.0  # standard deviations that count as the range of an input that is no pixel


def robustness(
    model: Model, x: Tensor, y: Tensor, seeds: Seeds, epsilons: Sequence[float], steps: int, dtype: torch.dtype
) -> Iterator[tuple[Row, Tensor]]:
    """Each attack at each ε, a share of an input's range, with the (members, examples) that are still right."""
    # A module's gradients are taken for no more examples at once than it trained on.
    chunk = len(x) if model.body is None else model.body.batch
    for attack in ATTACKS:
        for epsilon in (0.0, *epsilons):
            radius = epsilon * (1.0 if model.image else STANDARDISED_RANGE)
            radius *= math.sqrt(x[0].numel()) / 2 if attack == "l2" else 1.0
            right = []
            for part, labels in zip(x.split(chunk), y.split(chunk)):
                part = floats(part).flatten(1).expand(len(seeds), -1, -1)
                attacked = perturb(model, part, labels, seeds, attack, radius, steps, dtype) if radius else part
                with torch.no_grad():
                    right.append(
                        _log_probabilities(model, attacked, seeds, "attacked", 0, SAMPLES).argmax(-1) == labels
                    )
            yield {"attack": attack, "epsilon": epsilon, "radius": radius}, torch.cat(right, 1)


def perturb(
    model: Model, x: Tensor, y: Tensor, seeds: Seeds, attack: str, radius: float, steps: int, dtype: torch.dtype
) -> Tensor:
    """x moved by at most `radius`. Gradients are averaged over the noise in z, which would otherwise mask them."""
    stride, samples = REACH * radius / steps, GRADIENT_SAMPLES
    if attack == "fgsm":
        steps, stride, samples = 1, radius, SAMPLES
    low, high = x - radius, x + radius
    if model.image:
        low, high = low.clamp_(min=0), high.clamp_(max=1)
    attacked = x.clone()
    for step in range(steps):
        with torch.enable_grad():
            point = attacked.to(dtype).detach().requires_grad_()
            log_q = _log_probabilities(model, point, seeds, "attack", step, samples)
            # The log odds against the label rise with the cross-entropy, but their gradient never underflows.
            rivals = log_q.scatter(-1, y.expand(len(x), -1).unsqueeze(-1), -1e30).logsumexp(-1)
            (gradient,) = torch.autograd.grad((rivals - label_values(log_q, y)).sum(), point)
        if attack == "l2":
            gradient = gradient.float()
            if model.image:  # spend none of the stride on pixels that cannot move
                room = torch.where(gradient > 0, 1 - attacked, attacked)
                gradient.masked_fill_(room <= 0, 0)
            change = attacked.addcdiv_(gradient, _norm(gradient), value=stride).sub_(x)
            attacked = change.mul_((radius / _norm(change)).clamp_(max=1)).add_(x)
        else:
            attacked.add_(gradient.sign_().float(), alpha=stride)
        attacked.clamp_(low, high)
    return attacked


def _norm(values: Tensor) -> Tensor:
    return values.norm(dim=-1, keepdim=True).clamp_min_(1e-30)


def _log_probabilities(model: Model, x: Tensor, seeds: Seeds, purpose: str, step: int, samples: int) -> Tensor:
    noise = seeds.normal(purpose, step, samples, x.shape[1], model.size) if model.any_noisy else None
    return log_softmax(model.decode(model.encode(x.unflatten(2, model.shape)), noise, x.dtype)).logsumexp(1)
