"""Classes from labels, and stratified, seeded splits."""

import numpy as np
import pandas as pd

from pipeline.data.source import check_limits
from pipeline.errors import UserError

MIN_CLASS = 5  # one to validate on, one to test on, and three to train on
NO_LABEL = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "?")


def label_text(labels: pd.Series) -> pd.Series:
    """Labels as trimmed text, with 1.0 as 1, and missing where there is none."""
    positions, distinct = pd.factorize(labels, use_na_sentinel=False)
    text = pd.Series(distinct).astype("str").str.normalize("NFC").str.replace(r"\s+", " ", regex=True).str.strip()
    text = text.str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)
    return text.mask(text.isin(NO_LABEL)).take(positions).set_axis(labels.index)


def classes_of(labels: pd.Series) -> tuple[list[str], np.ndarray]:
    """Class names in order, and each example's class number."""
    text = label_text(labels)
    if text.isna().any():
        raise UserError(f"example {text.isna().idxmax()} has no label")
    counts = text.value_counts()
    if len(counts) < 2:
        raise UserError(
            f"the labels hold {f'a single class, {counts.index[0]!r}' if len(counts) else 'no class'}; two or "
            "more are needed"
        )
    check_limits("the label column (is it a measurement, not a class?)", classes=len(counts))
    twins = counts.index[counts.index.str.casefold().duplicated(keep=False) & (counts.index.str.len() > 1)]
    if len(twins):
        raise UserError(
            f"the labels {sorted(twins, key=str.casefold)[:2]} differ only in letter case. Spell one class one way"
        )
    if len(small := counts[counts < MIN_CLASS]):
        listed = ", ".join(f"{name!r} has {count}" for name, count in small.head(10).items())
        raise UserError(f"a class needs {MIN_CLASS} examples to be split, but {listed}. Remove or merge such classes")
    numbers = pd.to_numeric(counts.index, errors="coerce")
    names = list(counts.index[np.argsort(numbers)]) if numbers.notna().all() else sorted(counts.index)
    return names, pd.Index(names).get_indexer(text).astype(np.int64)


def split_rows(y: np.ndarray, validation: float, test: float, seed: int, test_rows: int = 0) -> list[np.ndarray]:
    """Shuffled row numbers of train, validation and test. The last `test_rows`, if any, are the test split."""
    random = np.random.default_rng(seed)
    free = len(y) - test_rows
    parts: list[list[np.ndarray]] = [[], [], [np.arange(free, len(y))]]
    order = random.permutation(free)
    order = order[np.argsort(y[order], kind="stable")]
    for rows in np.split(order, np.cumsum(np.bincount(y[:free]))[:-1]):
        held = [max(1, round(share * len(rows))) if share else 0 for share in (0 if test_rows else test, validation)]
        for part, chosen in zip(parts[::-1], np.split(rows, np.cumsum(held))):
            part.append(chosen)
    return [random.permutation(np.concatenate(part)) for part in parts]
