"""Fits the encoder on a source's training split, and encodes all three."""

from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from pipeline.data import encoding
from pipeline.data.dataset import SPLITS, Dataset, Kind, Split, entropy_bits
from pipeline.data.pixels import is_large, reduced_size
from pipeline.data.source import TRAIN, Source, check_limits, check_values
from pipeline.data.splits import Splits
from pipeline.files import file_hash


def encoded(source: Source, splits: Splits, side: int) -> Dataset:
    recipe = fitted_recipe(source, splits, side)
    if is_large(recipe.get("shape", ())):
        check_values(source.name, (len(splits.y), *recipe["shape"]), np.dtype(recipe["held_as"]).itemsize)
    else:
        width = encoding.width(recipe)
        check_limits(f"{source.name}, once encoded,", columns=width, values=width * len(splits.y))
    return parted(source.kind, encoding.encode(recipe, source.x), source, splits, recipe)


def fitted_recipe(source: Source, splits: Splits, side: int) -> dict[str, Any]:
    rows = splits.rows[TRAIN]
    if isinstance(source.x, pd.DataFrame):
        table = source.x.drop(columns=source.text) if source.text else source.x
        return encoding.fit_table(table, np.sort(rows), source.decimal, source.units)
    if source.kind == "series":
        return encoding.fit_series(source.x[rows])
    return encoding.fit_images(source.x[rows], reduced_size(source.x.shape, side))


def parted(kind: Kind, x: np.ndarray, source: Source, splits: Splits, recipe: dict[str, Any]) -> Dataset:
    """From the encoded examples in the source's order."""
    y, target = splits.y, None
    if source.task == "regress":
        known = y[splits.rows[TRAIN]]
        target = {"mean": float(known.mean()), "scale": float(known.std())}
        y = ((y - target["mean"]) / target["scale"]).astype(np.float32)
    train, val, test = (Split(x, y, splits.groups)[part] for part in splits.rows)
    return Dataset(kind, splits.classes, train, val, test, recipe, target=target)


def save_described(data: Dataset, file: BinaryIO) -> dict[str, Any]:
    """Returns its sizes and the hash of the file, which must be open to read too."""
    data.save(file)
    return {
        "hash": file_hash(file),
        "kind": data.kind,
        "shape": data.shape,
        "task": data.task,
        "classes": data.classes,
        "examples": {name: len(getattr(data, name).y) for name in SPLITS},
        "entropy_bits": entropy_bits(data.test.y) if data.classes else None,
    }
