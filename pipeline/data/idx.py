"""Reads a folder of IDX files, as MNIST comes."""

import gzip
import math
import zlib
from pathlib import Path

import numpy as np

from pipeline.data.arrays import Part
from pipeline.data.source import TEST, TRAIN, check_limits
from pipeline.errors import UserError

IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def is_idx_folder(folder: Path) -> bool:
    return any(path.is_file() for path in folder.glob("*idx3*"))


def read_idx(folder: Path) -> list[Part]:
    """The train files and the t10k or test files, gzipped or not."""

    def find(prefixes: tuple[str, ...], kind: str) -> Path | None:
        found = [
            p for p in sorted(folder.glob(f"*{kind}*")) if p.is_file() and any(word in p.name for word in prefixes)
        ]
        found = [path for path in found if not path.name.startswith(".")]
        if len({path.name.removesuffix(".gz").replace(".", "-") for path in found}) > 1:
            raise UserError(f"{folder} holds several sets of IDX files: {', '.join(path.name for path in found)}")
        return found[0] if found else None

    parts = []
    for split, prefixes in ((TRAIN, ("train",)), (TEST, ("t10k", "test"))):
        images, labels = find(prefixes, "idx3"), find(prefixes, "idx1")
        if images and labels:
            parts.append(Part(split, _array(images), _array(labels)))
        elif images or labels:
            raise UserError(f"{folder} lacks {prefixes[0]}-{'labels-idx1' if images else 'images-idx3'}-ubyte")
    if not parts:
        raise UserError(f"{folder} lacks train-images-idx3-ubyte")
    return parts


def _array(path: Path) -> np.ndarray:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            _, _, kind, axes = file.read(4)
            shape, dtype = np.frombuffer(file.read(4 * axes), ">u4").tolist(), np.dtype(IDX_TYPES[kind])
            check_limits(path, rows=shape[0], values=math.prod(shape))
            values = np.frombuffer(file.read(math.prod(shape) * dtype.itemsize), dtype)
            return values.reshape(shape).astype(dtype.newbyteorder("="))
    except UserError:
        raise
    except (ValueError, KeyError, IndexError, EOFError, gzip.BadGzipFile, zlib.error):
        raise UserError(f"{path} is no whole IDX file") from None
