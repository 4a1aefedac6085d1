"""Wild values, such as -9999 for a missing one or a hot pixel, which would squeeze all others together."""

from dataclasses import dataclass

import numpy as np

MANY_VALUES = 12


@dataclass(frozen=True)
class Rule:
    """The core is the narrowest range that holds all distinct values but a share, or but two."""

    share: float
    reach: float  # widths of the core, beyond which a value is wild
    squeeze: float  # times by which the wild values must raise the standard deviation
    sample: int


NUMBERS = Rule(share=0.1, reach=5, squeeze=2, sample=20_000)
PIXELS = Rule(share=0.001, reach=2, squeeze=0, sample=1_000_000)  # they are scaled by their range


def wild_among(values: np.ndarray, rule: Rule) -> np.ndarray | None:
    """A mask of the wild values, if there are any."""
    sample = values
    if values.size > rule.sample:
        sample = values[
            np.unravel_index(np.random.default_rng(0).integers(values.size, size=rule.sample), values.shape)
        ]
    sample = sample[~np.isnan(sample)].astype(np.float64)
    distinct = np.unique(sample)
    if len(distinct) < 3:
        return None
    spare = min(len(distinct) - 2, max(2, int(rule.share * len(distinct))))
    widths = distinct[-spare - 1 :] - distinct[: spare + 1]
    start, width = distinct[widths.argmin()], widths.min()
    low, high = start - rule.reach * width, start + width + rule.reach * width
    if low <= np.nanmin(values) and np.nanmax(values) <= high:
        return None
    tame = sample[(low <= sample) & (sample <= high)]
    # Few levels far apart, such as doses of 0, 1, 100 and 1,000, are the data itself, and clipping would merge them.
    far = max(np.count_nonzero(distinct < low), np.count_nonzero(distinct > high))
    if far > 1 and len(tame) < 0.8 * len(sample) and len(distinct) <= MANY_VALUES:
        return None
    if rule.squeeze and np.nanstd(values, dtype=np.float64) < rule.squeeze * tame.std():
        return None
    return (values < low) | (values > high)


def tame_values(values: np.ndarray, rule: Rule) -> np.ndarray:
    """`values` itself, if none is wild."""
    wild = wild_among(values, rule)
    return values if wild is None else values[~wild]


def bounds_of(values: np.ndarray) -> list[float] | None:
    """Where wild numbers are clipped, if there are any: a little beyond the others, so that they stay distinct."""
    if (tame := tame_values(values, NUMBERS)) is values:
        return None
    low, high = float(np.nanmin(tame)), float(np.nanmax(tame))
    return [low - (high - low) / 4, high + (high - low) / 4]
