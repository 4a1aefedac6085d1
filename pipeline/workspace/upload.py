"""Sends a cluster the large files that it lacks and cannot derive, in as many jobs as that takes."""

import gzip
import shutil
import tempfile
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pipeline.errors import UserError
from pipeline.files import file_hash, write_json
from pipeline.sweep import shipping
from pipeline.sweep.versions import versions
from pipeline.workspace.stock import LACKING, ORDER

PIECE = 80 * 2**20  # Ray's limit on a job's folder is 100 MiB


def send_files(client: Any, files: Mapping[Path, Path], derivable: Sequence[Path], seed: int) -> dict[str, str]:
    """`files` are by their place in the job's folder. Gives their hashes. The first job checks the head's versions."""
    paths, hashes = {place.as_posix(): path for place, path in files.items()}, {}
    for name, path in paths.items():
        with path.open("rb") as file:
            hashes[name] = file_hash(file)
    derives = [place.as_posix() for place in derivable]
    order = {"versions": versions(), "hashes": hashes, "seed": seed, "upload": uuid.uuid4().hex, "derives": derives}
    lacking = _stock(client, order | {"completes": {}})
    if needed := {name: paths[name] for name in lacking if name not in derives}:
        lacking = _send(client, needed, order)
    if lacking:
        _send(client, {name: paths[name] for name in lacking}, order | {"derives": []})
    return hashes


def _send(client: Any, paths: Mapping[str, Path], order: dict[str, Any]) -> list[str]:
    names = ", ".join(Path(name).stem for name in paths)
    sizes = {name: path.stat().st_size for name, path in paths.items()}
    with tempfile.TemporaryFile() as packed:
        with gzip.open(packed, "wb", compresslevel=1) as joined:
            for path in paths.values():
                with path.open("rb") as file:
                    shutil.copyfileobj(file, joined)
        size = packed.tell()
        packed.seek(0)
        while packed.tell() < size:
            print(f"Sending {names}: {packed.tell() / 2**20:,.0f} of {size / 2**20:,.0f} MB", flush=True)
            piece = packed.read(PIECE)
            lacking = _stock(client, order | {"completes": sizes if packed.tell() == size else {}}, piece)
    return lacking


def _stock(client: Any, order: dict[str, Any], piece: bytes = b"") -> list[str]:
    with tempfile.TemporaryDirectory() as name:
        shipping.copy_code(Path(name), [])
        write_json(name / ORDER, order)
        if piece:
            Path(name, "piece").write_bytes(piece)
        job = client.submit_job(entrypoint="python -m pipeline.workspace.stock", runtime_env={"working_dir": name})
    while not client.get_job_status(job).is_terminal():
        time.sleep(0.2)
    log = client.get_job_logs(job)
    if client.get_job_status(job) != "SUCCEEDED":
        cause = (log.strip() or client.get_job_info(job).message).splitlines()[-1]
        raise UserError(
            f"the cluster could not take the data, so nothing was submitted: {cause.removeprefix('infosweep: ')}"
        )
    return log.rpartition(LACKING)[2].splitlines()[0].split()
