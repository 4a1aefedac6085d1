"""Reads a file or a folder of examples for a saved model, by the readers that read its training data."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipeline.data.cells import as_numbers
from pipeline.data.header import Wanted
from pipeline.data.npy import holds_records, load_npy
from pipeline.data.numpy_files import INPUT_NAMES, Archive
from pipeline.data.pictures import is_picture, pictures_in, read_pictures
from pipeline.data.tables import read_table
from pipeline.errors import UserError


def read_examples(path: Path, recipe: Mapping[str, Any]) -> pd.DataFrame | np.ndarray | list[Path]:
    """In the order of a table's rows, or of the sorted paths of a folder's pictures."""
    if not path.exists():
        raise UserError(f"{path} does not exist")
    if path.suffix.lower() == ".npy" and not holds_records(path):
        return load_npy(path)
    if path.suffix.lower() == ".npz":
        archive = Archive(path)
        names = [name for name in INPUT_NAMES if name in archive.names] or list(archive.names)
        if len(names) != 1:
            raise archive.lacks("inputs (x)")
        return archive.take(names[0])
    if "columns" in recipe and path.is_file() and not is_picture(path):
        return _rows(path, recipe)
    if "low" in recipe and (path.is_dir() or is_picture(path)):
        paths = pictures_in(path) if path.is_dir() else [path]
        if not paths:
            raise UserError(f"{path} holds no images")
        return paths if "embed" in recipe else pictures_for(paths, recipe)
    raise UserError(f"{path} is not of the kind of data that the model was trained on")


def _rows(path: Path, recipe: Mapping[str, Any]) -> pd.DataFrame:
    columns = recipe["columns"]
    text = [column["name"] for column in columns if "levels" in column]
    text += filter(None, [recipe.get("embed", {}).get("text")])
    names = list(dict.fromkeys([*(column["name"] for column in columns), *text]))
    table = read_table(path, Wanted(None, names, text, "auto", recipe.get("decimal", ".")))
    # By this file's own decimal mark, which need not be the training file's.
    numbers = {
        column["name"]: as_numbers(table.frame[column["name"]], table.mark, column.get("unit", ""))
        for column in columns
        if "fill" in column
    }
    return pd.concat([pd.DataFrame(numbers, table.frame.index), table.frame[text]], axis=1)


def pictures_for(paths: list[Path], recipe: Mapping[str, Any]) -> np.ndarray:
    channels, *size = recipe["shape"]
    x = read_pictures(paths, max(size), tuple(size))
    if channels == 1 and (coloured := (x.max(1) > x.min(1)).any((1, 2))).any():
        raise UserError(f"{paths[coloured.argmax()]} is in colour, but the model was trained on grey images")
    return x[:, :1] if channels == 1 else x
