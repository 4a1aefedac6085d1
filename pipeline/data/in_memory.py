"""Arrays or a DataFrame as prepared data, by the rules that hold for files."""

import dataclasses
import tempfile
from typing import Any

import numpy as np
import pandas as pd
import torch

from pipeline.data import derived
from pipeline.data.account import account, summary_line
from pipeline.data.arrays import Part, from_arrays, sort_array_columns
from pipeline.data.fitting import save_described
from pipeline.data.header import Wanted
from pipeline.data.prepared import Prepared
from pipeline.data.settings import DataSettings
from pipeline.data.source import TRAIN, Source, check_limits, check_values
from pipeline.data.splits import split_source
from pipeline.data.table_source import labelled_table
from pipeline.data.tables import typed_table
from pipeline.errors import UserError


def prepare_in_memory(x: Any, y: Any, groups: Any, settings: DataSettings) -> Prepared:
    if settings.path or settings.test_path:
        raise UserError("data.path and data.test_path are for a workspace. Here the data is x and y")
    y = settings.label if y is None and settings.label else y
    if y is None and settings.task not in ("auto", "none"):
        raise UserError(f"data.task is {settings.task}, which needs labels: give y")
    if _holds_texts(x):
        if not settings.embed:
            raise UserError('x holds texts, which need a model to read them: give data={"embed": ...}')
        x, settings = pd.DataFrame({"text": x}), dataclasses.replace(settings, text="text")
    source = (_from_frame if isinstance(x, pd.DataFrame) else _from_arrays)(x, y, groups, settings)
    splits = split_source(source, settings if groups is None else dataclasses.replace(settings, group="group"))
    datasets = derived.of_own(source, splits, settings)
    about = account(source, splits, own=True, embed=str(settings.embed))
    about["datasets"] = {}
    for name, data in datasets.items():
        with tempfile.TemporaryFile() as file:
            about["datasets"][name] = save_described(data, file)
    print(summary_line(about))
    return Prepared(about, datasets.__getitem__, settings.embed)


def _holds_texts(x: Any) -> bool:
    is_sequence = isinstance(x, list) or (isinstance(x, pd.Series | np.ndarray) and x.ndim == 1)
    return is_sequence and isinstance(next(iter(x), None), str)


def _from_frame(x: pd.DataFrame, y: Any, groups: Any, settings: DataSettings) -> Source:
    check_limits("x", rows=len(x), columns=x.shape[1], values=x.size)
    frame = x.set_axis([str(name).strip() for name in x.columns], axis=1).set_axis(pd.RangeIndex(len(x), name="row"))

    def column(values: Any, argument: str) -> str:
        """The name of the column, which is added if the values are given apart."""
        if isinstance(values, str):
            return values
        if isinstance(values, pd.Series | pd.DataFrame) and len(values) == len(x) and _disagree(values.index, x.index):
            raise UserError(f"x and {argument} have different indexes, so their rows may not pair. Order both alike")
        if isinstance(values, pd.Series) and values.name in x and values.equals(x[values.name]):
            return str(values.name).strip()
        while argument in frame:
            argument += "'"
        frame[argument] = _one_each(values, len(x), argument)
        return argument

    wanted = Wanted(None if y is None else column(y, "y"), decimal=settings.decimal)
    if groups is not None:
        settings = dataclasses.replace(settings, group=column(groups, "group"))
    wanted.check("x", list(frame))
    return labelled_table("A DataFrame", typed_table(frame, wanted), wanted, None, settings)


def _disagree(first: pd.Index, second: pd.Index) -> bool:
    """An index that only counts the rows agrees with any other, unless that is the same count in another order."""
    counts = any(index.equals(pd.RangeIndex(len(index))) for index in (first, second))
    return not first.equals(second) and (not counts or set(first) == set(second))


def _from_arrays(x: Any, y: Any, groups: Any, settings: DataSettings) -> Source:
    if isinstance(y, str) or isinstance(groups, str):
        raise UserError("y and groups can name a column only if x is a DataFrame")
    x, marks = _as_array(x), {}
    check_values("x", x.shape, x.itemsize)
    if groups is not None:
        marks, settings = {"group": _one_each(groups, len(x), "groups")}, dataclasses.replace(settings, group="group")
    parts = [Part(TRAIN, x, None if y is None else _as_array(y), marks)]
    source = from_arrays("An array", parts, settings.kind, settings.channels)
    sort_array_columns(source, parts, settings)
    return source


def _one_each(values: Any, count: int, argument: str) -> np.ndarray:
    if (array := _as_array(values)).shape not in ((count,), (count, 1)):
        raise UserError(
            f"{argument} must hold one value for each of the {count:,} examples, not the shape {array.shape}"
        )
    return array.ravel()


def _as_array(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = (values.float() if values.dtype == torch.bfloat16 else values).detach().cpu()
    elif isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    try:
        if (array := np.asarray(values)).ndim:
            return array
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"give a DataFrame, or one array or tensor of examples of one shape: {error}") from None
    raise UserError(f"give a DataFrame, a dense array or a tensor, not a {type(values).__name__}")
