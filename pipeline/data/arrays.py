"""Readers of .npz files, IDX folders and folders of images."""

import gzip
import math
import re
import zipfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from pipeline.data.encoding import as_images, resize
from pipeline.data.source import Source, check_limits
from pipeline.errors import UserError

LABEL_NAMES = ("y", "labels", "label", "target", "targets")
INPUT_NAMES = ("x", "data", "images", "features", "inputs")
IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def reduced_size(shape: tuple[int, ...], side: int) -> tuple[int, int]:
    factor = min(1.0, side / max(shape[-2:]))
    return max(1, round(shape[-2] * factor)), max(1, round(shape[-1] * factor))


def read_npz(path: Path, settings: Mapping[str, Any]) -> Source:
    """Inputs and labels, whole or as x_train, y_train, x_test and y_test."""
    try:
        with zipfile.ZipFile(path) as archive:
            check_limits(path, bytes=sum(entry.file_size for entry in archive.infolist()))
            shapes = {name.removesuffix(".npy"): _npy_shape(archive, name) for name in archive.namelist()}
    except (zipfile.BadZipFile, ValueError) as error:
        raise UserError(f"{path} is no .npz file of arrays: {error}") from None
    names = {name.lower(): name for name in shapes}
    wanted = [settings["label"].strip().lower()] if settings["label"] else LABEL_NAMES
    parts = ["_train", "_test"] if {"x_train", "x_test", "y_train", "y_test"} <= names.keys() else [""]
    label = next((name for name in wanted if name + parts[0] in names), None)
    others = [name for name in names if name != label]
    inputs = next((name for name in INPUT_NAMES if name + parts[0] in names), others[0] if len(others) == 1 else None)
    if label is None or inputs is None:
        missing = f"labels ({' or '.join(wanted)}; see data.label)" if label is None else "inputs (x)"
        raise UserError(f"{path} has no array of {missing}. It holds: {', '.join(shapes)}")
    for part in parts:
        shape = shapes[names[inputs + part]]
        check_limits(path, rows=math.prod(shape[:1]), values=math.prod(shape))
    with np.load(path, allow_pickle=False) as file:
        try:
            xs, ys = ([file[names[name + part]] for part in parts] for name in (inputs, label))
        except ValueError:
            raise UserError(
                f"{path} holds Python objects, which are never unpickled: save numbers or plain strings"
            ) from None
    source = from_arrays(path.name, xs, ys, settings["kind"], settings["channels"])
    if unused := sorted(set(shapes) - {names[name + part] for name in (inputs, label) for part in parts}):
        source.notes.append(f"Arrays not used: {', '.join(unused)}.")
    return source


def _npy_shape(archive: zipfile.ZipFile, name: str) -> tuple[int, ...]:
    with archive.open(name) as file:
        major, _ = np.lib.format.read_magic(file)
        return (np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0)(file)[0]


def from_arrays(name: str, xs: list[np.ndarray], ys: list[np.ndarray], kind: str, channels: str = "auto") -> Source:
    """A second array in each list is the test set."""
    for x, y in zip(xs, ys):
        if x.shape[:1] != y.shape[:1] or x.shape[1:] != xs[0].shape[1:]:
            raise UserError(f"{name}: inputs of shape {x.shape} do not match labels of shape {y.shape}")
    x, y = np.concatenate(xs), np.concatenate(ys)
    if y.ndim == 2 and y.shape[1] > 1 and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        y = y.argmax(1)
    if y.size != len(y):
        raise UserError(f"{name}: labels must be one class for each example, or one-hot, not of shape {y.shape}")
    if x.dtype.kind not in "biuf" or not 1 <= x.ndim <= 4 or not x.size:
        raise UserError(f"{name}: inputs must be numbers with 1 to 4 axes, not {x.dtype} of shape {x.shape}")
    if np.isinf(x).any():
        raise UserError(f"{name}: example {np.argwhere(np.isinf(x))[0, 0]} holds an infinite value")
    labels, test_rows = (pd.Series(y.ravel().astype(str) if y.dtype.kind == "S" else y.ravel()), sum(map(len, ys[1:])))
    if x.ndim <= 2:
        columns = pd.DataFrame(x.reshape(len(x), -1)).rename(columns="x{}".format)
        return Source(name, "table", columns, labels, test_rows)
    short, long = sorted(x.shape[1:3])
    if kind == "auto":
        if x.ndim == 4 or (short >= 8 and (short == long or x.dtype == np.uint8)):
            kind = "image"
        elif short < 8 <= long:
            kind = "series"
        else:
            raise UserError(f"{name}: an array of shape {x.shape} may hold images or series. Set data.kind")
    if kind == "series" and x.ndim == 4:
        raise UserError(f"{name}: data.kind is series, but the array has four axes")
    last = x.shape[-1] < x.shape[1] if channels == "auto" else channels == "last"
    notes = [f"The array's {'last' if last else 'second'} axis was read as channels; see data.channels."]
    if kind == "image":
        return Source(name, "image", as_images(x, last), labels, test_rows, notes * (x.ndim == 4))
    return Source(name, "series", x.transpose(0, 2, 1) if last else x, labels, test_rows, notes)


