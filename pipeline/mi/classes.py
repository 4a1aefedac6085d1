"""Bounds where one side is a class: H(y) less the cross-entropy of a classifier. They can reach H(y)."""

from collections.abc import Callable
from itertools import product

import torch
from torch import Tensor

from pipeline.mi.bound import Bound, hedged
from pipeline.mi.folds import Fold

DISCOUNTS = (0.0, 0.4, 0.8)  # off each count (Ney, Essen and Kneser 1994)
PRIOR_VOTES = (1e-3, 0.1, 1.0, 10.0, 100.0, 1e3, 1e9)
NEIGHBOURS, REFERENCES = 64, 10_000
REACHES = (0.1, 0.3, 1.0, 3.0, 1e3)  # of the kernel, in typical gaps between the nearest and the eighth neighbour
SHRINKAGES, SHARPNESS = (0.0, 0.1, 0.5, 0.9), (0.0, 0.03, 0.1, 0.25, 0.5, 0.75, 1.0)


def shares_of(classes: Tensor) -> Tensor:
    return classes.bincount().double() / len(classes)


def of_classifier(name: str, log_ratios: Callable[[Tensor], Tensor], classes: Tensor) -> Bound:
    """`log_ratios` takes row numbers to (rows, classes) of log q(y|x) / p(y)."""
    return Bound(
        name,
        lambda rows: log_ratios(rows)[:, classes[rows]],
        lambda rows: log_ratios(rows).gather(1, classes[rows].unsqueeze(1)).squeeze(1),
    )


def _smoothed(votes: Tensor, total: Tensor, shares: Tensor, prior_votes: Tensor | float) -> Tensor:
    return ((votes / shares + prior_votes) / (total + prior_votes)).log()


def counts(x: Tensor, y: Tensor, fold: Fold) -> Bound:
    """Both are classes. Validation picks how far the table is smoothed."""
    shares = shares_of(y)
    table = torch.zeros(int(x.max()) + 1, len(shares), device=x.device)
    table.index_put_((x[fold.train], y[fold.train]), table.new_ones(()), accumulate=True)
    totals, kinds = table.sum(1), (table > 0).sum(1)

    def ratios(x: Tensor, y: Tensor, discount: float, prior: float) -> Tensor:
        taken = discount * kinds[x]
        return _smoothed((table[x, y] - discount).clamp_min(0), totals[x] - taken, shares[y], prior + taken)

    best = max(product(DISCOUNTS, PRIOR_VOTES), key=lambda way: hedged(ratios(x[fold.val], y[fold.val], *way)).mean())
    return Bound(
        "counts",
        lambda rows: ratios(x[rows].unsqueeze(1), y[rows], *best),
        lambda rows: ratios(x[rows], y[rows], *best),
    )


def neighbours(x: Tensor, y: Tensor, fold: Fold) -> Bound:
    """The nearest training rows vote, under a kernel whose width validation picks."""
    shares, known = shares_of(y), fold.train[:REFERENCES]
    references = x[known]

    def nearest(rows: Tensor) -> tuple[Tensor, Tensor]:
        """Their classes, and their squared distances beyond the first's."""
        distances = torch.addmm(references.square().sum(1), x[rows], references.T, alpha=-2)
        distances, which = distances.topk(min(NEIGHBOURS, len(known)), largest=False)
        return y[known][which], distances - distances[:, :1]

    voters, gaps = nearest(fold.val)
    typical = float(gaps[:, :8].amax(1).median().clamp_min(1e-30))
    weights = (-gaps / (typical * gaps.new_tensor(REACHES).view(-1, 1, 1))).exp()
    own = (weights * (voters == y[fold.val].unsqueeze(1))).sum(2)
    tried = _smoothed(own, weights.sum(2), shares[y[fold.val]], gaps.new_tensor(PRIOR_VOTES).view(-1, 1, 1))
    prior, reach = divmod(int(hedged(tried).mean(2).argmax()), len(REACHES))

    def log_ratios(rows: Tensor) -> Tensor:
        voters, gaps = nearest(rows)
        votes = gaps.new_zeros(len(rows), len(shares)).scatter_add_(
            1, voters, (-gaps / (typical * REACHES[reach])).exp()
        )
        return _smoothed(votes, votes.sum(1, keepdim=True), shares, PRIOR_VOTES[prior])

    return of_classifier("neighbours", log_ratios, y)


def discriminant(x: Tensor, y: Tensor, fold: Fold) -> Bound:
    """Each class is a normal about its own mean. Validation shrinks their one covariance, and tempers the result."""
    log_shares, train = shares_of(y).log(), fold.train[: 5 * REFERENCES]
    sizes = y[train].bincount(minlength=len(log_shares)).clamp_min(1).unsqueeze(1)
    means = x.new_zeros(len(log_shares), x.shape[1]).index_add_(0, y[train], x[train]) / sizes
    spread = x[train] - means[y[train]]
    variances, axes = torch.linalg.eigh(spread.T @ spread / len(train))
    means = means @ axes

    def evidence(turned: Tensor, shrinkage: float) -> Tensor:
        pulls = means / variances.lerp(variances.mean(), shrinkage).clamp_min(1e-10)
        return torch.addmm(-0.5 * (pulls * means).sum(1), turned, pulls.T)

    def log_ratios(found: Tensor, sharpness: float) -> Tensor:
        return (sharpness * found + log_shares).log_softmax(1) - log_shares

    turned, truth = x[fold.val] @ axes, y[fold.val].unsqueeze(1)
    on_val = {shrinkage: evidence(turned, shrinkage).float() for shrinkage in SHRINKAGES}
    shrinkage, sharpness = max(
        product(SHRINKAGES, SHARPNESS),
        key=lambda way: hedged(log_ratios(on_val[way[0]], way[1]).gather(1, truth)).mean(),
    )
    return of_classifier("discriminant", lambda rows: log_ratios(evidence(x[rows] @ axes, shrinkage), sharpness), y)
