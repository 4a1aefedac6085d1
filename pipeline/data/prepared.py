"""The datasets that the studies train on, wherever they lie."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pipeline.data.dataset import Dataset
from pipeline.deferred import Code
from pipeline.files import read_json


def task_in_words(described: Mapping[str, Any]) -> str:
    """Of a dataset as `Prepared.about` describes it."""
    if described["classes"]:
        return f"{len(described['classes']):,} classes"
    return "a number to predict" if described["task"] == "regress" else "no labels"


class Prepared(Mapping[str, Dataset]):
    """Datasets by name. `about` says what was read, and holds each dataset's sizes and hash."""

    def __init__(self, about: dict[str, Any], load: Callable[[str], Dataset], embed: Code | str = "") -> None:
        """`embed` is the setting `data.embed` under which they were prepared."""
        self.about, self._load, self.embed = about, cache(load), embed

    @classmethod
    def read(cls, folder: Path, embed: Code | str = "") -> "Prepared":
        return cls(read_json(folder / "about.json"), lambda name: Dataset.load(folder / f"{name}.npz"), embed)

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
