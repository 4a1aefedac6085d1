"""Intervals for a mean over seeds and test examples, both of which are samples.

Seeds and examples are crossed, so the variance of the mean has two parts. The seeds' own means show one. The other is
what the examples add to every seed alike: the variance of their means, less the share that is the seeds' noise. Each
part gets its own t quantile before they are added (Banerjee's rule), which stays safe with three seeds.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

LEVEL = 0.95
SPENT = 0.8  # of the misses that a level allows. The t quantile is exact only for normal values, which shares are not
FEW_GROUPS = 4
UNBOUNDED = (-math.inf, math.inf)
SHARE = (0.0, 1.0)


def unexplained(squared_errors: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Each example's term of 1 - R², from errors of (..., examples) and the (examples, ...) that were to be predicted.

    R² is a ratio of two means. The terms are its linearisation, so that their mean is the figure itself and their
    spread gives its interval, also in a paired difference.
    """
    errors, truth = squared_errors.astype(np.float64), truth.reshape(len(truth), -1).astype(np.float64)
    spreads = np.square(truth - truth.mean(0)).sum(1)
    variance = max(spreads.mean(), 1e-30)
    with np.errstate(invalid="ignore"):  # of a network that has diverged
        share = errors.mean(-1, keepdims=True) / variance
        return share + (errors - share * spreads) / variance


@dataclass(frozen=True)
class Interval:
    mean: float
    low: float
    high: float
    seed_part: float = 0.0  # of its squared width


@dataclass(frozen=True, eq=False)
class Outcomes:
    """What one setting scored. Sums and differences pair their sides by seed and by example.

    `values` is (seeds, examples); (seeds, 1) for a figure that has no examples; or (examples,) for a method without
    seeds. With a single seed the interval covers the examples alone.
    """

    values: np.ndarray
    groups: np.ndarray | None = None  # examples of one group were sampled together
    span: tuple[float, float] = UNBOUNDED  # that no value can leave
    classes: np.ndarray | None = None  # if given, the mean weighs all classes alike

    @classmethod
    def of_seeds(cls, values: object, span: tuple[float, float] = UNBOUNDED) -> "Outcomes":
        return cls(np.asarray(values, float).reshape(-1, 1), span=span)

    def __add__(self, other: "Outcomes | float") -> "Outcomes":
        if not isinstance(other, Outcomes):
            return replace(self, values=self.values + other, span=(self.span[0] + other, self.span[1] + other))
        groups = other.groups if self.groups is None else self.groups
        span = (self.span[0] + other.span[0], self.span[1] + other.span[1])
        return replace(self, values=self.values + other.values, groups=groups, span=span)

    def __mul__(self, factor: float) -> "Outcomes":
        low, high = sorted(end * factor for end in self.span)
        return replace(self, values=self.values * factor, span=(low, high))

    def __sub__(self, other: "Outcomes | float") -> "Outcomes":
        return self + other * -1.0

    def __rsub__(self, other: float) -> "Outcomes":
        return self * -1.0 + other

    def on(self, examples: np.ndarray) -> "Outcomes":
        return Outcomes(self.values[..., examples], None if self.groups is None else self.groups[examples], self.span)

    @property
    def has_one_seed(self) -> bool:
        return self.values.ndim == 2 and len(self.values) == 1

    @cached_property
    def mean(self) -> float:
        return float((self.values * self._weights).sum(-1).mean())

    @cached_property
    def interval(self) -> Interval:
        return self.interval_at(LEVEL)

    def interval_at(self, level: float) -> Interval:
        from scipy.special import stdtrit  # a bare training box needs only torch and NumPy

        if not math.isfinite(self.mean) or self.values.size == 1:
            return Interval(self.mean, math.nan, math.nan)
        values, quantile = np.atleast_2d(self.values), 1 - SPENT * (1 - level) / 2
        seeds, examples = values.shape
        centre, by_seeds, by_examples = self.mean, 0.0, 0.0
        if seeds > 1:
            by_seeds = stdtrit(seeds - 1, quantile) ** 2 * (values @ self._weights).var(ddof=1) / seeds
        if examples > 1 and (groups := self._groups.max() + 1) == 1:
            by_examples = math.inf
        elif examples > 1:
            reach = stdtrit(groups - 1, quantile)
            centre, variance = self._sampling_of_examples(values, reach)
            by_examples = reach**2 * variance
        half = math.sqrt(by_seeds + by_examples)
        low, high = max(self.span[0], min(self.mean, centre - half)), min(self.span[1], max(self.mean, centre + half))
        return Interval(self.mean, float(low), float(high), float(by_seeds / half**2) if half else 0.0)

    @cached_property
    def _groups(self) -> np.ndarray:
        examples = self.values.shape[-1]
        return np.arange(examples) if self.groups is None else np.unique(self.groups[:examples], return_inverse=True)[1]

    @cached_property
    def _strata(self) -> np.ndarray:
        if self.classes is None:
            return np.zeros(self.values.shape[-1], int)
        return np.unique(self.classes, return_inverse=True)[1]

    @cached_property
    def _weights(self) -> np.ndarray:
        sizes = np.bincount(self._strata)
        return 1 / (len(sizes) * sizes[self._strata])

    def _sampling_of_examples(self, values: np.ndarray, reach: float) -> tuple[float, float]:
        """The centre of an interval of `reach` standard errors a side, and the variance that the examples add."""
        strata, groups, sizes = self._strata, self._groups, np.bincount(self._strata)
        # A cell is the examples of one class in one group.
        cells, cell_of, cell_sizes = np.unique(groups * len(sizes) + strata, return_inverse=True, return_counts=True)
        counts = np.bincount(cells % len(sizes))  # of groups, in each class
        means = np.stack([np.bincount(strata, row) for row in values]) / sizes
        residuals = (values - means[:, strata]) * self._weights

        # The jackknife: leaving out a large group moves the mean by more than its residual.
        left = np.maximum(sizes[strata] - cell_sizes[cell_of], 1) / sizes[strata]
        moves = np.stack([np.bincount(groups, row) for row in residuals / left * np.sqrt(1 - 1 / counts)[strata]])
        variance = whole = np.square(moves.mean(0)).sum()
        if len(values) > 1:
            variance = max(0.0, whole - moves.var(0, ddof=1).sum() / len(values))
        if not math.isfinite(width := self.span[1] - self.span[0]):
            return self.mean, variance
        variance += np.count_nonzero(counts == 1) * (width / 2 / len(sizes)) ** 2  # one group shows no spread at all

        # No error in 30 examples does not prove an error of 0. So made-up examples join at both ends of the span: about
        # two at each for a share (Agresti and Coull), one for a difference of shares (Bonett and Price). Each counts
        # as many rows as it takes to hold the information of one independent example: a whole group, unless there
        # are enough groups to show that less will do.
        ungrouped, rows = np.square(residuals.mean(0)).sum(), sizes / counts
        if ungrouped > 1e-20:
            rows = np.where(counts < FEW_GROUPS, rows, np.clip(whole / ungrouped, 1, rows))
        added = rows * reach**2 / 2 / (max(1.0, width) * len(sizes))
        padded, observed = sizes + 2 * added, means.mean(0)
        centres = (sizes * observed + added * sum(self.span)) / padded
        squares = added * sum(np.square(end - centres) for end in self.span) + sizes * np.square(observed - centres)
        spread = (rows * squares / (len(sizes) * padded) ** 2).sum()
        return float(centres.mean()), variance * np.max(sizes / padded) ** 2 + spread
