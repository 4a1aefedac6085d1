"""Mutual information of any paired data: the best of several held-out bounds."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pipeline.errors import UserError
from pipeline.mi import significance
from pipeline.mi.bound import Bound
from pipeline.mi.candidates import best_bounds
from pipeline.mi.folds import FOLDS, Fold, folds_of, units_of
from pipeline.mi.infonce import SATURATION_MARGIN
from pipeline.mi.networks import Budget
from pipeline.mi.repeats import copies_of
from pipeline.mi.variables import INDICATORS, Variable, paired_tables, row_numbers, variables_of
from pipeline.pack.loop import Loop

MOST_ROWS, MOST_VALUES, LEAST_SAMPLE = 200_000, 3 * 10**7, 20_000  # of the sample that is taken from more
OVERFIT_BITS, OVERFIT_SHARE = 0.5, 0.3  # by which training rows may read higher than held-out ones
DOUBLINGS = 5  # of the training, for which a model of `given` is taken to gain as much as in its last
ROWS_A_STRATUM = 8
SPURIOUS_BITS = 0.1  # from which the note names them


@dataclass(frozen=True)
class Estimate:
    """If `saturated`, the truth may be far higher than `bits`, and `note` says why."""

    bits: float
    stderr: float
    saturated: bool
    cap_bits: float  # that the method could not pass
    p_value: float  # under independence
    method: str  # that most folds chose
    note: str


@torch.inference_mode(False)
@torch.no_grad()
def estimate(
    x: Any,
    y: Any,
    given: Any = None,
    groups: Any = None,
    *,
    repeats: str = "auto",
    steps: int = 1200,
    hidden: int = 64,
    seed: int = 0,
    device: torch.device | str = "cpu",
) -> Estimate:
    """I(x;y) or I(x;y|given) in bits. Each is an array, a list or a DataFrame, of numbers, classes or both.

    In each of five folds, several models are fitted to 70% of the rows, another 10% choose one, and the remaining
    fifth scores it. Copies of a row, and rows of one `groups` value, stay together. `repeats` can say that
    equal rows are "copies", or equal by "chance".

    >>> x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    >>> round(estimate(x, x + noise, steps=0).bits, 1)
    0.5
    """
    for name, value, least in (("steps", steps, 0), ("hidden", hidden, 1), ("seed", seed, 0)):
        if not isinstance(value, int | np.integer) or value < least:
            raise UserError(f"{name} must be a whole number from {least} up, not {value!r}")
    device, random, budget = Loop(device).device, np.random.default_rng(seed), Budget(steps, hidden, seed)
    tables, groups, notes = _sampled({"x": x, "y": y, "given": given}, groups, random)
    first, second, *known = variables = variables_of(tables, device)
    rows = row_numbers(pd.concat(tables.values(), axis=1))
    copies, repeated = copies_of(rows, all(each.is_coarse for each in variables), repeats)
    units = copies if groups is None else units_of(copies, groups)
    folds, unit = folds_of(units, random, device), torch.tensor(units, device=device)
    distinct = torch.tensor(np.unique(copies, return_index=True)[1], device=device)

    if known and second.classes is not None and first.classes is None:
        first, second = second, first  # so that both parts of the difference are read by classifiers
    bounds = best_bounds(first, second.beside(*known) if known else second, folds, distinct, budget)
    terms = [bound.terms(fold.test) for bound, fold in zip(bounds, folds)]
    doubts, unlearned = _doubts(bounds, folds, terms, variables), 0.0
    if known:
        bases = best_bounds(first, known[0], folds, distinct, budget)
        terms = [whole - base.terms(fold.test) for whole, base, fold in zip(terms, bases, folds)]
        unlearned = _unlearned_bits(first, known[0], bases, folds, distinct, budget)
        p_value = _conditional_p_value(bounds, bases, folds, [each - unlearned for each in terms], unit, *known)
        if unlearned > SPURIOUS_BITS:
            notes.append(f"what `given` explains is still being learned, so up to {unlearned:.1f} bits may be spurious")
    else:
        p_value = significance.p_value([significance.dependence(b, f.test, unit) for b, f in zip(bounds, folds)])
    return Estimate(
        bits=max(0.0, float(torch.cat(terms).mean())),
        stderr=math.hypot(_standard_error(terms, torch.cat([unit[fold.test] for fold in folds])), unlearned / 2),
        saturated=bool(doubts),
        cap_bits=max(bound.cap_bits(len(fold.test)) for bound, fold in zip(bounds, folds)),
        p_value=p_value,
        method=Counter(bound.name for bound in bounds).most_common(1)[0][0],
        note="; ".join(filter(None, [*doubts, repeated, *notes])),
    )


def _sampled(
    arguments: dict[str, Any], groups: Any, random: np.random.Generator
) -> tuple[dict[str, pd.DataFrame], np.ndarray | None, list[str]]:
    """Tables and group numbers of the rows that are used, and a note if those are not all."""
    tables = paired_tables(**arguments, groups=groups)
    rows, notes = len(tables["x"]), []
    for name, table in tables.items():
        if len(table) != rows:
            raise UserError(f"x and {name} must be paired, but x has {rows} rows and {name} has {len(table)}")
    most = np.clip(MOST_VALUES // sum(table.shape[1] for table in tables.values()), LEAST_SAMPLE, MOST_ROWS)
    if rows > most:
        kept = np.sort(random.choice(rows, most, replace=False))
        tables = {name: table.iloc[kept] for name, table in tables.items()}
        notes.append(f"a random {most:,} of the {rows:,} rows were used")
    return tables, None if groups is None else row_numbers(tables.pop("groups")), notes


def _doubts(
    bounds: Sequence[Bound], folds: Sequence[Fold], terms: Sequence[Tensor], variables: Sequence[Variable]
) -> list[str]:
    """Why the truth may be far higher."""
    bits, doubts = float(torch.cat(list(terms)).mean()), [bound.shortfall for bound in bounds]
    if any(bits > max(1, b.cap_bits(len(f.test)) - SATURATION_MARGIN) for b, f in zip(bounds, folds)):
        doubts.append("InfoNCE is near its cap, and no density fits")
    on_train = float(
        np.mean([bound.bits(fold.train[: min(len(fold.test), 1000)]) for bound, fold in zip(bounds, folds)])
    )
    if on_train - bits > max(OVERFIT_BITS, OVERFIT_SHARE * bits):
        doubts.append(f"the models find {on_train:.1f} bits in their training rows, so more rows would show more")
    if any(each.is_cut for each in variables) and not {"counts", "discriminant", "neighbours", "classifier"} & {
        b.name for b in bounds
    }:
        doubts.append(f"only the {INDICATORS} commonest classes of a column were told apart")
    return list(dict.fromkeys(filter(None, doubts)))


def _standard_error(terms: Sequence[Tensor], units: Tensor) -> float:
    """The larger of that between the folds, which includes the models' noise, and that between independent rows."""
    pooled = torch.cat(list(terms))
    between_rows = units.bincount(pooled - pooled.mean()).square().sum().sqrt() / len(pooled)
    return float(max(between_rows, torch.stack([each.mean() for each in terms]).std() / math.sqrt(FOLDS)))


