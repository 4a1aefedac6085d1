"""Mutual information from densities, which has no ceiling: E log q(y|x) / q(y).

A poor q(y|x) reads low, but a poor q(y) reads high. So q(y) is a flow, and it counts only where a test finds that it
fits. No method can do without such an assumption past log(rows) (McAllester and Stratos 2020).
"""

import math

import torch
from torch import Tensor

from pipeline.mi.bound import Bound
from pipeline.mi.flow import distance_from_normal, fit_flow
from pipeline.mi.gaussian import LEAST_SPARE, Canonical, canonical_fit
from pipeline.mi.variables import standardised

MISFIT_NATS, MISFIT_SHARE = 0.15, 0.03  # what is tolerated, and taken off: the larger, the latter of the value
PAIRED_ROWS, CHANCE_MEETINGS = 3000, 4
TIED = 0.9  # a column with fewer values than this share of the rows


def densities(
    x: Tensor, y: Tensor, train: Tensor, val: Tensor, least_bits: float, random: torch.Generator
) -> list[Bound]:
    """Of y given x, and of x given y, where they fit and promise `least_bits`. No two rows may be copies."""
    fit = canonical_fit(x, y, train, val)
    sides = ((fit, x, y), (fit.turned(), y, x))
    found = (_density(*side, train, val, least_bits * math.log(2), random) for side in sides)
    return [bound for bound in found if bound]


def _density(
    whole: Canonical, x: Tensor, y: Tensor, train: Tensor, val: Tensor, least_nats: float, random: torch.Generator
) -> Bound | None:
    """On fewer and fewer canonical axes, until their density fits."""
    fit = whole
    while len(fit.correlation) and (nats := float(fit.ratios(x[val], y[val]).sum(1).mean())) > least_nats:
        on_train, on_val = (fit.variates(x[rows], y[rows])[1] for rows in (train, val))
        flow = fit_flow(on_train, on_val)
        image, gain = flow(torch.cat([on_val, on_train]))
        misfit, error = distance_from_normal(image, random)
        misfit = misfit if misfit > 2 * error else 0.0
        if misfit <= max(MISFIT_NATS, MISFIT_SHARE * (nats - float(gain[: len(val)].mean()))):
            break
        fit = fit.head(len(fit.correlation) * 2 // 3)
    else:
        return None

    rows = torch.cat([val, train])[:PAIRED_ROWS]
    u, v = fit.variates(x[rows], y[rows])
    of_u = -0.5 * (u.square() @ (fit.correlation**2 / fit.spare) + fit.spare.log().sum())
    excess = _excess(fit.scores(x[rows], y[rows]).add_(of_u.unsqueeze(1)).sub_(flow(v)[1] + misfit))

    def ratios(rows: Tensor) -> Tensor:
        return fit.ratios(x[rows], y[rows]).sum(1) - flow(fit.variates(x[rows], y[rows])[1])[1] - misfit - excess

    shortfall = ""
    if fit is not whole:
        shortfall = "a density fits only some of the shared directions"
    elif fit.spare[0] < 2 * LEAST_SPARE:
        shortfall = "one side holds a copy of part of the other"
    return Bound("flow" if flow.layers else "normal", lambda rows: fit.scores(x[rows], y[rows]), ratios, shortfall)


def _excess(ratios: Tensor) -> float:
    """The nats by which false pairs score too well, from the log ratios of all pairs.

    Under the right densities their ratios have a mean of 1. More shows structure too fine for the test of fit, such
    as noisy copies of one of many levels. This sees it up to about 20 bits.
    """
    typical = float(ratios.diagonal().median())
    met = float(ratios.sub_(typical).float().clamp_(-40, 0).exp_().fill_diagonal_(0).sum()) - CHANCE_MEETINGS
    return max(0.0, typical + math.log(met / len(ratios) ** 2)) if met > 0 else 0.0


def spread_out(columns: Tensor, distinct: Tensor, random: torch.Generator) -> Tensor:
    """A column with ties among the `distinct` rows has no density. It becomes normal scores, with ties broken."""
    ordered = columns[distinct].sort(0).values
    is_tied = (ordered.diff(dim=0) > 0).sum(0) < TIED * len(distinct)
    shuffled = torch.randperm(len(columns), generator=random).to(columns.device)
    columns = columns.clone()
    for number in is_tied.nonzero().flatten().tolist():
        shuffled = shuffled[torch.randperm(len(columns), generator=random)]
        order = shuffled[columns[shuffled, number].argsort(stable=True)]
        shares = (torch.arange(len(order)) + 0.5).to(columns) / len(order)
        columns[order, number] = standardised(torch.special.ndtri(shares))
    return columns
