"""A prepared dataset, as the studies receive it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np

Kind = Literal["table", "image", "series"]
SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Split:
    """Shuffled examples, so that any prefix is a fair sample."""

    x: np.ndarray  # float32: (n, features), (n, channels, height, width) in [0, 1], or (n, channels, time)
    y: np.ndarray  # int64 class numbers
    groups: np.ndarray | None = None  # numbers. Examples with the same one are not independent

    def __getitem__(self, rows: np.ndarray | slice) -> "Split":
        return Split(self.x[rows], self.y[rows], None if self.groups is None else self.groups[rows])

    def head(self, count: int) -> "Split":
        return self[:count]


@dataclass(frozen=True)
class Dataset:
    kind: Kind
    classes: list[str]
    train: Split
    val: Split
    test: Split
    encoding: dict[str, Any] = field(default_factory=dict)  # how raw input became x: see data.encoding
    backgrounds: np.ndarray | None = None  # textures for scenes

    @property
    def shape(self) -> tuple[int, ...]:
        return self.train.x.shape[1:]

    @property
    def features(self) -> int:
        return int(np.prod(self.shape))

    def save(self, file: BinaryIO) -> None:
        arrays = {f"{name}_{part}": array for name in SPLITS for part, array in vars(getattr(self, name)).items()}
        arrays["backgrounds"] = self.backgrounds
        arrays = {name: array for name, array in arrays.items() if array is not None}
        about = json.dumps({"kind": self.kind, "classes": self.classes, "encoding": self.encoding})
        np.savez(file, about=np.frombuffer(about.encode(), np.uint8), **arrays)

    @classmethod
    def load(cls, path: Path) -> "Dataset":
        with np.load(path) as file:
            splits: dict[str, Any] = {
                name: Split(file[f"{name}_x"], file[f"{name}_y"], file.get(f"{name}_groups")) for name in SPLITS
            }
            about = json.loads(file["about"].tobytes())
            return cls(**about, **splits, backgrounds=file.get("backgrounds"))


def surprise_bits(labels: np.ndarray) -> np.ndarray:
    """-log2 of the share of each example's class."""
    return -np.log2(np.bincount(labels)[labels] / len(labels))


def balanced_accuracy(right: np.ndarray, labels: np.ndarray) -> float:
    sizes = np.bincount(labels)
    return float((np.bincount(labels, right)[sizes > 0] / sizes[sizes > 0]).mean())


def entropy_bits(labels: np.ndarray) -> float:
    return float(surprise_bits(labels).mean())