def is_idx_folder(folder: Path) -> bool:
    return any(path.is_file() for path in folder.glob("*idx3*"))


def read_idx(folder: Path) -> Source:
    """The train files, and the t10k or test files if they are there, gzipped or not."""

    def find(parts: tuple[str, ...], kind: str) -> Path | None:
        found = [p for p in sorted(folder.glob(f"*{kind}*")) if p.is_file() and any(part in p.name for part in parts)]
        found = [path for path in found if not path.name.startswith(".")]
        if len({path.name.removesuffix(".gz").replace(".", "-") for path in found}) > 1:
            raise UserError(f"{folder} holds several sets of IDX files: {', '.join(path.name for path in found)}")
        return found[0] if found else None

    xs, ys = [], []
    for parts in (("train",), ("t10k", "test")):
        images, labels = find(parts, "idx3"), find(parts, "idx1")
        if images and labels:
            xs.append(_idx_array(images))
            ys.append(_idx_array(labels))
        elif images or labels or not xs:
            raise UserError(f"{folder} lacks {parts[0]}-{'labels-idx1' if images else 'images-idx3'}-ubyte")
    return from_arrays(folder.name, xs, ys, "image")


def _idx_array(path: Path) -> np.ndarray:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            _, _, kind, axes = file.read(4)
            shape, dtype = np.frombuffer(file.read(4 * axes), ">u4").tolist(), np.dtype(IDX_TYPES[kind])
            check_limits(path, rows=shape[0], values=math.prod(shape))
            return (
                np.frombuffer(file.read(math.prod(shape) * dtype.itemsize), dtype)
                .reshape(shape)
                .astype(dtype.newbyteorder("="))
            )
    except UserError:
        raise
    except (ValueError, KeyError, IndexError, EOFError, gzip.BadGzipFile):
        raise UserError(f"{path} is no whole IDX file") from None


def read_image_folder(folder: Path, side: int) -> Source:
    """One subfolder for each class. Every image is brought to the commonest reduced size."""
    inside = (path.relative_to(folder) for top in folder.iterdir() for path in [top, *top.rglob("*")])
    files = sorted(
        p for p in inside if (folder / p).is_file() and not any(part.startswith((".", "__MACOSX")) for part in p.parts)
    )
    readable = {
        suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN and kind != "EPS"
    }
    paths = [path for path in files if len(path.parts) > 1 and path.suffix.lower() in readable]
    if not paths:
        raise UserError(f"{folder} holds neither IDX files nor subfolders of images, one for each class")
    if all(
        re.search(r"(^|[\W_])(train|test|val|valid|pred)(ing|ation)?([\W_]|set|$)", p.parts[0].lower()) for p in paths
    ):
        raise UserError(f"the subfolders of {folder} are splits, not classes: name the folder that holds the classes")
    sample = paths[:: max(1, len(paths) // 50)]
    size = Counter(reduced_size(_pixels(folder / path, side).shape, side) for path in sample).most_common(1)[0][0]
    check_limits(folder, rows=len(paths), values=len(paths) * 3 * math.prod(size))
    x = np.stack([resize(_pixels(folder / path, side), size) for path in paths])
    grey = bool((x == x[:, :1]).all())
    source = Source(folder.name, "image", x[:, :1] if grey else x, pd.Series([path.parts[0] for path in paths]))
    if len(files) > len(paths):
        source.notes.append(f"Files left out, as they are no images in a class folder: {len(files) - len(paths):,}.")
    return source


def _pixels(path: Path, side: int) -> np.ndarray:
    """(3, height, width) from 0 to 255, upright, and on white where it is transparent."""
    try:
        with Image.open(path) as opened:
            opened.draft("RGB", (4 * side, 4 * side))  # a JPEG decodes far faster at a fraction of its size
            image = ImageOps.exif_transpose(opened)
            if image.mode == "F":
                raise ValueError("floating-point images have no fixed range; save them in an .npz")
            if image.mode.startswith("I"):  # 16 bits, which PIL would clip
                return np.tile(np.asarray(image, np.float32) / 257, (3, 1, 1)).clip(0, 255)
            flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            return np.asarray(flat, np.float32).transpose(2, 0, 1)[:3]
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise UserError(f"{path} cannot be read as an image: {error}") from None
