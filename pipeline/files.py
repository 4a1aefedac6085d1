"""The formats of results, and writing a file whole or not at all."""

import csv
import hashlib
import io
import json
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def file_hash(file: BinaryIO) -> str:
    file.seek(0)
    return hashlib.file_digest(file, "sha256").hexdigest()[:20]  # type: ignore[call-overload]


def json_bytes(content: Any) -> bytes:
    return json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False).encode() + b"\n"


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as file:
        file.write(json_bytes(content))


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def npz_bytes(arrays: Mapping[str, Any]) -> bytes:
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def csv_bytes(rows: Sequence[Mapping[Any, Any]]) -> bytes:
    """Missing values are empty. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return f"'{value}" if value.startswith(("=", "+", "-", "@", "\t", "\r", "'")) else value
        return None if value != value else value

    text = io.StringIO()
    writer = csv.DictWriter(text, dict.fromkeys(name for row in rows for name in row), lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: cell(value) for name, value in row.items()} for row in rows)
    return text.getvalue().encode()


def files_in(folder: Path) -> list[Path]:
    """Relative to it, without hidden ones. The folders of its first two levels may be links, which rglob would skip."""
    seconds = list(folder.glob("*/*"))
    inside = [*folder.iterdir(), *seconds, *(path for second in seconds for path in second.rglob("*"))]
    names = (path.relative_to(folder) for path in inside if path.is_file())
    return sorted(name for name in names if not any(part.startswith((".", "__MACOSX")) for part in name.parts))