def _unlearned_bits(
    x: Variable, given: Variable, bases: Sequence[Bound], folds: Sequence[Fold], distinct: Tensor, budget: Budget
) -> float:
    """What the bound on I(x; given) may still miss, by its gain over half of the rows and steps.

    y can be a shortcut to that, which looks like information beyond `given`.
    """
    if given.classes is not None and given.classes.max() < len(folds[0].test) / ROWS_A_STRATUM:
        return 0.0  # rows are then swapped with their equals
    halves = [replace(fold, train=fold.train[: len(fold.train) // 2]) for fold in folds]
    poorer = best_bounds(x, given, halves, distinct, replace(budget, steps=budget.steps // 2))
    gains = [base.bits(fold.test) - half.bits(fold.test) for base, half, fold in zip(bases, poorer, folds)]
    return DOUBLINGS * max(0.0, float(np.mean(gains)))


def _conditional_p_value(
    bounds: Sequence[Bound],
    bases: Sequence[Bound],
    folds: Sequence[Fold],
    gains: Sequence[Tensor],
    units: Tensor,
    given: Variable,
) -> float:
    """y must both raise the bound, and matter among rows that are alike in `given`. Either alone can be fooled."""
    raised = [significance.standard_score(gain, units[fold.test]) for gain, fold in zip(gains, folds)]
    swapped = [
        significance.conditional_dependence(bound, base, fold.test, units, given.scores)
        for bound, base, fold in zip(bounds, bases, folds)
    ]
    return max(significance.p_value(raised), significance.p_value(swapped))
