"""Turns raw examples into a network's input, by a recipe that was fitted on the training split alone.

The recipe is plain JSON. It travels with a saved model, so that predictions see what training saw.
"""

from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
import torch

from pipeline.data.numerals import read_numbers
from pipeline.errors import UserError

_SPELLINGS = ("", "NA", "N/A", "NaN", "null", "None", "?", "-", "--", "–", "—", ".", "#N/A", "<NA>", "n.a.", "missing")
MISSING = sorted({variant for word in _SPELLINGS for variant in (word, word.lower(), word.upper())})
MAX_LEVELS = 32  # of a text column; rarer values get no input of their own
TRUTH = {"false": "0", "true": "1"}
CLIP = 10.0  # standard deviations: one wild cell must not throw a whole run


def fit_table(table: pd.DataFrame, train_rows: np.ndarray, decimal: str) -> dict[str, Any]:
    """Numbers are standardised, and text becomes one input for each of its commonest values."""
    columns: list[dict[str, Any]] = []
    for name, column in table.items():
        values = column.iloc[train_rows]
        if pd.api.types.is_numeric_dtype(values):
            values = values.astype(np.float64)
            # A column of one number and blanks is a tick box, which the median would make constant.
            fill = float(values.median()) if values.min() < values.max() else 0.0
            filled = values.fillna(fill)
            columns.append(
                {"name": name, "fill": fill, "mean": float(filled.mean()), "scale": float(filled.std(ddof=0))}
            )
        else:
            counts = _text(values).value_counts().sort_index().sort_values(ascending=False, kind="stable")
            columns.append({"name": name, "levels": sorted(counts.index[:MAX_LEVELS])})
    return {"columns": columns, "decimal": decimal}


def fit_series(train: np.ndarray) -> dict[str, Any]:
    mean, scale = np.nanmean(train, (0, 2), np.float64), np.nanstd(train, (0, 2), np.float64)
    return {"shape": train.shape[1:], "mean": mean.tolist(), "scale": np.where(scale > 0, scale, 1).tolist()}


def fit_images(train: np.ndarray, size: tuple[int, int]) -> dict[str, Any]:
    low, high = (0, 255) if train.dtype == np.uint8 and train.max() > 127 else (np.nanmin(train), np.nanmax(train))
    return {"shape": (train.shape[1], *size), "low": float(low), "high": float(high if high > low else low + 1)}


def width(recipe: Mapping[str, Any]) -> int:
    if "columns" not in recipe:
        return int(np.prod(recipe["shape"]))
    return sum(len(column.get("levels", [0])) for column in recipe["columns"])


