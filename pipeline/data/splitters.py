"""Three ways to part rows into train, validation and test. Each takes row numbers and gives row numbers."""

import warnings
from fractions import Fraction

import numpy as np
import pandas as pd

MAX_FOLDS = 20
BUNDLES = 400  # scikit-learn places groups one by one, so that more of them are first bundled
DRAWS = 50


def by_class(y: np.ndarray, validation: float, test: float, random: np.random.Generator) -> list[np.ndarray]:
    """Every class has a row in every split that has a share, which scikit-learn does not promise."""
    parts: list[list[np.ndarray]] = [[], [], []]
    order = random.permutation(len(y))
    order = order[np.argsort(y[order], kind="stable")]
    for rows in np.split(order, np.cumsum(np.bincount(y))[:-1]):
        held = [max(1, round(share * len(rows))) if share and len(rows) > 2 else 0 for share in (test, validation)]
        for part, chosen in zip(parts[::-1], np.split(rows, np.cumsum(held))):
            part.append(chosen)
    return [np.concatenate(part) for part in parts]


def by_group(
    y: np.ndarray, groups: np.ndarray, validation: float, test: float, random: np.random.Generator
) -> list[np.ndarray]:
    """Whole groups, with the classes as even as they allow."""
    held = _held_out(y, groups, test, random)
    rest = np.flatnonzero(~held)
    to_validate = _held_out(y[rest], groups[rest], validation / (1 - test), random)
    return [rest[~to_validate], rest[to_validate], np.flatnonzero(held)]


def by_time(times: np.ndarray, validation: float, test: float) -> list[np.ndarray]:
    """The latest rows are the test split. Rows of one time stay together."""
    from sklearn.model_selection import train_test_split

    rest = np.argsort(times, kind="stable")
    parts: list[np.ndarray] = []
    for share in (test, validation / (1 - test)):
        cut = len(rest)
        if share and len(rest) > 1:
            earlier, later = train_test_split(rest, test_size=max(1, round(share * len(rest))), shuffle=False)
            edges = [int(np.searchsorted(times[rest], times[later[0]], side)) for side in ("left", "right")]  # type: ignore[call-overload]
            inner = [edge for edge in edges if 0 < edge < len(rest)]
            cut = min(inner, key=lambda edge: abs(edge - len(earlier)), default=len(rest))
        rest, parts = rest[:cut], [rest[cut:], *parts]
    return [rest, *parts]


def _held_out(y: np.ndarray, groups: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    """A mask of whole groups with about this share of each class. A class's only group is never among them."""
    from sklearn.model_selection import StratifiedGroupKFold

    held = np.zeros(len(y), bool)
    alone = pd.Series(groups).groupby(y).transform("nunique").to_numpy() == 1
    rows = np.flatnonzero(~np.isin(groups, groups[alone]))
    y, groups = y[rows], pd.factorize(groups[rows])[0]
    most = min(MAX_FOLDS, groups.max(initial=0) + 1, np.bincount(y).max(initial=0))
    if not share or most < 2:
        return held
    fraction = max(Fraction(share).limit_denominator(int(most)), Fraction(1, int(most)))
    fraction = min(fraction, Fraction(int(most) - 1, int(most)))
    bundles = _bundled(y, groups, fraction.denominator, random)
    bundles = random.permutation(bundles.max() + 1)[bundles]  # its own shuffle unevens the classes in scikit-learn 1.6
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of classes smaller than the folds
        folds = [fold for _, fold in StratifiedGroupKFold(fraction.denominator).split(y, y, bundles)]

    sizes = np.bincount(y)
    counts = np.array([np.bincount(y[fold], minlength=len(sizes)) for fold in folds])[:, sizes > 0]

    def flaws(chosen: np.ndarray) -> tuple[int, int, int]:
        taken = counts[chosen].sum(0)
        off = abs(taken.sum() / (float(fraction) * len(y)) - 1)
        return int((taken == counts.sum(0)).sum()), int((taken == 0).sum()), int(4 * off)

    best = min((random.permutation(len(folds))[: fraction.numerator] for _ in range(DRAWS)), key=flaws)
    taken = np.concatenate([folds[fold] for fold in best])
    if most == MAX_FOLDS and share < 0.75 * fraction:  # a share finer than the folds
        taken = taken[finer] if (finer := _held_out(y[taken], groups[taken], share / fraction, random)).any() else taken
    held[rows[taken]] = True
    return held


def _bundled(y: np.ndarray, groups: np.ndarray, folds: int, random: np.random.Generator) -> np.ndarray:
    """The groups of each class, dealt at random into a few bundles. A group counts to its rarest class."""
    if groups.max() < BUNDLES:
        return groups
    rarity = np.argsort(np.argsort(np.bincount(y)))
    classes = pd.Series(rarity[y]).groupby(groups).min().iloc[random.permutation(groups.max() + 1)]
    each = folds * max(1, BUNDLES // (folds * len(rarity)))
    return (classes * each + classes.groupby(classes).cumcount() % each).sort_index().to_numpy()[groups]
