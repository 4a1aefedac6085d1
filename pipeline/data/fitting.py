"""Fits the encoder on a source's training split, and encodes all three."""

import numpy as np
import pandas as pd

from pipeline.data import encoding
from pipeline.data.dataset import Dataset, Split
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
    x = encoding.encode(recipe, source.x)
    train, val, test = (Split(x[part], splits.y[part]) for part in splits.rows)
    return Dataset(source.kind, splits.classes, train, val, test, recipe)
