"""A study's results as the files that hold them. The report reads nothing else, wherever the sweep ran."""

import io
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pipeline.scores import Scores

TEXT_COLUMNS = (
    "setting",
    "input",
    "class",
    "family",
    "network",
    "name",
    "key",
    "code",
    "data",
    "python",
    "torch",
    "numpy",
)


@dataclass(frozen=True)
class Results:
    table: bytes  # results/<study>.csv
    files: Mapping[str, bytes]  # in results/<study>/

    @cached_property
    def main(self) -> pd.DataFrame:
        return _read(self.table)

    @cached_property
    def sweep(self) -> dict[str, Any]:
        return json.loads(self.files["sweep.json"])

    def __getitem__(self, name: str) -> pd.DataFrame:
        """A table that the study did not write is empty."""
        return _read(self.files.get(f"{name}.csv", b""))

    @cached_property
    def scores(self) -> Scores:
        return Scores(self.arrays("outcomes") if "outcomes.npz" in self.files else {})

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        with np.load(io.BytesIO(self.files[f"{name}.npz"])) as file:
            return dict(file)


def _read(content: bytes) -> pd.DataFrame:
    if not content.strip():
        return pd.DataFrame()
    options = {"keep_default_na": False, "na_values": [""], "dtype": dict.fromkeys(TEXT_COLUMNS, "str")}
    table = pd.read_csv(io.BytesIO(content), **options)
    for name in table.select_dtypes("str"):
        table[name] = table[name].str.removeprefix("'")  # the guard against spreadsheet formulas
    return table
