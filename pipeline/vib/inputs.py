"""A table's columns or a series' channels, as the inputs that each get a bottleneck of their own."""

from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional

from pipeline.data.dataset import SPLITS, Dataset
from pipeline.data.pixels import chunks
from pipeline.vib.classical import channel_summaries

TIME_BINS, FREQUENCY_BINS = 32, 16


def inputs_of(data: Dataset) -> dict[str, range]:
    """By name, their places along an example's first axis. Pictures, and their features, have none."""
    if data.kind == "series":
        return {f"channel {number + 1}": range(number, number + 1) for number in range(data.shape[0])}
    embed, columns = data.encoding.get("embed"), data.encoding.get("columns")
    if columns is None or (embed and not embed["text"]):
        return {}
    widths = {embed["text"]: len(embed["mean"])} if embed else {}
    widths |= {column["name"]: len(column.get("levels", [0])) for column in columns}
    ends = np.cumsum(list(widths.values())).tolist()
    return {name: range(end - width, end) for (name, width), end in zip(widths.items(), ends) if width}


def with_only(data: Dataset, names: tuple[str, ...]) -> Dataset:
    """All other inputs are 0."""
    places, kept = inputs_of(data), np.zeros(data.shape, np.float32)
    kept[[place for name in names for place in places[name]]] = 1
    return _with_x(data, [getattr(data, name).x * kept for name in SPLITS])


def as_table(data: Dataset) -> Dataset:
    """With the same inputs. A channel becomes its summary, its coarse course and its coarse spectrum."""
    if data.kind != "series":
        return data
    found = [np.concatenate([_described(part) for part in chunks(getattr(data, name).x)]) for name in SPLITS]
    mean, scale = found[0].mean(0), found[0].std(0) + 1e-3
    columns = [{"name": name, "levels": range(found[0].shape[2])} for name in inputs_of(data)]
    table = replace(data, kind="table", encoding={"columns": columns})
    return _with_x(table, [((x - mean) / scale).reshape(len(x), -1) for x in found])


def _described(series: np.ndarray) -> np.ndarray:
    x = torch.tensor(series)
    parts = {TIME_BINS: x, FREQUENCY_BINS: torch.fft.rfft(x, norm="ortho").abs()}
    coarse = [functional.adaptive_avg_pool1d(part, min(bins, part.shape[2])).numpy() for bins, part in parts.items()]
    return np.concatenate([np.stack(channel_summaries(series), 2), *coarse], 2, dtype=np.float32)


def _with_x(data: Dataset, xs: list[np.ndarray]) -> Dataset:
    return replace(data, **{name: replace(getattr(data, name), x=x) for name, x in zip(SPLITS, xs)})
