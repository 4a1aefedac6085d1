"""Starts Ray on this machine or joins a cluster."""

import gc
import logging
import os
import secrets
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from pipeline.errors import UserError
from pipeline.fingerprint import PACKAGE, with_package
from pipeline.sweep.shipping import copy_code

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://none",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner even when asked for silence
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune would swallow Ctrl-C
    "TUNE_MAX_PENDING_TRIALS_PG": "200",  # with a searcher it would be 1, and an autoscaler would add a node at a time
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # the store is what resumes a sweep
}


@contextmanager
def connect(address: str, data_bytes: int, user_files: list[Path]) -> Iterator[Path]:
    """Yields a scratch folder. A Ray that was started here is gone afterwards."""
    os.environ.update(QUIET)
    if not address:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # read at import; it keeps Ray on loopback
    import ray

    # Not under TMPDIR, which may be long: a socket's path stops at 107 bytes.
    scratch = Path(tempfile.mkdtemp(prefix="infosweep-", dir="/tmp")).resolve()
    reaper = [sys.executable, "-P", str(PACKAGE / "sweep" / "reaper.py"), str(scratch)]
    with subprocess.Popen(reaper, stdin=subprocess.PIPE, start_new_session=True):
        options = {"logging_level": logging.CRITICAL, "log_to_driver": False}
        try:
            if address:
                copy_code(scratch / "code", user_files)
            # Ray puts the working directory first on its workers' paths, where a user's pipeline.py would hide ours.
            with chdir(scratch):
                if address:
                    _join(address, scratch, options)
                else:
                    _start(scratch, data_bytes, options)
            yield scratch
        finally:
            # An actor's handle that another thread collects during the shutdown would abort the process.
            gc.collect()
            gc.disable()
            ray.shutdown()
            gc.enable()


def _start(scratch: Path, data_bytes: int, options: dict[str, Any]) -> None:
    import ray

    # Ray asks cloud metadata addresses where it runs, whatever its settings, unless this file is in its home.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))  # other users share loopback
    inherited = {"HOME": str(scratch), "PYTHONUSERBASE": site.getuserbase(), "PYTHONPATH": with_package()}
    with mock.patch.dict(os.environ, inherited):
        ray.init(
            "local",
            num_cpus=_usable_cpus(),
            include_dashboard=False,
            object_store_memory=150 * 2**20 + int(1.2 * data_bytes),
            _temp_dir=str(scratch),
            **options,
        )


def _usable_cpus() -> int | None:
    """Ray reads a container's limit itself, but not an affinity such as Slurm or taskset gives."""
    allowed = os.process_cpu_count()
    return None if allowed == os.cpu_count() else allowed


def _join(address: str, scratch: Path, options: dict[str, Any]) -> None:
    import ray

    if address != "auto":
        _knock(address)
    try:
        ray.init(address, runtime_env={"py_modules": [str(p) for p in sorted((scratch / "code").iterdir())]}, **options)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:  # such as another Python there
        raise UserError(f"cluster.address: cannot join the Ray cluster at {address}: {error}") from None


def _knock(address: str) -> None:
    """Ray retries a closed port for many minutes."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, ValueError) as error:
        raise UserError(f"cluster.address: no Ray cluster answers at {address} ({error})") from None
