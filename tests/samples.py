"""Reads a file as the prepare stage does, without a workspace."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from pipeline.data.account import account
from pipeline.data.fitting import encoded
from pipeline.data.own import read_own
from pipeline.data.settings import DataSettings
from pipeline.data.splits import split_source
from pipeline.settings import parse


def written(folder, content, name="table.csv"):
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False)
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def read(path, **changes):
    settings = parse(DataSettings, {"path": str(path), "label": "species" if path.suffix != ".npz" else ""} | changes)
    source = read_own(settings)
    return source, split_source(source, settings)


def split(path, **changes):
    return read(path, **changes)[1]


def load(path, **changes):
    source, splits = read(path, **changes)
    return encoded(source, splits, DataSettings().longer_side), source


def told(path, **changes):
    """All that the report says of the data."""
    about = account(*read(path, **changes), own=True)
    return " ".join([*about["notes"], about["split"], about["caution"]])


def linear_error(data):
    train, test = (np.reshape(part.x, (len(part.y), -1)) for part in (data.train, data.test))
    return 1 - LogisticRegression(max_iter=1000).fit(train, data.train.y).score(test, data.test.y)
