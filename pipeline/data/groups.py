"""Which examples must stay in one split: those of one subject, and copies of each other."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from pipeline.data.cells import FEW_VALUES, as_levels
from pipeline.errors import UserError

LARGEST_JOINED = 0.1  # of the examples. A further tie that chains more than this together is not followed
COMMON_SHARE, COMMON_ROWS = 0.1, 20  # from both of which an example is a common pattern, such as "no symptoms"


def group_numbers(
    x: pd.DataFrame | np.ndarray, identifiers: Mapping[str, pd.Series], equal: str = ""
) -> tuple[np.ndarray | None, list[str]]:
    """Each example's group, or None if every one stands alone; and sentences that say what ties them.

    `equal` is what those call copies.
    """
    groups, said = None, []
    ties = {f"rows with one {name}": _numbered(values) for name, values in identifiers.items()}
    copies = _copies(x)
    if copies.max() == 0:
        raise UserError("all examples are equal, so there is nothing to learn from")
    equal = equal or ("equal rows" if isinstance(x, pd.DataFrame) else "equal examples")
    if isinstance(x, pd.DataFrame) and _repeat_by_chance(x, copies):
        said.append(f"The columns take so few values that {equal} are no copies, and they are not kept together.")
    else:
        sizes = np.bincount(copies)
        common = sizes[copies] >= max(COMMON_ROWS, COMMON_SHARE * len(x))
        if common.any():
            said.append(f"Patterns too common to be copies are not kept together ({common.sum():,} {equal}).")
        ties[f"other {equal}" if common.any() else equal] = _numbered(pd.Series(copies).mask(common))
    for what, numbers in ties.items():
        if (count := numbers.max() + 1) == len(numbers):
            continue
        joined = numbers if groups is None else _joined(groups, numbers)
        if groups is not None and np.bincount(joined).max() > max(
            LARGEST_JOINED * len(x), 2 * int(np.bincount(groups).max())
        ):
            said.append(f"Keeping {what} together as well would tie too many rows into one group, and is not done.")
            continue
        groups = joined
        said.append(f"All {what} stay in one split ({count:,} distinct).")
    return groups, said


def _numbered(values: pd.Series) -> np.ndarray:
    """From 0. A row without a value stands alone."""
    numbers = pd.factorize(values)[0]
    missing = numbers < 0
    numbers[missing] = numbers.max() + 1 + np.arange(missing.sum())
    return numbers


def _copies(x: pd.DataFrame | np.ndarray) -> np.ndarray:
    """One number for all examples with equal inputs, whatever their labels."""
    if isinstance(x, np.ndarray):
        return pd.factorize(np.array([hash(example.tobytes()) for example in x]))[0]
    # A column at a time, and only as long as some rows are still alike.
    numbers, alike = np.zeros(len(x), np.int64), np.arange(len(x))
    for _, cells in x.items():
        values = cells.iloc[alike]
        codes, distinct = pd.factorize(as_levels(values) if values.dtype == "str" else values, use_na_sentinel=False)
        refined = pd.factorize(pd.factorize(numbers[alike])[0] * len(distinct) + codes)[0]
        numbers[alike] = numbers.max() + 1 + refined
        if not len(alike := alike[np.bincount(refined)[refined] > 1]):
            break
    return pd.factorize(numbers)[0]


def _repeat_by_chance(x: pd.DataFrame, copies: np.ndarray) -> bool:
    """Whether many rows repeat, and nearly as many would with each column shuffled alone."""
    distinct = copies.max() + 1
    if distinct > 0.8 * len(x) or x.nunique().max() > max(FEW_VALUES, 0.75 * distinct):  # one column shuffles to itself
        return False
    random = np.random.default_rng(0)
    shuffled = pd.DataFrame({name: cells.array[random.permutation(len(x))] for name, cells in x.items()})
    return bool(len(x) - _copies(shuffled).max() - 1 >= 0.75 * (len(x) - distinct))


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The smallest groups that part no group of either kind."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    size = first.max() + second.max() + 2
    links = coo_array((np.ones(len(first), bool), (first, first.max() + 1 + second)), (size, size))
    return pd.factorize(connected_components(links, directed=False)[1][first])[0]
