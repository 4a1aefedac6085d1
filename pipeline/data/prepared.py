"""The output of the prepare stage, read on demand."""

from collections.abc import Iterator, Mapping

from pipeline.data.dataset import Dataset
from pipeline.files import read_json
from pipeline.layout import PREPARED


class Prepared(Mapping[str, Dataset]):
    """Datasets by name. `about` says what was read, and holds each dataset's sizes and hash."""

    def __init__(self) -> None:
        self.about = read_json(PREPARED / "about.json")
        self._loaded: dict[str, Dataset] = {}

    def __getitem__(self, name: str) -> Dataset:
        if name not in self.about["datasets"]:
            raise KeyError(name)
        if name not in self._loaded:
            self._loaded[name] = Dataset.load(PREPARED / f"{name}.npz")
        return self._loaded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.about["datasets"])

    def __len__(self) -> int:
        return len(self.about["datasets"])

    def digest(self, name: str) -> str:
        return self.about["datasets"][name]["hash"] if name else ""
