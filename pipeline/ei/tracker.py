"""EI curves from anyone's training loop."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
import torch
from torch import nn

from pipeline.ei.measurement import FURTHER_COLUMNS
from pipeline.ei.model import NAMED_COLUMNS, measure_model
from pipeline.errors import UserError

# A tenth of a second for a layer of a few hundred units, to about 2%.
QUICK: dict[str, Any] = {
    "tolerance": 0.02,
    "relative_tolerance": 0.02,
    "max_samples": 2**21,
    "shuffled": False,
    "progress": False,
}
GROWTH = 2  # of the steps, from one measurement to the next


class Tracker:
    """Measures the model now, and then as `step` counts updates. It changes neither the model nor any random state.

    Args:
        example: As for `measure_model`, but no iterator. Each measurement takes its ranges from it anew.
        every: Updates between measurements. By default they come at 1, 2, 4, 8 and so on.
        options: As for `measure_model`. All measurements share a seed, so that much of their noise cancels.

    >>> tracker = Tracker(nn.Sequential(nn.Linear(2, 2), nn.Tanh()), torch.randn(50, 2))
    >>> for _ in range(5):
    ...     tracker.step(loss=0.5)
    >>> tracker.table["step"].tolist()
    [0, 1, 2, 4]
    """

    def __init__(self, model: nn.Module, example: Any = None, every: int | None = None, **options: Any) -> None:
        if every is not None and (every < 1 or every != int(every)):
            raise UserError(f"every must be a whole number of updates, not {every!r}")
        if isinstance(example, Iterator):
            raise UserError("the example is run at every measurement, so it cannot be an iterator")
        self.model, self.example, self.every, self.options = model, example, every, QUICK | options
        self.steps, self._due = 0, 0
        self._tables: dict[int, pd.DataFrame] = {}
        self._measure_if_due({})

    def step(self, **figures: Any) -> None:
        """Call it after each update. Figures such as `loss=loss` become columns, and are read only when it measures."""
        self.steps += 1
        self._measure_if_due(figures)

    def measure(self, **figures: Any) -> pd.DataFrame:
        """Measures now, as at the end of training. Once the model has diverged, each row's `missing` says so."""
        if taken := figures.keys() & {"step", *NAMED_COLUMNS, *FURTHER_COLUMNS}:
            raise UserError(f"the table has a column {min(taken)} of its own: give that figure another name")
        numbers = {name: torch.as_tensor(value).item() for name, value in figures.items() if value is not None}
        if self._tables and not all(weight.isfinite().all() for weight in self.model.parameters()):
            table = self._tables[0][["layer", "activation"]].assign(missing="the weights are not finite")
        else:
            table = measure_model(self.model, self.example, **self.options)
        self._tables[self.steps] = table.assign(**numbers)
        return self._tables[self.steps]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each measurement and layer."""
        return pd.concat(self._tables, names=["step", None]).reset_index(0).reset_index(drop=True)

    def figure(self) -> Any:
        """A matplotlib figure of each layer's EI, and of its path in the causal plane."""
        from pipeline.report.ei_model import tracked

        return tracked(self.table)

    def _measure_if_due(self, figures: dict[str, Any]) -> None:
        if self.steps >= self._due:
            self._due = self.steps + self.every if self.every else max(1, GROWTH * self.steps)
            self.measure(**figures)
