"""The one rule by which intervals become a verdict."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from pipeline.mi.intervals import LEVEL, Outcomes

Verdict = Literal["supported", "not supported", "inconclusive"]
RULE = (
    "A claim says that certain paired differences are positive. It is supported if the 95% interval of each lies above "
    "zero, and not supported if one lies below, once widened for their number. Otherwise it is inconclusive."
)


@dataclass(frozen=True)
class Gap:
    """A paired difference that a claim says is positive."""

    what: str
    outcomes: Outcomes
    unit: str = "points"  # of a percentage
    needed: bool = True  # if not, it only must not be negative
    excuse: str = ""  # why a negative gap would not refute the claim, such as a grid that stops short
    doubt: str = ""  # why a positive one would not support it


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str
    gaps: Sequence[Gap] = ()
    deciding: Gap | None = None


def judge(gaps: Sequence[Gap], obstacle: str = "") -> Judgement:
    """`obstacle` says why no gap could decide, and what to change."""
    needed = [gap for gap in gaps if gap.needed]
    if not obstacle and not (needed and all(math.isfinite(gap.outcomes.mean) for gap in gaps)):
        obstacle = "A figure that it needs is missing from the results."
    if obstacle:
        return Judgement("inconclusive", obstacle)
    weakest = min(needed, key=_strength)
    if any(gap.outcomes.has_one_seed for gap in gaps):
        return Judgement(
            "inconclusive", "One seed cannot show how much seeds differ. Give at least three.", gaps, weakest
        )

    # Any one gap can refute, so they share the 5%. Support needs them all, and so no correction.
    level = 1 - (1 - LEVEL) / len(gaps)
    negative = sorted((gap for gap in gaps if gap.outcomes.interval_at(level).high < 0), key=_strength)
    if refuting := [gap for gap in negative if not gap.excuse]:
        return Judgement("not supported", f"The interval lies below zero for {refuting[0].what}.", gaps, refuting[0])
    if negative:
        return Judgement("inconclusive", negative[0].excuse, gaps, negative[0])
    if weakest.outcomes.interval.low > 0:
        if doubted := [gap for gap in gaps if gap.doubt]:
            return Judgement("inconclusive", doubted[0].doubt, gaps, doubted[0])
        return Judgement("supported", "Every interval that it needs lies above zero.", gaps, weakest)
    return Judgement("inconclusive", _why_open(weakest), gaps, weakest)


def falls(levels: Mapping[str, Outcomes], what: str, unit: str) -> list[Gap]:
    """The first level lies above the last, and none below the next."""
    names = list(levels)
    pairs = dict.fromkeys([(names[0], names[-1]), *pairwise(names)])
    return [
        Gap(f"{what} at {first} less that at {second}", levels[first] - levels[second], unit, needed=not number)
        for number, (first, second) in enumerate(pairs)
    ]


def _strength(gap: Gap) -> float:
    """The mean, in widths of its interval."""
    interval = gap.outcomes.interval
    return interval.mean / max(interval.high - interval.low, 1e-12)


def _why_open(gap: Gap) -> str:
    interval = gap.outcomes.interval
    found = f"The interval for {gap.what} includes zero."
    if interval.high < 0:
        found = "Widened for the number of comparisons, the interval includes zero."
    if gap.excuse and interval.mean < 0:
        return f"{found} {gap.excuse}"
    if interval.seed_part > 0.5 or gap.outcomes.values.shape[-1] == 1:
        return f"{found} Most of its width comes from the seeds: add seeds."
    sampled = "examples" if gap.outcomes.groups is None else "groups"
    return f"{found} Most of its width comes from too few test {sampled}: raise data.test, or bring more data."
