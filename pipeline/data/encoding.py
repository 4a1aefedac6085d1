"""Turns raw examples into a network's input, by a recipe that was fitted on the training split alone.

The recipe is plain JSON. It travels with a saved model, so that predictions see what training saw.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from pipeline.data.cells import as_levels, as_numbers
from pipeline.data.pixels import chunks, is_large
from pipeline.data.wild import PIXELS, bounds_of, tame_values
from pipeline.errors import UserError

MAX_LEVELS = 32  # of a text column; rarer values get no input of their own
TRUTH = {"false": "0", "true": "1"}
CLIP = 10.0  # standard deviations, for wild values that training did not see


def fit_table(table: pd.DataFrame, train_rows: np.ndarray, decimal: str, units: Mapping[str, str]) -> dict[str, Any]:
    """Numbers are standardised, and text becomes one input for each of its commonest values."""
    columns: list[dict[str, Any]] = []
    for name, column in table.items():
        values = column.iloc[train_rows]
        if pd.api.types.is_numeric_dtype(values):
            unit = {"unit": units[name]} if name in units else {}
            columns.append({"name": name, **_fit_numbers(values.astype(np.float64)), **unit})
        else:
            counts = as_levels(values).value_counts().sort_index().sort_values(ascending=False, kind="stable")
            columns.append({"name": name, "levels": sorted(counts.index[:MAX_LEVELS])})
    return {"columns": columns, "decimal": decimal}


def _fit_numbers(values: pd.Series) -> dict[str, Any]:
    if bounds := bounds_of(values.to_numpy()):
        values = values.clip(*bounds)
    # A column of one number and blanks is a tick box, which the median would make constant.
    fill = float(values.median()) if values.min() < values.max() else 0.0
    filled = values.fillna(fill)
    fitted = {"fill": fill, "mean": float(filled.mean()), "scale": float(filled.std(ddof=0))}
    return {**fitted, "bounds": bounds} if bounds else fitted


def fit_series(train: np.ndarray) -> dict[str, Any]:
    recipe: dict[str, Any] = {"shape": train.shape[1:]}
    if any(bounds := [bounds_of(channel) for channel in train.transpose(1, 0, 2)]):
        recipe["bounds"] = bounds
    train = _clipped_channels(recipe, train)
    mean, scale = np.nanmean(train, (0, 2), np.float64), np.nanstd(train, (0, 2), np.float64)
    return recipe | {"mean": mean.tolist(), "scale": np.where(scale > 0, scale, 1).tolist()}


def _clipped_channels(recipe: Mapping[str, Any], x: np.ndarray) -> np.ndarray:
    if "bounds" not in recipe:
        return x
    low, high = np.array([bounds or [-np.inf, np.inf] for bounds in recipe["bounds"]]).T[:, :, None]
    return x.clip(low, high)


def fit_images(train: np.ndarray, size: tuple[int, int]) -> dict[str, Any]:
    tame = tame_values(train, PIXELS)
    low, high = (0, 255) if tame.dtype == np.uint8 and tame.max() > 127 else (np.nanmin(tame), np.nanmax(tame))
    shape = (train.shape[1], *size)
    recipe = {"shape": shape, "low": float(low), "high": float(high if high > low else low + 1)}
    if is_large(shape):
        recipe["held_as"] = "uint8" if train.dtype == np.uint8 else "float16"
    return recipe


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
        return _encode_images(recipe, x)
    x = x.transpose(0, 2, 1) if x.shape[1:] == shape[::-1] != shape else x
    if x.shape[1:] != shape:
        raise UserError(f"each series must have the shape {shape}, not {x.shape[1:]}")
    standard = (_clipped_channels(recipe, x) - np.array(recipe["mean"])[:, None]) / np.array(recipe["scale"])[:, None]
    return np.nan_to_num(standard).clip(-CLIP, CLIP).astype(np.float32)


def as_shades(recipe: Mapping[str, Any], pixels: np.ndarray) -> np.ndarray:
    """From 0 to 1."""
    return np.nan_to_num((pixels.astype(np.float32) - recipe["low"]) / (recipe["high"] - recipe["low"])).clip(0, 1)


def _encode_images(recipe: Mapping[str, Any], x: np.ndarray) -> np.ndarray:
    encoded, start = np.empty((len(x), *recipe["shape"]), recipe.get("held_as", "float32")), 0
    for part in chunks(x):
        shades = resize(as_shades(recipe, part), encoded.shape[2:])
        encoded[start : start + len(part)] = np.rint(255 * shades) if encoded.dtype == np.uint8 else shades
        start += len(part)
    return encoded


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
    x, position = np.empty((width(recipe), len(frame)), np.float32), 0
    for column in recipe["columns"]:
        values = frame[column["name"]]
        if "levels" in column:
            block = _one_hot(values, column["levels"])
        else:
            numbers = (
                as_numbers(values, recipe.get("decimal", "."), column.get("unit", "")).fillna(column["fill"]).to_numpy()
            )
            if "bounds" in column:
                numbers = numbers.clip(*column["bounds"])
            # A column that was constant in training stays at 0: its weights never learned anything.
            block = ((numbers - column["mean"]) / (column["scale"] or np.inf)).clip(-CLIP, CLIP)[None]
        x[position : position + len(block)] = block
        position += len(block)
    return torch.from_numpy(x).T.contiguous().numpy()  # torch transposes in blocks, NumPy does not


def _one_hot(values: pd.Series, levels: list[str]) -> np.ndarray:
    """(levels, rows)"""
    block = pd.Index(levels).get_indexer(as_levels(values)) == np.arange(len(levels))[:, None]
    if values.dtype != "str":  # pandas reads 01, 02 as numbers from rows that lack the 3+ of their column
        numeric_levels = pd.to_numeric([TRUTH.get(level, level) for level in levels], errors="coerce")
        numbers = pd.to_numeric(values.astype(object), errors="coerce").to_numpy(np.float64)
        block |= (numeric_levels[:, None] == numbers) & ~block.any(0)
    return block
