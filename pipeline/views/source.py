"""The examples of a pack of views runs, as each member's family prepares and views them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from pipeline.data.dataset import Dataset, quantile_levels
from pipeline.data.pixels import CHUNK_VALUES, floats
from pipeline.pack.loop import Loop
from pipeline.pack.random import NORMAL, UNIFORM, Batches, Draws, Seeds, take
from pipeline.views.chance import Chance
from pipeline.views.families import Examples, Family

HELD_OUT = 5000  # examples of the validation and test splits, at most
LEVELS = 8  # of a numeric label. They are a function of it, so what a view says of them it says of the label


@dataclass(frozen=True)
class Feed:
    inputs: Callable[[int], tuple[Tensor, ...]]  # what is drawn before the step of this number
    batch: Callable[..., tuple[Tensor, ...]]  # from those, within the step: the two views and their labels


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
        self.views = {name: family.views(settings, split) for name, split in raw.items()}
        self.statistics = {setting: family.statistics(setting, raw["train"].x) for setting in dict.fromkeys(settings)}
        # The examples are (copies, rows, ...), with a copy for each way in which the members prepare them.
        self.examples = {name: split.x.unsqueeze(0) for name, split in raw.items()}
        self.copies = torch.zeros_like(seeds.slots)
        if family.convert:
            for name, split in raw.items():
                self.examples[name] = torch.stack([family.prepare(split.x, *way) for way in self.statistics.items()])
            self.copies = self.copies.new_tensor([list(self.statistics).index(setting) for setting in settings])

    def change(self, function: Callable[[Tensor], Tensor]) -> None:
        """Puts all examples through a function of (members, rows, ...)."""
        self.examples = {name: function(self.taken(name, slice(None))) for name in self.examples}
        self.copies = torch.arange(len(self.seeds), device=self.loop.device)

    def taken(self, split: str, rows: Tensor | slice) -> Tensor:
        """(members, rows, ...), of the same rows for all members, or of (members, rows)."""
        x = self.examples[split]
        if isinstance(rows, slice):
            return floats(x[:, rows].index_select(0, self.copies))
        return floats(take(x.flatten(0, 1), rows.add(self.copies.unsqueeze(1), alpha=x.shape[1])))

    def chance(self, split: str, rows: int, step: int = 0) -> Chance:
        return self.views[split].chance(self.seeds, f"{split} views", step, rows)

    def viewed(self, part: str, split: str, rows: Tensor | slice, step: int = 0) -> tuple[Tensor, ...]:
        """What `part` of the Views gives for these rows of a split."""
        x = self.taken(split, rows)
        return getattr(self.views[split], part)(x, self.chance(split, x.shape[1], step))

    def feed(self, size: int) -> Feed:
        """Training batches of this size."""
        views, labels = self.views["train"], self.labels["train"]
        batches = Batches(self.seeds, len(labels), size)
        if views.is_own:
            return Feed(
                lambda step: (*self.viewed("draw", "train", batches[step], step), take(labels, batches[step])),
                lambda *made: made,
            )
        uniforms = Draws(self.seeds, UNIFORM, "views uniform", batches.size, views.uniforms)
        normals = Draws(self.seeds, NORMAL, "views normal", batches.size, views.normals)

        def batch(rows: Tensor, uniform: Tensor, normal: Tensor) -> tuple[Tensor, ...]:
            chance = Chance(self.seeds.spread(uniform), self.seeds.spread(normal))
            return *views.draw(self.taken("train", rows), chance), take(labels, rows)

        return Feed(lambda step: (batches[step], uniforms[step], normals[step]), batch)

    def read(
        self, reader: Callable[..., list[Tensor]], part: str, split: str, stop: int, start: int = 0
    ) -> list[Tensor]:
        """What `reader` makes of the views of a range of rows. Large examples are viewed a few at a time."""
        stop = min(stop, len(self.labels[split]))
        count = 1 if self.views[split].tasks else math.ceil((stop - start) / self.chunk)  # its labels are one draw
        edges = [start + (stop - start) * number // count for number in range(count + 1)]
        parts = [reader(*self.viewed(part, split, slice(low, high), low)) for low, high in pairwise(edges)]
        return [torch.cat(found, 1) for found in zip(*parts)]
