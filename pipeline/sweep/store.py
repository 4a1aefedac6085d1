"""The store of finished runs: one safetensors file for each, named by its key."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from pipeline.files import replacing
from pipeline.fingerprint import DIGEST_GLOB
from pipeline.run import Result

FORMAT = "2"


def serialise(result: Result) -> bytes:
    record = json.dumps({name: value for name, value in vars(result).items() if name != "arrays"})
    arrays = {name: np.ascontiguousarray(array) for name, array in result.arrays.items()}
    return save(arrays, {"format": FORMAT, "result": record, "checksum": _checksum(record, arrays)})


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, key: str) -> Path:
        return self.folder / f"{key}.safetensors"

    def keys(self) -> list[str]:
        return sorted(path.stem for path in self.folder.glob(f"{DIGEST_GLOB}.safetensors"))

    def put(self, key: str, content: bytes) -> None:
        with replacing(self.path(key)) as file:
            file.write(content)

    def get(self, key: str) -> Result | None:
        """The result without its arrays. A damaged file counts as absent, so its run is computed again."""
        try:
            metadata, arrays = self._read(key)
            return Result(**json.loads(metadata["result"])) if _is_whole(metadata, arrays) else None
        except (FileNotFoundError, SafetensorError, KeyError, TypeError, ValueError):
            return None

    def whole(self, key: str) -> Result:
        if (result := self.get(key)) is None:
            raise OSError(f"{self.path(key)} was lost or damaged just now. Run this again")
        return result

    def is_damaged(self, key: str) -> bool:
        return self.path(key).exists() and self.get(key) is None

    def arrays(self, key: str) -> dict[str, np.ndarray]:
        return self._read(key)[1]

    def _read(self, key: str) -> tuple[dict[str, str], dict[str, np.ndarray]]:
        with safe_open(self.path(key), "np") as file:
            return file.metadata(), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


def _is_whole(metadata: Mapping[str, str], arrays: Mapping[str, np.ndarray]) -> bool:
    if metadata["format"] == "1" and "checksum" not in metadata:
        # Without a checksum, only what a lost write leaves can be told: a matrix of zeros.
        return all(array.any() for array in arrays.values() if array.squeeze().ndim > 1)
    return metadata["checksum"] == _checksum(metadata["result"], arrays)


def _checksum(record: str, arrays: Mapping[str, np.ndarray]) -> str:
    checksum = hashlib.sha256(record.encode())
    for name, array in sorted(arrays.items()):
        checksum.update(f"{name} {array.dtype} {array.shape}".encode())
        checksum.update(array.tobytes())
    return checksum.hexdigest()
