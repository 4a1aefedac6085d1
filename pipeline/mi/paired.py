"""Mutual information of any paired arrays, by a trained critic."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.errors import UserError
from pipeline.mi.columns import ColumnCritic
from pipeline.mi.gaussian import canonical_fit
from pipeline.mi.infonce import held_out_bits, infonce, is_saturated
from pipeline.pack.adam import Adam
from pipeline.pack.layers import MLP
from pipeline.pack.loop import Loop
from pipeline.pack.random import Batches, Seeds, generator

FOLDS = 5
MIN_PAIRS = 100
MAX_DIMENSIONS = 4096
TEST_PAIRS = 2000  # K: the estimate cannot pass log2 of this
HELD_OUT = 20_000  # pairs a fold, at most
VALIDATION_PAIRS = 1000
FITTED_ROWS = 50_000
CHECK_EVERY = 40
PATIENCE = 5


@dataclass(frozen=True)
class Estimate:
    """`bits` is a lower bound up to its noise. If `saturated`, the truth may be far higher."""

    bits: float
    stderr: float
    saturated: bool
    cap_bits: float


class Critic(nn.Module):
    """Scores pairs by a dot product: the best critic for jointly Gaussian data, plus a learned correction."""

    def __init__(self, seeds: Seeds, x: Tensor, y: Tensor, train: Tensor, val: Tensor, hidden: int) -> None:
        super().__init__()
        fits = [canonical_fit(x, y, *rows) for rows in zip(train[:, :FITTED_ROWS], val)]
        self.x_axes, self.y_axes, self.correlation = (torch.stack(part) for part in zip(*fits))
        self.gain = nn.Parameter(torch.ones(len(seeds), 1, 1, device=x.device))
        self.f = MLP(seeds, "f", [2 * x.shape[1], hidden, hidden, 32])
        self.g = MLP(seeds, "g", [2 * y.shape[1], hidden, hidden, 33])
        nn.init.zeros_(self.g.layers[-1].get_parameter("weight"))  # training starts from the Gaussian critic

    def forward(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Codes in the dtype of x. Correlations near 1 need float64."""
        u, v = x @ self.x_axes.to(x.dtype), y @ self.y_axes.to(x.dtype)
        pull = (self.correlation / (1 - self.correlation**2)).to(x.dtype) * self.gain
        own = -0.5 * (pull * self.correlation.to(x.dtype) * v.square()).sum(-1, keepdim=True)
        f, g = self.f(_with_sizes(x)), self.g(_with_sizes(y))
        return torch.cat([u, f, torch.ones_like(own)], -1), torch.cat([pull * v, g[..., 1:], own + g[..., :1]], -1)


