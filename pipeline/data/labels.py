"""What labels say: classes, or amounts."""

import numpy as np
import pandas as pd

from pipeline.data.cells import as_numbers, numbers_or_text
from pipeline.data.dataset import Task, quantile_levels
from pipeline.data.numerals import decimal_mark
from pipeline.data.settings import DataSettings
from pipeline.data.source import LIMITS, Source, check_limits, listed, place
from pipeline.errors import UserError

MIN_CLASS = 5  # one to validate on, one to test on, and three to train on
FEW_CLASSES = 20  # numbers with no more distinct values than this are classes, unless data.task says otherwise
STRATA, LEAST_STRATUM = 10, 10  # of a numeric label, over which the splits are even
NO_LABEL = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "?")


def label_text(labels: pd.Series) -> pd.Series:
    """Labels as trimmed text, with 1.0 as 1, and missing where there is none."""
    positions, distinct = pd.factorize(labels, use_na_sentinel=False)
    text = pd.Series(distinct).astype("str").str.normalize("NFC").str.replace(r"\s+", " ", regex=True).str.strip()
    may_be_thousands = text.str.fullmatch(r"-?[1-9]\d{0,2}[.,]000")
    text = text.where(may_be_thousands, text.str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True))
    return text.mask(text.isin(NO_LABEL)).take(positions).set_axis(labels.index)


def task_of(cells: pd.Series, settings: DataSettings, mark: str = ".") -> Task:
    """Under `auto`, numbers are amounts only if they cannot be classes, and do not look like numbered ones."""
    if settings.task != "auto":
        return settings.task
    sizes = label_text(cells).value_counts()
    if len(sizes) <= FEW_CLASSES or (sizes.min() >= MIN_CLASS and len(sizes) <= LIMITS["classes"]):
        return "classify"
    values = numbers_or_text(cells, _mark_of(cells, settings, mark))[0].dropna()
    if values.dtype == "str":
        return "classify"
    are_counted = not (values % 1).any() and values.max() - values.min() < 1.1 * len(sizes)
    return "classify" if are_counted and len(sizes) <= LIMITS["classes"] else "regress"


def amounts_of(cells: pd.Series, settings: DataSettings, mark: str = ".") -> pd.Series:
    """Floats, and NaN where there is none."""
    mark = _mark_of(cells, settings, mark)
    values = numbers_or_text(cells, mark)[0]
    if values.dtype == "str":
        values = as_numbers(cells, mark)  # which names the first cell that is no number
    if (infinite := np.isinf(values)).any():
        raise UserError(f"the label is infinite in {place(values, int(infinite.argmax()))}")
    return values


def _mark_of(cells: pd.Series, settings: DataSettings, usual: str) -> str:
    """The labels may be a table's only fractions."""
    text = [] if pd.api.types.is_numeric_dtype(cells) else [cell for cell in cells.unique() if isinstance(cell, str)]
    return decimal_mark(pd.DataFrame(text), "", settings.decimal, usual)


def set_task(source: Source, settings: DataSettings, labelled: bool) -> None:
    """For arrays and pictures, whose labels come apart from the examples."""
    if not labelled and settings.task not in ("auto", "none"):
        raise UserError(f"data.task is {settings.task}, but {source.name} comes without labels")
    source.task = task_of(source.labels, settings) if labelled else "none"
    if source.task == "none":
        source.labels = pd.Series("", source.labels.index)
    elif source.task == "regress":
        source.labels = amounts_of(source.labels.rename("label"), settings)
        if (missing := source.labels.isna()).any():
            raise UserError(f"{place(source.labels, int(missing.argmax()))} has no label")


def strata_of(labels: pd.Series, task: Task) -> np.ndarray:
    """Numbers from 0 that stand for the label wherever classes are needed."""
    if task == "regress":
        return quantile_levels(labels.to_numpy(), int(np.clip(len(labels) // LEAST_STRATUM, 1, STRATA)))
    return pd.factorize(label_text(labels), use_na_sentinel=False)[0]


def classes_of(labels: pd.Series) -> tuple[list[str], np.ndarray]:
    """Class names in order, and each example's class number."""
    text = label_text(labels)
    if text.isna().any():
        raise UserError(f"{place(text, int(text.isna().argmax()))} has no label")
    names = pd.Index(text.unique())
    if len(names) < 2:
        found = f"a single class, {names[0]!r}" if len(names) else "no class"
        raise UserError(f"the labels hold {found}; two or more are needed")
    check_limits("the label column (if it holds amounts, set data.task to regress)", classes=len(names))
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
            f"a class needs {MIN_CLASS} examples to be split, but {listed(small, 10)}. Remove or merge such classes, "
            "or set data.task to regress if the labels are amounts"
        )
