"""Reads the arguments of `estimate`: numbers, classes, or a table of both."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pipeline.errors import UserError
from pipeline.mi.repeats import is_stepped, meeting_chance

MIN_ROWS, MAX_COLUMNS = 100, 4096
MAX_CLASSES, ROWS_A_CLASS = 4096, 2
FRACTIONAL_CLASSES = 100  # fractions with more values are classes only beside other classes
MEETINGS = 3  # times as often as independent columns would, rows may be equal by chance
FEW_LEVELS, FEW_COLUMNS = 16, 16  # whole numbers within both limits are also read as classes, column by column
INDICATORS = 256  # of one column, at most
ROWS_AN_INDICATOR = 20


@dataclass(frozen=True)
class Variable:
    """Columns are standardised, in float64."""

    numbers: Tensor  # (rows, columns)
    ranked: Tensor  # the same as normal scores
    indicators: Tensor  # of the classes of single columns
    sizes: Tensor  # normal scores of each row's size: (rows, 2), or (rows, 0) for a single number
    classes: Tensor | None  # each row's, if all rows fall into classes
    is_cut: bool  # whether rare classes of a column have no indicator
    columns: int
    is_coarse: bool  # whether chance can explain how often its rows repeat
    is_rounded: bool  # whether a column has many fractions

    @cached_property
    def values(self) -> Tensor:
        return torch.cat([self.numbers, self.indicators], 1)

    @cached_property
    def scores(self) -> Tensor:
        return torch.cat([self.ranked, self.indicators], 1)

    def beside(self, other: "Variable") -> "Variable":
        """Both as one. Whole numbers that were classes alone stay so, if each has enough rows."""
        indicators, classes = [self.indicators, other.indicators], None
        for each in (self, other):
            is_bare = each.numbers.shape[1] == 1 and not each.indicators.shape[1]
            if is_bare and each.classes is not None and each.classes.max() < len(each.classes) / ROWS_AN_INDICATOR:
                indicators.append(_indicators(each.classes))
        if self.classes is not None and other.classes is not None:
            classes = (self.classes * MAX_CLASSES + other.classes).unique(return_inverse=True)[1]
        return Variable(
            torch.cat([self.numbers, other.numbers], 1),
            torch.cat([self.ranked, other.ranked], 1),
            torch.cat(indicators, 1),
            torch.cat([self.sizes, other.sizes], 1),
            classes if classes is not None and classes.max() < MAX_CLASSES else None,
            self.is_cut or other.is_cut,
            self.columns + other.columns,
            self.is_coarse and other.is_coarse,
            self.is_rounded or other.is_rounded,
        )


def table_of(name: str, values: Any) -> pd.DataFrame:
    """Every row is flattened. Each column is of numbers, or else of classes."""
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        values = (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    if isinstance(values, pd.DataFrame | pd.Series | pd.Categorical):
        table = pd.DataFrame(values)
    else:
        try:
            array = np.asarray(values)
        except ValueError as error:
            raise UserError(f"{name} must have rows of one length: {error}") from None
        if array.ndim == 0:
            raise UserError(f"{name} must be an array, a list or a DataFrame, not a {type(values).__name__}")
        table = pd.DataFrame(array.reshape(len(array), math.prod(array.shape[1:])), copy=False)
    if len(table) < MIN_ROWS:
        raise UserError(f"{name} needs at least {MIN_ROWS} rows, but its shape is {table.shape}")
    if not 0 < table.shape[1] <= MAX_COLUMNS:
        raise UserError(f"{name} has {table.shape[1]} dimensions; 1 to {MAX_COLUMNS} are allowed")
    columns = [_checked(name, column) for _, column in table.items()]
    return pd.DataFrame(dict(enumerate(columns)), copy=False).set_axis(table.columns, axis=1)


def paired_tables(**arguments: Any) -> dict[str, pd.DataFrame]:
    """Of those that are not None. Rows pair by position, so indexes must not say otherwise."""
    indexes = {name: each.index for name, each in arguments.items() if isinstance(each, pd.DataFrame | pd.Series)}
    for (name, index), (other, second) in pairwise(indexes.items()):
        if not index.equals(second) and index.is_unique and len(index) == len(second) and index.isin(second).all():
            raise UserError(
                f"{name} and {other} have one index in two orders. Sort both, or pair them by position with .to_numpy()"
            )
    return {name: table_of(name, each) for name, each in arguments.items() if each is not None or name in ("x", "y")}


def _checked(name: str, column: pd.Series) -> pd.Series:
    column = column.reset_index(drop=True)
    missing = column.isna()
    if column.dtype.kind in "mM":
        column = (column - column.min()).dt.total_seconds()
    elif column.dtype.kind == "c":
        raise UserError(f"{name} holds complex numbers: give their real and imaginary parts as columns")
    elif column.dtype.kind not in "biuf" and not isinstance(column.dtype, pd.CategoricalDtype):
        if not column.map(np.ndim).eq(0).all():
            raise UserError(f"{name} has lists in column {column.name!r}: stack them into an array")
        numbers = pd.to_numeric(column, errors="coerce")
        column = numbers if numbers[~missing].notna().all() else column.astype(str)
    if column.dtype.kind == "f":
        missing = ~np.isfinite(column.to_numpy(float, na_value=np.nan))
    if missing.any():
        raise UserError(f"{name} holds NaN, missing or infinite values, first in row {np.argmax(missing)}")
    return column


def row_numbers(table: pd.DataFrame) -> np.ndarray:
    """The same for equal rows."""
    return pd.factorize(pd.util.hash_pandas_object(table, index=False))[0]


def variables_of(tables: Mapping[str, pd.DataFrame], device: torch.device) -> list[Variable]:
    variables = [_variable(name, table, device) for name, table in tables.items()]
    if all(each.classes is not None for each in variables):
        return variables
    return [replace(each, classes=None) if each.is_rounded else each for each in variables]


def _variable(name: str, table: pd.DataFrame, device: torch.device) -> Variable:
    empty = torch.empty(len(table), 0, dtype=torch.float64)
    numbers, ranked, indicators = [], [], [empty]
    stepped: list[np.ndarray] = []  # such columns' counts
    is_cut = is_rounded = False
    for label, column in table.items():
        is_number = column.dtype.kind in "biuf"
        array = column.to_numpy(np.float64) if is_number else pd.factorize(column)[0]
        levels, position, counts = np.unique(array, return_inverse=True, return_counts=True)
        is_whole = bool((levels == levels.round()).all())
        is_rounded |= not is_whole and len(levels) > FRACTIONAL_CLASSES
        if is_stepped(levels, counts):
            stepped.append(counts)
        if is_number:
            numbers.append(standardised(torch.tensor(array)))
            ranked.append(_normal_scores(numbers[-1], position, counts))
        elif len(levels) > len(table) / 2:
            raise UserError(
                f"{name}'s column {label!r} has {len(levels):,} different texts in {len(table):,} rows, so they are "
                "neither classes nor all numbers. Convert the column, or leave it out"
            )
        if not is_number or (is_whole and 2 < len(levels) <= FEW_LEVELS and table.shape[1] <= FEW_COLUMNS):
            indicators.append(_indicators(torch.from_numpy(position)))
            is_cut |= len(levels) > INDICATORS
        if sum(part.shape[1] for part in indicators) > MAX_COLUMNS:
            raise UserError(f"{name}'s columns have more than {MAX_COLUMNS} classes in all")
    classes, is_coarse = None, False
    if len(stepped) == table.shape[1]:
        counts = np.bincount(rows := row_numbers(table))
        is_small = sum(map(_entropy, stepped)) <= math.log(len(table) / ROWS_A_CLASS)
        is_coarse = is_small or meeting_chance(counts) <= MEETINGS * math.prod(map(meeting_chance, stepped))
        if is_coarse and len(counts) <= min(MAX_CLASSES, len(table) / ROWS_A_CLASS):
            classes = torch.tensor(rows, device=device)
    plain, scores = (torch.stack(columns).T.contiguous() if columns else empty for columns in (numbers, ranked))
    plain, scores, marks, sizes = (
        t.to(device) for t in (plain, scores, torch.cat(indicators, 1), _sizes(plain, scores))
    )
    return Variable(plain, scores, marks, sizes, classes, is_cut, table.shape[1], is_coarse, is_rounded)


def _entropy(counts: np.ndarray) -> float:
    return -float(counts @ np.log(counts / counts.sum()) / counts.sum())


def standardised(values: Tensor) -> Tensor:
    values = values / values.abs().amax(0).clamp_min(1e-300)  # or squares could overflow
    return (values - values.mean(0)) / values.std(0).clamp_min(1e-15)


def _indicators(classes: Tensor) -> Tensor:
    commonest = classes.bincount().argsort(descending=True, stable=True)[:INDICATORS]
    return standardised((classes.unsqueeze(1) == commonest).double())


def _normal_scores(plain: Tensor, position: np.ndarray, counts: np.ndarray) -> Tensor:
    scores = torch.special.ndtri(torch.from_numpy((counts.cumsum() - counts / 2) / len(plain)))[position]
    scores = standardised(scores)
    # A column that is normal already stays as it is: the noise of ranks would hide a fine linear relation.
    return plain if (scores - plain).square().mean() < 15 / len(plain) else scores


def _sizes(plain: Tensor, scores: Tensor) -> Tensor:
    """Heavy-tailed data shares much through a row's overall size. That is taken in scores, and in the data's units."""
    if plain.shape[1] < 2:
        return plain[:, :0]
    typical = slice(None, None, 1 + len(plain) // 2000)
    deviations = np.abs(plain.numpy() - np.median(plain.numpy()[typical], 0))
    deviations /= np.maximum(np.quantile(deviations[typical], 0.75, axis=0), 1e-100)
    sizes = [np.log1p(np.linalg.norm(rows, axis=1)) for rows in (scores.numpy(), deviations)]
    ranks = [np.unique(size, return_inverse=True, return_counts=True)[1:] for size in sizes]
    return torch.stack([_normal_scores(standardised(torch.tensor(s)), *r) for s, r in zip(sizes, ranks)], 1)
