"""What a reader should know of the data before trusting an error: wild values, and columns that give the label away."""

import numpy as np
import pandas as pd

from pipeline.data.cells import as_levels
from pipeline.data.dataset import quantile_levels
from pipeline.data.source import TRAIN, VAL, Source, listed, place
from pipeline.data.splits import Splits
from pipeline.data.wild import NUMBERS, PIXELS, wild_among

SAMPLE_ROWS = 5000  # of each split
ROWS_A_BIN = 5
FEW_WILD = 0.25  # of the labels. More are the data itself
NEAR_RANKS = 0.98  # as a rank correlation with a numeric label
NEARLY = 0.1  # of the balanced error of guessing


def wild_note(source: Source) -> list[str]:
    if isinstance(source.x, pd.DataFrame):
        parts = {str(name): cells.to_numpy() for name, cells in source.x.select_dtypes("number").items()}
    elif source.kind == "series":
        parts = {f"channel {number}": source.x[:, number] for number in range(source.x.shape[1])}
    else:
        parts = {"the pixels": source.x}
    found = []
    for name, values in parts.items():
        if (wild := wild_among(values, PIXELS if source.kind == "image" else NUMBERS)) is not None:
            first = np.unravel_index(wild.argmax(), wild.shape)
            others = f" and {count - 1:,} more" if (count := np.count_nonzero(wild)) > 1 else ""
            found.append(f"{name} ({values[first]:g} in {place(source.labels, int(first[0]))}{others})")
    notes = [f"Wild values, which are clipped: {listed(found)}."] if found else []
    wild = wild_among(source.labels.to_numpy(), NUMBERS) if source.task == "regress" else None
    if wild is not None and wild.mean() < FEW_WILD:
        example = f"{source.labels.iloc[wild.argmax()]:g} in {place(source.labels, int(wild.argmax()))}"
        notes.append(
            f"Labels far from all others: {np.count_nonzero(wild):,}, such as {example}. They are kept, and dominate "
            "every squared error: empty them if they stand for a missing value, or take the label's logarithm."
        )
    return notes


def deciding_columns(table: pd.DataFrame, splits: Splits) -> dict[str, float]:
    """The columns that nearly decide the label alone, with their score on validation, highest first."""
    train, val = (splits.rows[split][:SAMPLE_ROWS] for split in (TRAIN, VAL))
    if not splits.classes:
        ranks = table.iloc[val].select_dtypes("number").reset_index(drop=True).rank()
        with np.errstate(invalid="ignore", divide="ignore"):  # of constant columns, and where there are no labels
            scores = ranks.corrwith(pd.Series(splits.y[val]).rank()).abs()
        return scores[scores >= NEAR_RANKS].sort_values(ascending=False).to_dict()
    rows, classes = np.concatenate([train, val]), len(splits.classes)
    y, truth = splits.y[train], splits.y[val]
    sizes = np.bincount(truth, minlength=classes)
    bins = min(max(200, 4 * classes), max(classes, len(train) // ROWS_A_BIN))
    found = {}
    for name, cells in table.iloc[rows].items():
        codes = _binned(cells, len(train), bins)
        votes = np.bincount(codes[: len(train)] * classes + y, minlength=(codes.max() + 1) * classes).reshape(
            -1, classes
        )
        right = (votes / np.maximum(votes.sum(0), 1)).argmax(1)[codes[len(train) :]] == truth
        balanced = np.mean(np.bincount(truth, right, classes)[sizes > 0] / sizes[sizes > 0])
        # Also against the commonest class, or a few lucky hits on a rare one would do.
        beats_commonest = 1 - right.mean() <= (1 - sizes.max() / len(truth)) / 2
        if 1 - balanced <= NEARLY * (1 - 1 / np.count_nonzero(sizes)) and beats_commonest:
            found[str(name)] = float(balanced)
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def _binned(cells: pd.Series, fitted: int, bins: int) -> np.ndarray:
    """Levels, or bins that are equally full among the first `fitted` rows. Missing numbers get one of their own."""
    if cells.dtype == "str":
        return pd.factorize(as_levels(cells))[0]
    values = np.nan_to_num(cells.to_numpy(np.float64), nan=np.inf)
    distinct = np.unique(values[:fitted])
    if len(distinct) > bins:
        return quantile_levels(values, bins, values[:fitted])
    return np.searchsorted(distinct[1:], values, "right")
