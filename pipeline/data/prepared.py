"""The datasets that the studies train on, wherever they lie."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pipeline.data.dataset import Dataset
from pipeline.files import read_json


class Prepared(Mapping[str, Dataset]):
    """Datasets by name. `about` says what was read, and holds each dataset's sizes and hash."""

    def __init__(self, about: dict[str, Any], load: Callable[[str], Dataset]) -> None:
        self.about, self._load = about, cache(load)

    @classmethod
    def read(cls, folder: Path) -> "Prepared":
        return cls(read_json(folder / "about.json"), lambda name: Dataset.load(folder / f"{name}.npz"))

    def __getitem__(self, name: str) -> Dataset:
        if name not in self.about["datasets"]:
            raise KeyError(name)
        return self._load(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.about["datasets"])

    def __len__(self) -> int:
        return len(self.about["datasets"])

    def digest(self, name: str) -> str:
        return self.about["datasets"][name]["hash"] if name else ""
