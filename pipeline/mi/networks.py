"""The networks of `estimate`. Each is a pack, with a member for each fold."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from pipeline.mi.bound import hedged
from pipeline.mi.columns import MAX_COLUMNS
from pipeline.mi.folds import FOLDS, Fold
from pipeline.mi.gaussian import Canonical
from pipeline.mi.infonce import infonce_terms
from pipeline.pack.adam import Adam
from pipeline.pack.layers import Linear
from pipeline.pack.precision import fast_fp32
from pipeline.pack.random import Batches, Seeds, take

BATCH, CODE = 256, 32
JUDGED = 1000  # validation rows
CHECK_EVERY, PATIENCE = 40, 6
LEAST_GAIN = 0.0015  # nats, or the share of a value above 1
MOST_PULL = 1e3  # of the Gaussian part of a critic, which fp32 can hold


@dataclass(frozen=True)
class Budget:
    steps: int
    hidden: int
    seed: int

    def seeds(self, device: torch.device) -> Seeds:
        return Seeds([self.seed * FOLDS + number for number in range(FOLDS)], device)


class Smooth(nn.Module):
    """Two hidden layers, from (folds, rows) of row numbers. Each fold reads the columns of its row of `read`."""

    def __init__(
        self, name: str, columns: Tensor, sizes: Tensor, outputs: int, budget: Budget, read: Tensor | None = None
    ) -> None:
        super().__init__()
        if read is not None:
            columns, read = columns[:, : read.shape[1]][:, read.any(0)], read[:, read.any(0)]
            read = functional.pad(read.repeat(1, 2), (0, 2 * sizes.shape[1]), value=True).unsqueeze(1).float()
        # Dependence through size alone has no linear part for the first layer to pick up.
        unsigned = columns[:, :MAX_COLUMNS].abs()
        parts = [columns, unsigned - unsigned.mean(0), sizes, (sizes.square() - 1) / 2]
        self.features, self.read = torch.cat([part.float() for part in parts], 1), read
        seeds, widths = budget.seeds(columns.device), [self.features.shape[1], budget.hidden, budget.hidden, outputs]
        first, second, last = (Linear(seeds, f"{name}{depth}", *pair) for depth, pair in enumerate(pairwise(widths)))
        self.layers = nn.Sequential(first, nn.SiLU(), second, nn.SiLU(), last)

    def forward(self, rows: Tensor) -> Tensor:
        x = take(self.features, rows)
        return self.layers(x if self.read is None else x * self.read)

    def silenced(self) -> "Smooth":
        nn.init.zeros_(self.layers[-1].get_parameter("weight"))
        return self


class Critic(nn.Module):
    """Scores pairs by a dot product: the best critic for jointly Gaussian data, plus a learned correction."""

    def __init__(self, f: Smooth, g: Smooth, linear: Sequence[tuple[Tensor, Tensor]]) -> None:
        """`linear` has each fold's `linear_codes`. `f` gives CODE numbers, and `g` one more."""
        super().__init__()
        self.f, self.g = f, g.silenced()
        self.u, self.v = (pad_sequence([codes.T for codes in side], True).mT.contiguous() for side in zip(*linear))
        self.gain = nn.Parameter(self.u.new_ones(FOLDS, 1, 1))

    def codes(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        folds = torch.arange(FOLDS, device=rows.device).unsqueeze(1)
        first = [self.u[folds, rows], functional.pad(self.f(rows), (0, 1), value=1.0)]
        return torch.cat(first, 2), torch.cat([self.v[folds, rows] * self.gain, self.g(rows)], 2)

    def forward(self, rows: Tensor) -> Tensor:
        first, second = self.codes(rows)
        return infonce_terms(first @ second.mT)

    def scores(self, fold: int, rows: Tensor) -> Tensor:
        first, second = self.codes(rows.expand(FOLDS, -1))
        return first[fold] @ second[fold].T


def linear_codes(fit: Canonical, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Whose dot product is the Gaussian critic."""
    (u, v), pull = fit.variates(x, y), (fit.correlation / fit.spare).clamp_max(MOST_PULL)
    own = -0.5 * v.square() @ (pull * fit.correlation)
    return functional.pad(u, (1, 0), value=1.0).float(), torch.column_stack([own, pull * v]).float()


class Classifier(nn.Module):
    def __init__(self, f: Smooth, classes: Tensor, shares: Tensor) -> None:
        super().__init__()
        self.f, self.classes, self.log_prior = f.silenced(), classes, shares.log().float()

    def log_ratios(self, rows: Tensor) -> Tensor:
        return (self.f(rows) + self.log_prior).log_softmax(2) - self.log_prior

    def forward(self, rows: Tensor) -> Tensor:
        return self.log_ratios(rows).gather(2, take(self.classes, rows).unsqueeze(2)).squeeze(2)

    def of_fold(self, fold: int, rows: Tensor) -> Tensor:
        return self.log_ratios(rows.expand(FOLDS, -1))[fold]


@torch.enable_grad()
@fast_fp32()
def train(network: nn.Module, folds: Sequence[Fold], budget: Budget) -> None:
    """Leaves each member with the average of its recent weights that did best on validation.

    The network gives the nats of each of (folds, rows). It stops once it gains no more, or a critic nears its cap.
    """
    rows = torch.stack([fold.train[: min(len(each.train) for each in folds)] for fold in folds])
    val = torch.stack([fold.val[: min(JUDGED, *(len(each.val) for each in folds))] for fold in folds])
    ceiling_nats = math.log(val.shape[1] / 2.8) if isinstance(network, Critic) else math.inf
    batches = Batches(budget.seeds(rows.device), rows.shape[1], BATCH)
    weights: list[Tensor] = list(network.parameters())
    optimiser = Adam(weights, decay=0.1)
    average, best = ({name: w.detach().clone() for name, w in network.named_parameters()} for _ in range(2))
    averaged: Callable[..., Tensor] = partial(torch.func.functional_call, network, average)
    best_nats, last_gain = torch.full((FOLDS,), -math.inf, device=rows.device), 0
    for step in range(budget.steps + 1):
        if step % CHECK_EVERY == 0:
            nats = hedged(averaged(val)).mean(1)
            if (nats - best_nats).clamp_min(0).mean() > LEAST_GAIN * max(1, float(nats.mean())):
                last_gain = step
            for name in best:
                best[name][nats > best_nats] = average[name][nats > best_nats]
            best_nats = torch.fmax(best_nats, nats)
            if step - last_gain >= PATIENCE * CHECK_EVERY or float(best_nats.min()) > ceiling_nats:
                break
        (-network(rows.gather(1, batches[step])).mean(1).sum()).backward()
        optimiser.step(3e-3)
        with torch.no_grad():
            torch._foreach_lerp_(list(average.values()), weights, 1 / CHECK_EVERY)
    network.load_state_dict(best)
