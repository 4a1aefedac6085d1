"""Starts Ray on this machine or joins a cluster, and finds out what it can hold."""

import gc
import logging
import os
import secrets
import shutil
import site
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

from pipeline.errors import UserError
from pipeline.fingerprint import PACKAGE, closure

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://none",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner even when asked for silence
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune would swallow Ctrl-C
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # the store is what resumes a sweep
}


@dataclass(frozen=True)
class Capacity:
    request: dict[str, float]  # of one pack
    workers: int  # packs that can run at once, now or after autoscaling
    memory: float  # bytes that a pack may plan for

    @property
    def gpu(self) -> bool:
        return "GPU" in self.request


def address_of(settings: Mapping[str, Any]) -> str:
    """Inside a job from `infosweep launch`, the cluster is the one that runs the job."""
    return os.environ.get("INFOSWEEP_CLUSTER") or settings["address"] or ""


@contextmanager
def connect(address: str, data_bytes: int, user_files: list[Path]) -> Iterator[Path]:
    """Yields a scratch folder. A Ray that was started here is gone afterwards."""
    os.environ.update(QUIET)
    if not address:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # read at import; it keeps Ray on loopback
    import ray

    # Not under TMPDIR, which may be long: a socket's path stops at 107 bytes.
    scratch = Path(tempfile.mkdtemp(prefix="infosweep-", dir="/tmp")).resolve()
    reaper = [sys.executable, "-m", "pipeline.sweep.reaper", str(scratch)]
    with subprocess.Popen(reaper, stdin=subprocess.PIPE, start_new_session=True):
        options = {"logging_level": logging.CRITICAL, "log_to_driver": False}
        try:
            if address:
                _join(address, scratch, user_files, options)
            else:
                _start(scratch, data_bytes, options)
            yield scratch
        finally:
            # An actor's handle that another thread collects during the shutdown would abort the process.
            gc.collect()
            gc.disable()
            ray.shutdown()
            gc.enable()


def user_files(settings: Mapping[str, Any]) -> list[Path]:
    """The user's own view functions, and the workspace's modules that they import."""
    modules = [family["function"].split(":")[0] for family in settings["views"]["custom"].values()]
    return sorted({path for module in modules for path in closure(module, Path()).values()})


def copy_code(target: Path, user_files: list[Path]) -> None:
    shutil.copytree(PACKAGE, target / "pipeline", ignore=shutil.ignore_patterns("__pycache__"))
    for path in user_files:
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target / path)


def _start(scratch: Path, data_bytes: int, options: dict[str, Any]) -> None:
    import ray

    # Ray asks cloud metadata addresses where it runs, whatever its settings, unless this file is in its home.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))  # other users share loopback
    inherited = {
        "HOME": str(scratch),
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONPATH": os.pathsep.join(
            filter(None, [os.environ.get("PYTHONPATH"), str(PACKAGE.parent), str(Path.cwd())])
        ),
    }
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
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return None if allowed == os.cpu_count() else allowed


def _join(address: str, scratch: Path, user_files: list[Path], options: dict[str, Any]) -> None:
    import ray

    copy_code(scratch / "code", user_files)
    if address != "auto":
        _knock(address)
    try:
        ray.init(address, runtime_env={"py_modules": [str(p) for p in sorted((scratch / "code").iterdir())]}, **options)
    except (ConnectionError, ray.exceptions.RayError) as error:
        raise UserError(f"cluster.address: cannot join the Ray cluster at {address}: {error}") from None


def _knock(address: str) -> None:
    """Ray retries a closed port for many minutes."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, ValueError) as error:
        raise UserError(f"cluster.address: no Ray cluster answers at {address} ({error})") from None


def live_nodes() -> list[dict[str, float]]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def slots(nodes: list[dict[str, float]], request: Mapping[str, float]) -> int:
    def held(node: dict[str, float]) -> int:
        per_gpu = [int(node.get("GPU", 0)) * int(1 / request["GPU"] + 1e-9)] if "GPU" in request else []
        return min([int(node.get("CPU", 0) // request["CPU"]), *per_gpu])

    return sum(map(held, nodes))


def describe(nodes: list[dict[str, float]]) -> str:
    kinds = Counter(f"{node.get('CPU', 0):g} CPU and {node.get('GPU', 0):g} GPU" for node in nodes)
    return "; ".join(f"{count} × ({kind})" for kind, count in kinds.items())


def capacity(settings: Mapping[str, Any], live: list[dict[str, float]], possible: list[dict[str, float]]) -> Capacity:
    """Fails at once if no node, present or to come, could hold a pack: Ray would wait for ever."""
    gpus = settings["gpus_per_pack"]
    if gpus == "auto":
        gpus = float(any(node.get("GPU") for node in live + possible))
    request = {"CPU": settings["cpus_per_pack"]} | ({"GPU": gpus} if gpus else {})
    workers = max(slots(live, request), slots(possible, request))
    if not workers:
        scaling = f", and can scale to {describe(possible)}" if possible else ""
        raise UserError(
            f"a pack asks for {describe([request])[5:-1]} (cluster.cpus_per_pack, cluster.gpus_per_pack), "
            f"but the cluster has {describe(live)}{scaling}"
        )
    gigabytes = (8 * gpus or 1) if settings["memory_gb"] == "auto" else settings["memory_gb"]
    return Capacity(request, workers, gigabytes * 2**30)


def autoscaled_nodes() -> list[dict[str, float]]:
    """The nodes that the cluster's autoscaler may run, if it has one."""
    import ray

    config = ray._private.state.state.get_cluster_config()
    groups = config.node_group_configs if config else []
    return [
        dict(group.resources)
        for group in groups
        for _ in range(group.max_count if 0 <= group.max_count < 1024 else 1024)
    ]
