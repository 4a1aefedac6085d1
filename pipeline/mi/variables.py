"""Reads the arguments of `estimate`: numbers, classes, or a table of both."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pipeline.errors import UserError

MIN_ROWS, MAX_COLUMNS = 100, 4096
MAX_CLASSES, ROWS_A_CLASS = 4096, 4
FRACTIONAL_CLASSES = 100  # a column of fractions with more values than this is a measurement
FEW_LEVELS, FEW_COLUMNS = 16, 16  # whole numbers within both limits are also read as classes, column by column
INDICATORS = 256  # of one column, at most


@dataclass(frozen=True)
class Variable:
    """Columns are standardised, in float64."""

    numbers: Tensor  # (rows, columns)
    ranked: Tensor  # the same as normal scores
    indicators: Tensor  # of the classes of single columns
    sizes: Tensor  # normal scores of each row's size: (rows, 2), or (rows, 0) for a single number
    classes: Tensor | None  # each row's, if all rows fall into classes
    is_cut: bool  # whether rare classes of a column have no indicator

    @cached_property
    def values(self) -> Tensor:
        return torch.cat([self.numbers, self.indicators], 1)

    @cached_property
    def scores(self) -> Tensor:
        return torch.cat([self.ranked, self.indicators], 1)

    def beside(self, other: "Variable") -> "Variable":
        """Both as one. Whole numbers that were classes alone stay so."""
        indicators, classes = [self.indicators, other.indicators], None
        for each in (self, other):
            if each.classes is not None and each.numbers.shape[1] == 1 and not each.indicators.shape[1]:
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
    return [_variable(name, table, device) for name, table in tables.items()]


def _variable(name: str, table: pd.DataFrame, device: torch.device) -> Variable:
    empty = torch.empty(len(table), 0, dtype=torch.float64)
    numbers, ranked, indicators = [], [], [empty]
    entropy, is_cut = 0.0, False  # the sum of the columns' own
    for label, column in table.items():
        is_number = column.dtype.kind in "biuf"
        array = column.to_numpy(np.float64) if is_number else pd.factorize(column)[0]
        levels, position, counts = np.unique(array, return_inverse=True, return_counts=True)
        is_whole = bool((levels == levels.round()).all())
        if is_whole or len(levels) <= FRACTIONAL_CLASSES:
            entropy -= float(counts @ np.log(counts / len(table))) / len(table)
        else:
            entropy = math.inf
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
    classes = None
    if entropy <= math.log(len(table) / ROWS_A_CLASS) and (rows := row_numbers(table)).max() < MAX_CLASSES:
        classes = torch.tensor(rows, device=device)
    plain, scores = (torch.stack(columns).T.contiguous() if columns else empty for columns in (numbers, ranked))
    sizes = _sizes(plain, scores).to(device)
    return Variable(plain.to(device), scores.to(device), torch.cat(indicators, 1).to(device), sizes, classes, is_cut)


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
