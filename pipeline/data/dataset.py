"""A prepared dataset, as the studies receive it."""

import json
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np

Kind = Literal["table", "image", "series"]
Task = Literal["classify", "regress", "none"]
SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Split:
    """Shuffled examples, so that any prefix is a fair sample."""

    x: np.ndarray  # (n, features), (n, channels, height, width) or (n, channels, time). See data.pixels for its type
    y: np.ndarray  # int64 class numbers; float32 standardised numbers; or zeros, where there is no label
    groups: np.ndarray | None = None  # numbers. Examples with the same one are not independent
    embedded: np.ndarray | None = None  # what `data.embed` makes of these pictures

    def __getitem__(self, rows: np.ndarray | slice) -> "Split":
        parts: dict[str, Any] = {name: None if part is None else part[rows] for name, part in vars(self).items()}
        return Split(**parts)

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
    target: dict[str, float] | None = None  # the mean and scale by which a numeric label was standardised

    @property
    def task(self) -> Task:
        if self.target:
            return "regress"
        return "classify" if self.classes else "none"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.train.x.shape[1:]

    @property
    def features(self) -> int:
        return int(np.prod(self.shape))

    @property
    def outputs(self) -> int:
        """Of a network that predicts the label."""
        return len(self.classes) or 1

    def save(self, file: BinaryIO) -> None:
        arrays = {f"{name}_{part}": array for name in SPLITS for part, array in vars(getattr(self, name)).items()}
        arrays["backgrounds"] = self.backgrounds
        arrays = {name: array for name, array in arrays.items() if array is not None}
        about = json.dumps({name: getattr(self, name) for name in ("kind", "classes", "encoding", "target")})
        np.savez(file, about=np.frombuffer(about.encode(), np.uint8), **arrays)

    @classmethod
    def load(cls, path: Path) -> "Dataset":
        with np.load(path) as file:
            splits: dict[str, Any] = {
                name: Split(*(file.get(f"{name}_{part.name}") for part in fields(Split))) for name in SPLITS
            }
            about = json.loads(file["about"].tobytes())
            return cls(**about, **splits, backgrounds=file.get("backgrounds"))


def quantile_levels(values: np.ndarray, count: int, of: np.ndarray | None = None) -> np.ndarray:
    """Numbers as at most `count` levels from 0, about equally full among `of`. Equal numbers share a level."""
    ranked = np.sort(values if of is None else of)
    starts = np.unique(ranked[np.arange(count) * len(ranked) // count])
    return np.searchsorted(starts[1:], values, "right")


def surprise_bits(labels: np.ndarray) -> np.ndarray:
    """-log2 of the share of each example's class."""
    return -np.log2(np.bincount(labels)[labels] / len(labels))


def balanced_accuracy(right: np.ndarray, labels: np.ndarray) -> float:
    sizes = np.bincount(labels)
    return float((np.bincount(labels, right)[sizes > 0] / sizes[sizes > 0]).mean())


def entropy_bits(labels: np.ndarray) -> float:
    return float(surprise_bits(labels).mean())
