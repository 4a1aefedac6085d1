"""The one rule by which a comparison over seeds becomes a verdict."""

import itertools
import math
from collections.abc import Iterable
from typing import Any, Literal

import pandas as pd

Verdict = Literal["supported", "not supported", "inconclusive"]
RULE = (
    "One figure exceeds another if the gap between their means is larger than the seeds' spread, the sum of their "
    "standard deviations. A claim is supported if each comparison that it needs holds, not supported if the reverse "
    "of one holds, and inconclusive otherwise, or with a single seed."
)


def exceeds(high: Any, low: Any, least: float = 0.0) -> Verdict:
    """Each side is one value a seed, or a constant. A gap of `least` or less never counts."""
    sides = [pd.Series([side] * 2 if isinstance(side, int | float) else side, dtype=float) for side in (high, low)]
    gap = sides[0].mean(skipna=False) - sides[1].mean(skipna=False)
    margin = sides[0].std() + sides[1].std()
    if not math.isfinite(gap + margin) or abs(gap) <= max(margin, least):
        return "inconclusive"
    return "supported" if gap > 0 else "not supported"


def all_of(verdicts: Iterable[Verdict]) -> Verdict:
    found = set(verdicts)
    if "not supported" in found:
        return "not supported"
    return "supported" if found == {"supported"} else "inconclusive"


def falls(levels: list[pd.Series]) -> Verdict:
    """The first level exceeds the last, and no level exceeds the one before it."""
    if any(exceeds(after, before) == "supported" for before, after in itertools.pairwise(levels)):
        return "not supported"
    return exceeds(levels[0], levels[-1])


def peaks_inside(levels: list[pd.Series], chosen: int) -> Verdict:
    """The level that validation chose is an inner one, and exceeds both ends."""
    if len(levels) < 3:
        return "inconclusive"
    if chosen in (0, len(levels) - 1):
        return "not supported"
    return all_of(exceeds(levels[chosen], end) for end in (levels[0], levels[-1]))
