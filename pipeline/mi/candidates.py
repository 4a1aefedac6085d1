"""Fits the bounds that suit two variables, and lets each fold's validation rows choose among them."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from pipeline.mi import classes
from pipeline.mi.bound import Bound, is_gain
from pipeline.mi.columns import CLEAR, MAX_COLUMNS, Columns
from pipeline.mi.density import densities, spread_out
from pipeline.mi.folds import Fold
from pipeline.mi.gaussian import canonical_fit
from pipeline.mi.infonce import NEAR_CAP
from pipeline.mi.networks import CODE, JUDGED, Budget, Classifier, Critic, Smooth, linear_codes, train
from pipeline.mi.variables import Variable
from pipeline.pack.random import generator

FEW_CLASSES = 16  # more of them, if they are numbers, may be learned better by their order
COMPLETE = 0.01  # bits from a class's entropy, at which the search ends
WIDE = 64  # columns, past which a density is fitted to the normal scores alone

Bounds = list[Bound]  # one for each fold


class Choice:
    """The best bound so far in each fold. The simpler come first, and give way only to a clear gain."""

    def __init__(self, folds: Sequence[Fold]) -> None:
        self.folds = folds
        self.chosen: dict[int, tuple[Bound, Tensor]] = {}  # with its terms on validation

    @property
    def bounds(self) -> Bounds:
        return [bound for bound, _ in self.chosen.values()]

    @property
    def bits(self) -> list[float]:
        return [float(terms.mean()) for _, terms in self.chosen.values()]

    def offer(self, number: int, bound: Bound) -> None:
        terms = bound.terms(self.folds[number].val)
        if number not in self.chosen or is_gain(terms - self.chosen[number][1]):
            self.chosen[number] = bound, terms

    def offer_all(self, bounds: Bounds) -> None:
        for number, bound in enumerate(bounds):
            self.offer(number, bound)


def best_bounds(x: Variable, y: Variable, folds: Sequence[Fold], distinct: Tensor, budget: Budget) -> Bounds:
    """`distinct` has one row of each set of copies. The scores are of y against x."""
    choice = Choice(folds)
    ways = [(x, y, _same), (y, x, _turned)]
    if x.classes is not None and y.classes is not None and x.classes.max() < y.classes.max():
        ways.reverse()  # fewer classes are easier to name
    for read, named, turn in ways:
        if named.classes is None:
            continue
        surprise = -classes.shares_of(named.classes).log2()[named.classes]
        for bounds in _of_classes(read, named.classes, folds, budget):
            choice.offer_all(list(map(turn, bounds)))
            if all(bits > surprise[fold.val].mean() - COMPLETE for bits, fold in zip(choice.bits, folds)):
                return choice.bounds
    if all(each.classes is None or (each.classes.max() >= FEW_CLASSES and each.numbers.shape[1]) for each in (x, y)):
        for bounds in _critics(x, y, folds, budget):
            choice.offer_all(bounds)
        _offer_densities(choice, x, y, distinct, budget.seed)
    return choice.bounds


def _same(bound: Bound) -> Bound:
    return bound


def _turned(bound: Bound) -> Bound:
    return Bound(bound.name, lambda rows: bound.scores(rows).T, bound.ratios)


def _of_classes(x: Variable, y: Tensor, folds: Sequence[Fold], budget: Budget) -> Iterator[Bounds]:
    tables = [] if x.classes is None else [[classes.counts(x.classes, y, fold) for fold in folds]]
    if x.classes is not None and ((x.columns == 1 and not x.numbers.shape[1]) or x.classes.max() < FEW_CLASSES):
        yield from tables
        return
    yield [classes.discriminant(x.values, y, fold) for fold in folds]
    yield from tables
    yield [classes.neighbours(x.values, y, fold) for fold in folds]
    if x.classes is None or (x.columns > 1 and y.max() < FEW_CLASSES):
        network = Classifier(Smooth("f", x.scores, x.sizes, int(y.max()) + 1, budget), y, classes.shares_of(y))
        train(network, folds, budget)
        yield [classes.of_classifier("classifier", partial(network.of_fold, number), y) for number in range(len(folds))]


def _critics(x: Variable, y: Variable, folds: Sequence[Fold], budget: Budget) -> Iterator[Bounds]:
    columns = Columns(x, y)
    strengths = [columns.strengths(fold.train) for fold in folds]
    linear = [linear_codes(canonical_fit(x.scores, y.scores, f.train, f.val), x.scores, y.scores) for f in folds]
    # Where few columns matter, a network that reads only those learns far more.
    is_clear = torch.stack(strengths) > 1.2 * CLEAR
    x_read, y_read = (is_clear.any(axis)[:, : min(v.ranked.shape[1], MAX_COLUMNS)] for axis, v in ((2, x), (1, y)))
    reads: list[tuple[Tensor | None, Tensor | None]] = [(None, None)]
    if 0 < x_read.sum() + y_read.sum() <= len(folds) * (x.scores.shape[1] + y.scores.shape[1]) / 2:
        reads.append((x_read, y_read))
    for first, second in reads:
        f, g = (
            Smooth("f", x.scores, x.sizes, CODE, budget, first),
            Smooth("g", y.scores, y.sizes, CODE + 1, budget, second),
        )
        critic = Critic(f, g, linear)
        train(critic, folds, budget)
        yield [Bound("critic", partial(critic.scores, number)) for number in range(len(folds))]
    yield [columns.bound(fold, found) for fold, found in zip(folds, strengths)]


def _offer_densities(choice: Choice, x: Variable, y: Variable, distinct: Tensor, seed: int) -> None:
    least = math.log2(min(JUDGED, len(choice.folds[0].val))) - NEAR_CAP
    if max(choice.bits) < least or not (x.numbers.shape[1] and y.numbers.shape[1]):
        return
    random, forms = generator(seed, "densities"), [(x.ranked, y.ranked)]
    is_changed = not (torch.equal(x.ranked, x.numbers) and torch.equal(y.ranked, y.numbers))
    if is_changed and max(x.numbers.shape[1], y.numbers.shape[1]) <= WIDE:
        forms.append((x.numbers, y.numbers))
    for form in forms:
        first, second = (spread_out(columns, distinct, random) for columns in form)
        for number, fold in enumerate(choice.folds):
            train_rows, val = (rows[torch.isin(rows, distinct)] for rows in (fold.train, fold.val))
            for bound in densities(first, second, train_rows, val, choice.bits[number], random):
                choice.offer(number, bound)