def encode(recipe: Mapping[str, Any], raw: Any) -> np.ndarray:
    if "columns" in recipe:
        return _encode_table(recipe, raw)
    x, shape = np.asarray(raw), tuple(recipe["shape"])
    if "low" in recipe:
        x = images_for(recipe, x)
        if x.shape[1] != shape[0]:
            raise UserError(f"the images have {x.shape[1]} channels, but the model was trained on {shape[0]}")
        scale = recipe["high"] - recipe["low"]
        parts = np.array_split(x, max(1, x.size // 2**22))
        parts = [np.nan_to_num((part.astype(np.float32) - recipe["low"]) / scale).clip(0, 1) for part in parts]
        return np.concatenate([resize(part, shape[1:]) for part in parts])
    x = x.transpose(0, 2, 1) if x.shape[1:] == shape[::-1] != shape else x
    if x.shape[1:] != shape:
        raise UserError(f"each series must have the shape {shape}, not {x.shape[1:]}")
    standard = (x - np.array(recipe["mean"])[:, None]) / np.array(recipe["scale"])[:, None]
    return np.nan_to_num(standard).clip(-CLIP, CLIP).astype(np.float32)


def images_for(recipe: Mapping[str, Any], x: np.ndarray) -> np.ndarray:
    """Channels come last in `x` unless its second axis has the recipe's count of them."""
    return as_images(x, channels_last=x.ndim == 4 and x.shape[1] != recipe["shape"][0])


def as_images(x: np.ndarray, channels_last: bool) -> np.ndarray:
    """(n, channels, height, width), from that, from (n, height, width), or from channels last."""
    if x.ndim not in (3, 4):
        raise UserError(f"a batch of images has 3 or 4 axes, but this has the shape {x.shape}")
    if x.ndim == 3:
        return x[:, None]
    return x.transpose(0, 3, 1, 2) if channels_last else x


def resize(images: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Each new pixel is the mean of the pixels it covers."""
    return torch.nn.functional.adaptive_avg_pool2d(torch.from_numpy(images), (size[0], size[1])).contiguous().numpy()


def _encode_table(recipe: Mapping[str, Any], raw: Any) -> np.ndarray:
    names = [column["name"] for column in recipe["columns"]]
    if isinstance(raw, pd.DataFrame) and (not isinstance(raw.columns, pd.RangeIndex) or "0" in names):
        frame = raw.rename(columns=lambda name: str(name).strip())
        if repeated := [name for name in frame.columns[frame.columns.duplicated()] if name in names]:
            raise UserError(f"two columns are named {repeated[0]!r}")
        if absent := [name for name in names if name not in frame]:
            raise UserError(f"the table lacks the columns {absent}")
    elif np.ndim(raw) == 2 and np.shape(raw)[1] == len(names):
        frame = pd.DataFrame(raw).set_axis(names, axis=1)
    else:
        raise UserError(f"expected a DataFrame, or rows of {len(names)} values, not the shape {np.shape(raw)}")
    frame = frame.reset_index(drop=True)
    x, position = np.empty((width(recipe), len(frame)), np.float32), 0
    for column in recipe["columns"]:
        values = frame[column["name"]]
        if "levels" in column:
            block = _one_hot(values, column["levels"])
        else:
            numbers = _numbers(values, recipe.get("decimal", ".")).fillna(column["fill"]).to_numpy()
            # A column that was constant in training stays at 0: its weights never learned anything.
            block = ((numbers - column["mean"]) / (column["scale"] or np.inf)).clip(-CLIP, CLIP)[None]
        x[position : position + len(block)] = block
        position += len(block)
    return torch.from_numpy(x).T.contiguous().numpy()  # torch transposes in blocks, NumPy does not


def trimmed(cells: pd.Series) -> pd.Series:
    """Without outer spaces, and NaN for every spelling of a missing value."""
    text = cells.str.strip()
    return text.mask(text.str.lower().isin(MISSING))


def _numbers(values: pd.Series, mark: str) -> pd.Series:
    """Cells of text are read as those of the training file were."""
    if pd.api.types.is_numeric_dtype(values):
        return values.astype(np.float64)
    values = values.astype(object)
    written = values.notna() & ~values.map(lambda cell: isinstance(cell, Number | np.bool_)).astype(bool)
    text = trimmed(values[written].astype("str"))
    numbers, _ = read_numbers(text, mark)
    if len(words := text[numbers.isna()].dropna()):
        raise UserError(
            f"the column {values.name!r} must hold numbers with the decimal mark {mark!r}, not {words.iloc[0]!r}"
        )
    return pd.to_numeric(values.mask(written)).astype(np.float64).fillna(numbers)


def _one_hot(values: pd.Series, levels: list[str]) -> np.ndarray:
    """(levels, rows)"""
    block = pd.Index(levels).get_indexer(_text(values)) == np.arange(len(levels))[:, None]
    if values.dtype != "str":  # pandas reads 01, 02 as numbers from rows that lack the 3+ of their column
        numeric_levels = pd.to_numeric([TRUTH.get(level, level) for level in levels], errors="coerce")
        numbers = pd.to_numeric(values.astype(object), errors="coerce").to_numpy(np.float64)
        block |= (numeric_levels[:, None] == numbers) & ~block.any(0)
    return block


def _text(values: pd.Series) -> pd.Series:
    """A missing text is a value of its own. No new value comes of spaces, a final stop, or the case of a word."""
    text = values.astype("str").fillna("").str.normalize("NFKC").str.strip()
    text = text.where(text.str.len() == 1, text.str.lower().str.replace(r"([a-z])\.$", r"\1", regex=True))
    return text.mask(text.isin(MISSING), "")
