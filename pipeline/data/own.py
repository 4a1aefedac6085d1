"""The user's own data, in whichever form it comes."""

import dataclasses
from pathlib import Path

from pipeline.data.arrays import Part, from_arrays, sort_array_columns
from pipeline.data.idx import is_idx_folder, read_idx
from pipeline.data.npy import holds_records
from pipeline.data.numpy_files import read_npy, read_npz
from pipeline.data.pictures import read_picture_folder
from pipeline.data.settings import DataSettings
from pipeline.data.source import TEST, Source
from pipeline.data.table_source import read_labelled_table
from pipeline.errors import UserError
from pipeline.layout import located


def form_of(path: Path) -> str:
    if path.is_dir():
        return "arrays" if is_idx_folder(path) else "pictures"
    return "arrays" if path.suffix.lower() in (".npz", ".npy") and not holds_records(path) else "a table"


def read_own(settings: DataSettings) -> Source:
    path = located(settings.path)
    test_path = located(settings.test_path) if settings.test_path else None
    form = form_of(path)
    if test_path and form_of(test_path) != form:
        raise UserError(f"data.path holds {form}, but data.test_path {form_of(test_path)}")
    if form == "a table":
        return read_labelled_table(path, test_path, settings)
    if form == "pictures":
        if settings.time or settings.group_column:
            raise UserError(
                "data.group and data.time name columns, which a folder of images lacks. Split it into subfolders"
            )
        return read_picture_folder(path, test_path, settings)

    notes: list[str] = []
    parts = _parts(path, settings, notes)
    if test_path:
        if settings.label_file:
            raise UserError(
                "data.test_path: data.label holds no labels for it. Save each set with its labels as an .npz"
            )
        held_out = _parts(test_path, settings, notes)
        if len(held_out) > 1 or any(part.split == TEST for part in parts):
            raise UserError(f"data.test_path: {test_path if len(held_out) > 1 else path} has splits of its own")
        parts.append(dataclasses.replace(held_out[0], split=TEST))
    source = from_arrays(path.name, parts, "image" if path.is_dir() else settings.kind, settings.channels)
    source.notes += notes
    sort_array_columns(source, parts, settings)
    return source


def _parts(path: Path, settings: DataSettings, notes: list[str]) -> list[Part]:
    if path.is_dir():
        return read_idx(path)
    if path.suffix.lower() == ".npy":
        return read_npy(path, settings.label.strip())
    return read_npz(path, settings, notes)
