"""The store of finished runs: one safetensors file for each, named by its key."""

import json
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from pipeline.files import replacing
from pipeline.fingerprint import digest
from pipeline.layout import state
from pipeline.run import Result, Run

FORMAT = "1"


def run_key(run: Run, code: str, data: str) -> str:
    """From the run's settings, and the fingerprints of its study's code and of its data."""
    return digest([code, data, run.shared, run.own])


def serialise(result: Result) -> bytes:
    record = {name: value for name, value in vars(result).items() if name != "arrays"}
    arrays = {name: np.ascontiguousarray(array) for name, array in result.arrays.items()}
    return save(arrays, {"format": FORMAT, "result": json.dumps(record)})


class Store:
    def __init__(self, study: str) -> None:
        self.folder = state() / "runs" / study

    def path(self, key: str) -> Path:
        return self.folder / f"{key}.safetensors"

    def put(self, key: str, content: bytes) -> None:
        with replacing(self.path(key)) as file:
            file.write(content)

    def get(self, key: str) -> Result | None:
        """The result without its arrays. A damaged file counts as absent, so its run is computed again."""
        try:
            with safe_open(self.path(key), "np") as file:
                return Result(**json.loads(file.metadata()["result"]))
        except (FileNotFoundError, SafetensorError):
            return None

    def discard_damaged(self) -> list[str]:
        """Deletes the files that no longer open, and returns their keys."""
        damaged = []
        for path in self.folder.glob("*.safetensors"):
            try:
                safe_open(path, "np")
            except SafetensorError:
                path.unlink()
                damaged.append(path.stem)
        return damaged

    def arrays(self, key: str) -> dict[str, np.ndarray]:
        return load_file(self.path(key))
