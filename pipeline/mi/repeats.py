"""Tells rows that were copied from rows that are equal by chance.

Copies must stay on one side of a split, or a model is scored on what it has seen. But equal rows of codes or rounded
values must not, or it never sees the code that it is asked about.
"""

import numpy as np

from pipeline.errors import UserError

WAYS = ("auto", "copies", "chance")
LEAST_UNITS = 100
ATOM_SHARE, ATOM_ROWS = 0.02, 10  # a row that is commoner than both, such as one of zeros, is no copy
LEAST_KINDS = 12  # of rows, whose counts share a factor by chance once in 4,000 times
DESIGNED = 10  # rows of every class, from which equal counts are a design
RESAMPLED = 2  # rows of a kind, under which a resampling looks like chance, and little is learned from either
FEW_LEVELS, ROWS_A_LEVEL = 100, 4


def is_stepped(levels: np.ndarray, counts: np.ndarray) -> bool:
    """Whether a column's sorted values are few, are codes, or fill a grid. Others are too fine to meet by chance."""
    if len(levels) <= FEW_LEVELS or ((levels == levels.round()).all() and counts.mean() >= ROWS_A_LEVEL):
        return True
    narrow, typical = np.quantile(np.diff(levels), [0.05, 0.5])
    return bool(typical < 2.5 * narrow)


def meeting_chance(counts: np.ndarray) -> float:
    """Of two rows having one value."""
    return float(counts @ (counts - 1) / (counts.sum() * (counts.sum() - 1)))


def copies_of(rows: np.ndarray, are_coarse: bool = False, way: str = "auto") -> tuple[np.ndarray, str]:
    """From numbers that are the same for equal rows: numbers that are the same for copies, and a note.

    Variables `are_coarse` if chance can explain how often each of them repeats.
    """
    if way not in WAYS:
        raise UserError(f"repeats must be one of {', '.join(WAYS)}, not {way!r}")
    counts, own = np.bincount(rows), np.arange(len(rows))
    if way == "chance":
        return own, ""
    if way == "copies":
        copies = rows
    elif not are_coarse:
        copies = np.where(counts[rows] > max(ATOM_ROWS, ATOM_SHARE * len(rows)), len(rows) + own, rows)
    elif len(counts) < LEAST_KINDS or DESIGNED <= counts.min() == counts.max():
        return own, ""
    elif (times := np.gcd.reduce(counts)) > 1:
        order, nth = rows.argsort(kind="stable"), own.copy()
        nth[order] = own - (counts.cumsum() - counts)[rows[order]]
        copies = rows + len(rows) * (nth // times)
    elif counts.mean() < RESAMPLED or _has_spike(counts):
        copies = np.where(counts[rows] > ATOM_ROWS, len(rows) + own, rows)
    else:
        is_sparse = counts.mean() < DESIGNED
        return own, "equal rows were taken for chance: if they are copies, pass repeats='copies'" if is_sparse else ""
    copies = np.unique(copies, return_inverse=True)[1]
    advice = "if they are equal by chance, pass repeats='chance'"
    if (units := copies.max() + 1) < LEAST_UNITS:
        raise UserError(f"at least {LEAST_UNITS} rows must be no copies of others, but only {units} are: {advice}")
    if units == len(rows):
        return copies, ""
    return copies, f"copies, {len(rows) - units:,} in all, were kept with their rows: {advice}"


def _has_spike(counts: np.ndarray) -> bool:
    """Whether one count is commoner than chance allows, which makes k! times the kinds seen k times log-convex."""
    seen, times = np.bincount(counts.clip(max=DESIGNED + 1), minlength=DESIGNED + 2), np.arange(2, DESIGNED)
    most = np.sqrt((1 + 1 / times) * (seen[times - 1] + 1) * (seen[times + 1] + 1))
    return bool((seen[times] > most + 4.5 * np.sqrt(seen[times])).any())
