"""Tells the columns that number or name the rows. They leak the label, and where they repeat they tie rows together."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from pipeline.data.cells import FEW_VALUES, folded
from pipeline.data.encoding import MAX_LEVELS
from pipeline.data.labels import label_text

_STUDIED = "subject|subj|patient|participant"
_OTHERS = (
    "person|individual|respondent|user|customer|client|employee|student|child|household|donor|animal|mouse|speaker|"
    "writer|player"
)
_NUMBERED = r"[-.]?(id|identifier|no|nr|num|number|code|key|name|#)\.?"
SUBJECT_NAME = rf"({_STUDIED})({_NUMBERED})?|({_OTHERS}){_NUMBERED}|id"  # folded; an identifier even of a few
IDENTIFIER_NAME = rf"(?i:(^|[\W_])(id|uuid)$|^id[\W_]|^unnamed: |^__index|^#$|^({_OTHERS}|[psu]id)$)|[a-z]I[dD]$"
COUNTER_NAME = r"(?i:(^|[\W_])(key|index|idx|row|nr)\.?$|[\W_]no\.?$)|^[Nn]o\.?$"  # or a measurement, if it repeats
MEASUREMENT_NAME = r"(?i)(^|[\W_])(age|weight|height|length|width|mass|dose|price|score|temperature)([\W_]|$)"
FEW_SUBJECTS = 5
LARGEST_GROUP = 1 / 3  # of the rows. A value that is commoner is a category, or stands for a missing one
SHUFFLED_COUNT = 100  # rows from which distinct, dense numbers are no accident, wherever they start
SAMPLE_ROWS = 50_000
WITNESSES = 20


def is_subject_name(name: str) -> bool:
    return bool(re.fullmatch(SUBJECT_NAME, folded(name)))


def is_named_identifier(cells: pd.Series) -> bool:
    """By its name, such as person_id, or by values such as P001."""
    name = str(cells.name)
    if not (is_subject_name(name) or re.search(IDENTIFIER_NAME, name)):
        return cells.dtype == "str" and _are_serial_codes(cells)
    if pd.api.types.is_float_dtype(cells) and (cells.dropna() % 1).any():
        return False
    distinct = pd.Series(label_text(cells).dropna().unique())
    numbered_subjects = is_subject_name(name) and len(distinct) >= FEW_SUBJECTS and distinct.str.contains(r"\d").all()
    return len(distinct) > min(FEW_VALUES, len(cells) - 1) or bool(numbered_subjects)


def _are_serial_codes(cells: pd.Series) -> bool:
    distinct = pd.Series(cells.iloc[:: max(1, len(cells) // SAMPLE_ROWS)].dropna().unique()).str.strip()
    if len(distinct) <= FEW_VALUES or not distinct.str.fullmatch(r"[A-Za-z]+[-_ ]?\d+").all():
        return False
    prefixes = distinct.str.replace(r"[\d\W_]", "", regex=True).str.lower().unique()
    # Region 1 to Region 20 are categories.
    return len(prefixes) == 1 and (
        len(distinct) > MAX_LEVELS or prefixes[0] in ("p", "s", "sub") or is_subject_name(prefixes[0])
    )


def is_row_order(values: pd.Series, y: np.ndarray) -> bool:
    """Whether these numbers count the rows, or follow a file's order in which the classes come in blocks."""
    name, present = str(values.name), values.dropna().to_numpy()
    steps = np.diff(present)
    in_order = bool((steps >= 0).all() or (steps <= 0).all())
    whole = not (present != present.round()).any()
    if re.search(MEASUREMENT_NAME, name) or not (in_order or whole):
        return False
    distinct = len(pd.unique(present))
    if distinct <= min(FEW_VALUES, len(values) - 1):
        return False
    if whole and re.search(COUNTER_NAME, name) and distinct > len(present) / 2:
        return True
    seldom_repeats = distinct >= 0.9 * len(present)
    if not in_order:
        dense = bool(np.ptp(present) < 1.5 * len(present))
        return seldom_repeats and dense and (present.min() in (0, 1) or len(present) >= SHUFFLED_COUNT)
    if (whole and seldom_repeats) or np.allclose(steps, steps[0], atol=0):
        return True
    if not y.any():
        return False  # no label, which the order could leak
    changes, shares = np.count_nonzero(np.diff(y)), np.bincount(y) / len(y)
    by_chance = len(y) * (1 - shares @ shares)
    return bool(changes < 2 * len(shares) or (seldom_repeats and changes < by_chance / 2))


def can_group(cells: pd.Series) -> bool:
    counts = cells.value_counts()
    return len(counts) > 0 and 1 < counts.iloc[0] <= LARGEST_GROUP * len(cells)


def hidden_identifier(columns: pd.DataFrame, y: np.ndarray, unlikely: Collection[str]) -> str | None:
    """The column, if any, whose equal values mark rows of one subject, whatever its name.

    Rows with equal values of a measurement are hardly more alike than rows with neighbouring values. Rows with equal
    values of an identifier are far more alike: in their label, or in many other columns. The
    `unlikely` columns are tried last.
    """
    rows = np.random.default_rng(0).permutation(len(columns))[:SAMPLE_ROWS]
    sample = columns.iloc[rows]
    candidates = {name: count for name, values in sample.items() if (count := _repeating_values(values))}
    if not candidates:
        return None
    distinct_rows = ~pd.util.hash_pandas_object(sample, index=False).duplicated().to_numpy()  # copies are alike anyway
    sample, labels = sample[distinct_rows], pd.Series(y[rows][distinct_rows]).astype("str")
    witnesses = {name: _Witness(sample[name]) for name in sample.columns[:: max(1, sample.shape[1] // WITNESSES)]}
    label = _Witness(labels)
    for name in sorted(candidates, key=lambda name: (name in unlikely, -candidates[name])):
        triples = _neighbours(sample[name])
        telling = [witness.tells(triples) for other, witness in witnesses.items() if other != name]
        if (label.tells(triples) or sum(telling) >= max(2, len(telling) / 3)) and can_group(columns[name]):
            return name
    return None


def _repeating_values(values: pd.Series) -> int:
    """How many values the column has, if it could be an identifier that repeats."""
    is_text = values.dtype == "str"
    if not is_text and ((values.dropna() % 1).any() or re.search(MEASUREMENT_NAME, str(values.name))):
        return 0
    distinct = values.nunique()
    return distinct if (MAX_LEVELS if is_text else FEW_VALUES) < distinct < values.count() else 0


def _neighbours(values: pd.Series) -> np.ndarray:
    """(3, repeated values): two rows with the value, and one with the value before it."""
    codes = pd.factorize(values, sort=True)[0]
    order = np.argsort(codes, kind="stable")[np.count_nonzero(codes < 0) :]
    ranked = codes[order]
    starts = 1 + np.flatnonzero((ranked[:-2] != ranked[1:-1]) & (ranked[1:-1] == ranked[2:]))
    return order[np.stack([starts, starts + 1, starts - 1])]


class _Witness:
    """A column by which rows are more or less alike."""

    def __init__(self, values: pd.Series) -> None:
        self.ordered = values.dtype != "str"
        self.codes = pd.factorize(values, sort=self.ordered)[0]

    def tells(self, triples: np.ndarray) -> bool:
        """Whether rows of equal values differ under a quarter as much as neighbours, and beyond doubt."""
        own, *others = self.codes[triples]
        within, across = (np.abs(own - other) if self.ordered else (own != other).astype(int) for other in others)
        signs = np.sign(across - within)
        return bool(within.sum() < across.sum() / 4 and signs.sum() >= 4 * np.sqrt(np.count_nonzero(signs)))
