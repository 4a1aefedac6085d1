"""Classes from labels."""

import numpy as np
import pandas as pd

from pipeline.data.source import check_limits, listed, place
from pipeline.errors import UserError

MIN_CLASS = 5  # one to validate on, one to test on, and three to train on
NO_LABEL = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "?")


def label_text(labels: pd.Series) -> pd.Series:
    """Labels as trimmed text, with 1.0 as 1, and missing where there is none."""
    positions, distinct = pd.factorize(labels, use_na_sentinel=False)
    text = pd.Series(distinct).astype("str").str.normalize("NFC").str.replace(r"\s+", " ", regex=True).str.strip()
    may_be_thousands = text.str.fullmatch(r"-?[1-9]\d{0,2}[.,]000")
    text = text.where(may_be_thousands, text.str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True))
    return text.mask(text.isin(NO_LABEL)).take(positions).set_axis(labels.index)


def classes_of(labels: pd.Series) -> tuple[list[str], np.ndarray]:
    """Class names in order, and each example's class number."""
    text = label_text(labels)
    if text.isna().any():
        raise UserError(f"{place(text, int(text.isna().argmax()))} has no label")
    names = pd.Index(text.unique())
    if len(names) < 2:
        found = f"a single class, {names[0]!r}" if len(names) else "no class"
        raise UserError(f"the labels hold {found}; two or more are needed")
    check_limits("the label column (is it a measurement, not a class?)", classes=len(names))
    twins = names[names.str.casefold().duplicated(keep=False) & (names.str.len() > 1)]
    if len(twins):
        raise UserError(
            f"the labels {sorted(twins, key=str.casefold)[:2]} differ only in letter case. Spell one class one way"
        )
    numbers = pd.to_numeric(names, errors="coerce")
    names = names[np.argsort(numbers)] if numbers.notna().all() else names.sort_values()
    return list(names), names.get_indexer(text).astype(np.int64)


def check_class_sizes(classes: list[str], y: np.ndarray) -> None:
    if small := [f"{name!r} has {count}" for name, count in zip(classes, np.bincount(y)) if count < MIN_CLASS]:
        raise UserError(
            f"a class needs {MIN_CLASS} examples to be split, but {listed(small, 10)}. Remove or merge such classes"
        )
