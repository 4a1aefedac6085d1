"""A pack's checkpoint, and beside it the list of its runs, from which a later sweep forms the pack again."""

from collections.abc import Iterable
from pathlib import Path

from pipeline.files import read_json
from pipeline.fingerprint import DIGEST_GLOB, digest


def checkpoint_of(folder: Path, keys: Iterable[str]) -> Path:
    return folder / f"{digest(list(keys))}.pt"


def begun_packs(folder: Path | None) -> dict[Path, list[str]]:
    """The keys of each pack, by its list's path. The folder may be shared, so other files are passed over."""
    lists = sorted(folder.glob(f"{DIGEST_GLOB}.json")) if folder else []
    return {path: read_json(path) for path in lists}
