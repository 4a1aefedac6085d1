"""Where a network's layers lie in the information plane, cheaply enough for every checkpoint."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.data.dataset import Dataset, quantile_levels
from pipeline.data.pixels import floats
from pipeline.mi.bracket import bracket
from pipeline.mi.classes import neighbours
from pipeline.mi.examples import Examples
from pipeline.mi.folds import Fold
from pipeline.mi.noise import NOISE
from pipeline.pack.loop import Loop
from pipeline.pack.random import generator

EXAMPLES = (400, 150, 450)  # to train, validate and test on
LEVELS = 8  # of a numeric label


class Stored(Examples):
    """Large pictures stay bytes, but for the batch that is read."""

    def __getitem__(self, rows: Any) -> Any:
        return (floats(self.tensors[0][rows]),)


class Plane:
    """Every layer and checkpoint has the same examples `x` and the same noise, so that a path shows training alone."""

    def __init__(self, data: Dataset, loop: Loop) -> None:
        splits = [split.head(count) for split, count in zip((data.train, data.val, data.test), EXAMPLES)]
        self.x, y = loop.tensor(np.concatenate([s.x for s in splits])), np.concatenate([s.y for s in splits])
        train, val, test = (len(split.y) for split in splits)
        lent = 0 if val else train // 4  # the paper's Iris has no validation split
        self.fold = Fold(*torch.arange(len(y), device=loop.device).split([train - lent, val + lent, test]))
        self.classes = None
        if data.task != "none":
            levels = quantile_levels(y, LEVELS) if data.task == "regress" else y
            self.classes = loop.tensor(np.unique(levels, return_inverse=True)[1])

    def place(self, values: Tensor | None) -> dict[str, float]:
        """Of a layer's (examples, units) on `x`."""
        if values is None or not values.isfinite().all():
            return {}
        draw = torch.randn(values.shape, generator=generator(0, "plane")).to(values.device)
        lower, upper, _ = bracket(values, NOISE, draw)
        label = math.nan
        if self.classes is not None:
            terms = neighbours(values + NOISE * draw, self.classes, self.fold).terms(self.fold.test)
            label = float(terms.mean().clamp_min(0))
        return {"ixt_lower": lower, "ixt_upper": upper, "ity": label}