def estimate(
    x: Any, y: Any, *, steps: int = 1200, hidden: int = 64, seed: int = 0, device: torch.device | str = "cpu"
) -> Estimate:
    """I(x;y) in bits, from arrays whose rows are independent pairs.

    Every column is standardised to normal scores, so a monotone change of a column hardly matters. Five critics each
    train on 70% of the pairs, stop on another 10%, and are scored on the remaining fifth. Where a ColumnCritic
    does better on that 10%, it is scored instead.

    >>> x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    >>> round(estimate(x, x + noise, steps=0).bits, 1)
    0.5
    """
    loop = Loop(device)
    (x, x_sized), (y, y_sized) = _normal_scores("x", x, loop.device), _normal_scores("y", y, loop.device)
    if len(x) != len(y):
        raise UserError(f"x and y must be paired, but x has {len(x)} rows and y has {len(y)}")
    order = torch.randperm(len(x), generator=generator(seed, "folds")).to(device)
    fold = len(x) // FOLDS
    turns = torch.stack([order.roll(-fold * number) for number in range(FOLDS)])
    sizes = [min(fold, HELD_OUT), min(fold // 2, 4 * VALIDATION_PAIRS)]
    test, val, train = turns.split([*sizes, len(x) - sum(sizes)], 1)

    seeds = Seeds([seed * FOLDS + number for number in range(FOLDS)], loop.device)
    with torch.inference_mode(False), torch.enable_grad():
        critic = Critic(seeds, x, y, train, val, hidden)
        on_val = _fit(critic, x.clone(), y.clone(), train, val, Batches(seeds, train.shape[1], 256), steps)
    pairs = min(test.shape[1], TEST_PAIRS)
    with torch.no_grad():
        first, second = critic(x[test].double(), y[test].double())
        folds = held_out_bits(first, second, pairs)
        for number in range(FOLDS):
            rival = ColumnCritic(x_sized, y_sized, train[number, :FITTED_ROWS], val[number]).scores
            tuned, held = val[number, None], test[number, None]
            if (
                held_out_bits(x_sized[tuned], y_sized[tuned], min(val.shape[1], VALIDATION_PAIRS), rival)
                > on_val[number]
            ):
                folds[number] = held_out_bits(x_sized[held], y_sized[held], pairs, rival)[0]
    bits = max(0.0, float(folds.mean()))
    return Estimate(bits, float(folds.std()) / math.sqrt(FOLDS), is_saturated(bits, pairs), math.log2(pairs))


def _fit(critic: Critic, x: Tensor, y: Tensor, train: Tensor, val: Tensor, batches: Batches, steps: int) -> Tensor:
    """Leaves each member with the average of its recent weights that did best on validation, and returns those bits."""
    weights: list[Tensor] = list(critic.parameters())
    optimiser = Adam(weights, decay=0.1)
    average, best = ({name: w.detach().clone() for name, w in critic.named_parameters()} for _ in range(2))
    best_bits, last_gain = torch.full((FOLDS,), -math.inf, device=x.device), 0
    pairs = min(val.shape[1], VALIDATION_PAIRS)
    for step in range(steps + 1):
        if step % CHECK_EVERY == 0:
            with torch.no_grad():
                first, second = torch.func.functional_call(critic, average, (x[val], y[val]))
                bits = held_out_bits(first, second, pairs)
            if (bits - best_bits).clamp_min(0).mean() > 0.002:
                last_gain = step
            for name in best:
                best[name][bits > best_bits] = average[name][bits > best_bits]
            best_bits = torch.fmax(best_bits, bits)
            if step - last_gain >= PATIENCE * CHECK_EVERY or float(best_bits.min()) > math.log2(pairs) - 1:
                break
        rows = train.gather(1, batches[step])
        first, second = critic(x[rows], y[rows])
        (-infonce(first @ second.mT).sum()).backward()
        optimiser.step(3e-3)
        with torch.no_grad():
            torch._foreach_lerp_(list(average.values()), weights, 1 / CHECK_EVERY)
    critic.load_state_dict(best)
    return best_bits


def _with_sizes(x: Tensor) -> Tensor:
    """Dependence through a column's size alone has no linear part for the first layer to pick up."""
    return torch.cat([x, x.abs() - math.sqrt(2 / math.pi)], -1).float()


def _normal_scores(name: str, values: Any, device: torch.device) -> tuple[Tensor, Tensor]:
    """The scores of every column, alone and beside those of each row's size."""
    try:
        array = np.asarray(values.detach().cpu().double() if isinstance(values, Tensor) else values, np.float64)
    except (TypeError, ValueError) as error:
        raise UserError(f"{name} must be an array of numbers: {error}") from None
    if array.ndim == 0 or len(array) < MIN_PAIRS:
        raise UserError(f"{name} needs at least {MIN_PAIRS} rows, but its shape is {array.shape}")
    array = array.reshape(len(array), -1)
    if not 0 < array.shape[1] <= MAX_DIMENSIONS:
        raise UserError(f"{name} has {array.shape[1]} dimensions; 1 to {MAX_DIMENSIONS} are allowed")
    if not np.isfinite(array).all():
        raise UserError(f"{name} holds NaN or infinite values, first in row {np.argwhere(~np.isfinite(array))[0, 0]}")
    scores = torch.stack([_normal_column(column) for column in array.T], 1)
    # Heavy-tailed data shares much through a row's overall size. That is added, in scores and in the data's units.
    deviations = np.abs(array - np.median(array, 0))
    sizes = (scores.double().numpy(), deviations / np.maximum(np.quantile(deviations, 0.75, axis=0), 1e-100))
    extra = [_normal_column(np.log1p(np.linalg.norm(size, axis=1))) for size in sizes if size.shape[1] > 1]
    return scores.to(device), torch.column_stack([scores, *extra]).to(device)


def _normal_column(column: np.ndarray) -> Tensor:
    _, position, counts = np.unique(column, return_inverse=True, return_counts=True)
    scores = torch.special.ndtri(torch.from_numpy((counts.cumsum() - counts / 2) / len(column)))[position]
    scores, plain = ((v - v.mean()) / v.std().clamp_min(1e-30) for v in (scores, torch.tensor(column)))
    # A column that is normal already stays as it is: the noise of ranks would hide a fine linear relation.
    return (plain if (scores - plain).square().mean() < 15 / len(column) else scores).float()
