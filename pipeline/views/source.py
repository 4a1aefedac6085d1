"""The examples of a pack of views runs, as each member's family prepares and views them."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from pipeline.data.dataset import Dataset, quantile_levels
from pipeline.data.pixels import CHUNK_VALUES, floats
from pipeline.pack.loop import Loop
from pipeline.pack.random import Seeds, generator
from pipeline.views.families import Examples, Family

HELD_OUT = 5000  # examples of the validation and test splits, at most
LEVELS = 8  # of a numeric label. They are a function of it, so what a view says of them it says of the label


class Source:
    """Each member's prepared examples and views, by split. `labels` are the classes, or the levels of a number."""

    def __init__(self, data: Dataset, family: Family, settings: Sequence[Any], seeds: Seeds, loop: Loop) -> None:
        self.seeds, self.loop, self.chunk = seeds, loop, max(2, CHUNK_VALUES // data.features)
        splits = {"train": data.train, "val": data.val.head(HELD_OUT), "test": data.test.head(HELD_OUT)}
        self.labels = self.targets = {name: loop.tensor(split.y) for name, split in splits.items()}
        if data.task == "regress":
            self.labels = {n: loop.tensor(quantile_levels(part.y, LEVELS, data.train.y)) for n, part in splits.items()}
        self.classes = len(data.classes) or int(self.labels["train"].max()) + 1
        raw = {name: Examples(loop.tensor(split.x), self.labels[name], data) for name, split in splits.items()}
        examples, views, self.statistics = {}, {}, {}
        for setting in dict.fromkeys(settings):
            self.statistics[setting] = statistics = family.statistics(setting, raw["train"].x)
            for name, split in raw.items():
                examples[name, setting] = family.prepare(split.x, setting, statistics)
                views[name, setting] = family.views(setting, split)
        self.examples = {name: [examples[name, setting] for setting in settings] for name in raw}
        self.views = {name: [views[name, setting] for setting in settings] for name in raw}

    def each(self, part: str, split: str, rows: Tensor | slice, step: int = 0) -> list[Any]:
        """What `part` of each member's Views gives for these rows of a split."""
        made = []
        for index, (seed, x, views) in enumerate(zip(self.seeds.values, self.examples[split], self.views[split])):
            batch = floats(x[rows] if isinstance(rows, slice) else x.index_select(0, rows[index]))
            made.append(getattr(views, part)(batch, generator(seed, f"{split} views", step, self.loop.device)))
        return made

    def stacked(
        self, part: str, split: str, rows: Tensor | slice, step: int = 0, dtype: torch.dtype = torch.float32
    ) -> list[Tensor]:
        """The views, each of (members, rows, ...)."""
        sides = []
        for views in zip(*self.each(part, split, rows, step)):
            sides.append(views[0].new_empty(len(views), *views[0].shape, dtype=dtype))
            torch._foreach_copy_(list(sides[-1]), views)  # casts and stacks in one pass
        return sides

    def read(
        self, reader: Callable[..., list[Tensor]], part: str, split: str, stop: int, start: int = 0
    ) -> list[Tensor]:
        """What `reader` makes of the views of a range of rows. Large examples are viewed a few at a time."""
        stop = min(stop, len(self.labels[split]))
        count = 1 if self.views[split][0].tasks else math.ceil((stop - start) / self.chunk)  # its labels are one draw
        edges = [start + (stop - start) * number // count for number in range(count + 1)]
        parts = [reader(*self.stacked(part, split, slice(low, high), low)) for low, high in pairwise(edges)]
        return [torch.cat(found, 1) for found in zip(*parts)]
