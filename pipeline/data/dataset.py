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

    def head(self, count: int) -> "Split":
        return Split(self.x[:count], self.y[:count])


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
        arrays: dict[str, Any] = {
            f"{name}_{part}": getattr(getattr(self, name), part) for name in SPLITS for part in "xy"
        }
        if self.backgrounds is not None:
            arrays["backgrounds"] = self.backgrounds
        about = json.dumps({"kind": self.kind, "classes": self.classes, "encoding": self.encoding})
        np.savez(file, about=np.frombuffer(about.encode(), np.uint8), **arrays)

    @classmethod
    def load(cls, path: Path) -> "Dataset":
        with np.load(path) as file:
            splits: dict[str, Any] = {name: Split(file[f"{name}_x"], file[f"{name}_y"]) for name in SPLITS}
            about = json.loads(file["about"].tobytes())
            return cls(**about, **splits, backgrounds=file.get("backgrounds"))


def entropy_bits(labels: np.ndarray) -> float:
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    return float(-(shares * np.log2(shares)).sum())
