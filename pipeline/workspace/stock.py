"""A job on the head node that keeps large files there by their hashes, and says which it still lacks.

Its folder has the order, and perhaps a piece of compressed files: an upload may be too small for a whole one.
"""

import contextlib
import gzip
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

from pipeline.errors import UserError, plain_errors
from pipeline.files import file_hash, read_json, replacing
from pipeline.layout import PREPARED
from pipeline.sweep.versions import check_versions

ORDER = Path("order.json")
STOCKED = Path("stocked.json")  # in the main job's folder: the hash of each file that belongs there
MAIN = (PREPARED / "main.npz").as_posix()
LACKING = "The cluster lacks:"  # opens the answer
KEPT_DAYS = 30  # after its last use


def head_folder() -> Path:
    """It outlives the jobs, so the next launch sends and computes only what is new."""
    return Path.home() / "infosweep"


def stocked(digest: str) -> Path:
    return head_folder() / "data" / f"{digest}.file"


def main() -> None:
    order = read_json(ORDER)
    check_versions(order["versions"])
    hashes, pieces = order["hashes"], head_folder() / "data" / f"{order['upload']}.pieces"
    pieces.parent.mkdir(parents=True, exist_ok=True)
    if Path("piece").exists():
        with Path("piece").open("rb") as piece, pieces.open("ab") as joined:
            shutil.copyfileobj(piece, joined)
    if order["completes"]:
        _unpack(pieces, order["completes"], hashes)
        pieces.unlink()
    if order["derives"] and stocked(hashes[MAIN]).exists():
        _derive(order)

    for path in pieces.parent.iterdir():
        with contextlib.suppress(FileNotFoundError):  # another launch may be at work
            if path.stem in hashes.values():
                path.touch()
            elif path.suffix in (".file", ".pieces") and time.time() - path.stat().st_mtime > KEPT_DAYS * 86_400:
                path.unlink()
    print(LACKING, *(name for name, digest in hashes.items() if not stocked(digest).exists()))


def _unpack(pieces: Path, sizes: dict[str, int], hashes: dict[str, str]) -> None:
    with gzip.open(pieces) as joined:
        for name, size in sizes.items():
            with tempfile.TemporaryFile() as file:
                file.writelines(joined.read(min(2**20, size - start)) for start in range(0, size, 2**20))
                if not _keep(file, hashes[name]):
                    raise UserError(f"{name} arrived damaged")


def _derive(order: dict[str, Any]) -> None:
    """One that comes out otherwise here, as under another JPEG decoder, stays lacking and is then sent."""
    if not (wanted := [name for name in order["derives"] if not stocked(order["hashes"][name]).exists()]):
        return
    from pipeline.data.dataset import Dataset
    from pipeline.data.derived import generated_from

    made = generated_from(Dataset.load(stocked(order["hashes"][MAIN])), order["seed"])
    for name in wanted:
        with tempfile.TemporaryFile() as file:
            made[Path(name).stem].save(file)
            _keep(file, order["hashes"][name])


def _keep(file: Any, digest: str) -> bool:
    if file_hash(file) != digest:
        return False
    file.seek(0)
    with replacing(stocked(digest)) as kept:
        shutil.copyfileobj(file, kept)
    return True


if __name__ == "__main__":
    with plain_errors():
        main()
