"""Fits the encoder on a source's training split, and encodes all three."""

import hashlib
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from pipeline.data import encoding
from pipeline.data.dataset import SPLITS, Dataset, Split, entropy_bits
from pipeline.data.source import TRAIN, Source, check_limits
from pipeline.data.splits import Splits


def encoded(source: Source, splits: Splits, side: int) -> Dataset:
    rows = splits.rows[TRAIN]
    if isinstance(source.x, pd.DataFrame):
        recipe = encoding.fit_table(source.x, np.sort(rows), source.decimal, source.units)
    elif source.kind == "series":
        recipe = encoding.fit_series(source.x[rows])
    else:
        recipe = encoding.fit_images(source.x[rows], encoding.reduced_size(source.x.shape, side))
    width = encoding.width(recipe)
    check_limits(f"{source.name}, once encoded,", columns=width, values=width * len(splits.y))
    whole = Split(encoding.encode(recipe, source.x), splits.y, splits.groups)
    train, val, test = (whole[part] for part in splits.rows)
    return Dataset(source.kind, splits.classes, train, val, test, recipe)


def save_described(data: Dataset, file: BinaryIO) -> dict[str, Any]:
    """Returns its sizes and the hash of the file, which must be open to read too."""
    data.save(file)
    file.seek(0)
    digest = hashlib.file_digest(file, "sha256").hexdigest()[:20]  # type: ignore[call-overload]
    return {
        "hash": digest,
        "kind": data.kind,
        "shape": data.shape,
        "classes": data.classes,
        "examples": {name: len(getattr(data, name).y) for name in SPLITS},
        "entropy_bits": entropy_bits(data.test.y),
    }
