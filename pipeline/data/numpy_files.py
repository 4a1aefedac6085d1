"""Reads .npz and .npy files. Python objects in them are never unpickled."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline.data.arrays import Part
from pipeline.data.identifiers import is_subject_name
from pipeline.data.npy import load_npy, unreadable
from pipeline.data.settings import DataSettings
from pipeline.data.source import TEST, TRAIN, VAL, check_limits, check_values, listed
from pipeline.errors import UserError
from pipeline.layout import located

LABEL_NAMES = ("y", "labels", "label", "target", "targets")
INPUT_NAMES = ("x", "data", "images", "features", "inputs")
GROUP_NAMES = ("group", "groups", "ids")
SUFFIXES = {"": TRAIN, "_train": TRAIN, "_val": VAL, "_valid": VAL, "_test": TEST}


class Archive:
    """The arrays of an .npz file, by their names in lower case."""

    def __init__(self, path: Path) -> None:
        try:
            with zipfile.ZipFile(path) as archive:
                check_limits(path, bytes=sum(entry.file_size for entry in archive.infolist()))
                self.shapes = {name.removesuffix(".npy"): _header(archive, name) for name in archive.namelist()}
        except (zipfile.BadZipFile, ValueError, zlib.error) as error:
            raise UserError(f"{path} is no .npz file of arrays: {error}") from None
        self.path, self.unused = path, list(self.shapes)
        self.names = {name.lower(): name for name in self.shapes}

    def take(self, name: str) -> np.ndarray:
        check_values(self.path, *self.shapes[name := self.names[name]])
        self.unused = [other for other in self.unused if other != name]
        try:
            with np.load(self.path, allow_pickle=False) as file:
                return file[name]
        except (ValueError, zipfile.BadZipFile, zlib.error) as error:
            raise unreadable(self.path, error) from None

    def lacks(self, what: str) -> UserError:
        return UserError(f"{self.path} has no array of {what}. It holds: {listed(self.shapes)}")


def read_npz(path: Path, settings: DataSettings, notes: list[str]) -> list[Part]:
    """Inputs and labels, whole or with the suffixes of their splits."""
    archive = Archive(path)
    wanted = [settings.label.strip().lower()] if settings.label else LABEL_NAMES
    suffixes = _suffixes(archive, wanted)
    # Any array beside the inputs may be labels under another name, so only data.task passes over one.
    only_inputs = all(name.startswith(INPUT_NAMES) for name in archive.names) or len(archive.names) == 1
    unlabelled = not suffixes and not settings.label and (only_inputs or settings.task == "none")
    if unlabelled:
        suffixes = _suffixes(archive, INPUT_NAMES)
    if "_train" in suffixes:
        suffixes.pop("", None)
    suffixes = suffixes or {"": TRAIN}
    stems = [
        stem
        for stem in (name.removesuffix(next(iter(suffixes))) for name in archive.names)
        if all(stem + suffix in archive.names for suffix in suffixes)
    ]
    if (label := next((name for name in wanted if name in stems), None)) is None and not unlabelled:
        raise archive.lacks(f"labels ({' or '.join(wanted)}; see data.label and data.task)")
    named = [name.strip().lower() for name in (settings.group_column, settings.time)]
    marks = [stem for stem in stems if stem != label and (stem in named or _marks_groups(stem))]
    others = [stem for stem in stems if stem not in (label, *marks)]
    if (inputs := next((name for name in INPUT_NAMES if name in others), None)) is None and len(others) != 1:
        raise archive.lacks("inputs (x)")
    parts = []
    for suffix, split in suffixes.items():
        x, y = archive.take((inputs or others[0]) + suffix), archive.take(label + suffix) if label else None
        parts.append(Part(split, x, y, {stem: archive.take(stem + suffix) for stem in marks}))
    if archive.unused:
        notes.append(f"Arrays of {path.name} not used: {listed(archive.unused)}.")
    return parts


def _suffixes(archive: Archive, stems: Sequence[str]) -> dict[str, int]:
    return {end: split for end, split in SUFFIXES.items() if any(stem + end in archive.names for stem in stems)}


def _marks_groups(name: str) -> bool:
    return name in GROUP_NAMES or is_subject_name(name.removesuffix("s"))


def read_npy(path: Path, label: str) -> list[Part]:
    """`label` is a second .npy file, or the number of a column."""
    x = load_npy(path)
    if not label:
        return [Part(TRAIN, x, None)]
    if label.lower().endswith(".npy"):
        return [Part(TRAIN, x, load_npy(located(label)))]
    column = pd.to_numeric(label, errors="coerce")
    if x.ndim == 2 and column in range(-x.shape[1], x.shape[1]):
        return [Part(TRAIN, np.delete(x, int(column), 1), x[:, int(column)])]
    raise UserError(
        f"{path} holds an array of shape {x.shape}. Set data.label (--label) to the .npy file of its labels, or to "
        "the number of a column, such as -1 for the last"
    )


def _header(archive: zipfile.ZipFile, name: str) -> tuple[tuple[int, ...], int]:
    """An array's shape, and the bytes of one value."""
    with archive.open(name) as file:
        major, _ = np.lib.format.read_magic(file)
        read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        shape, _, dtype = read(file)
    return shape, dtype.itemsize
