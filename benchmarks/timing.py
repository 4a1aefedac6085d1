"""What the benchmarks share. Those of training need only torch, NumPy and pandas, and use CUDA where it is."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline.data.dataset import SPLITS
from pipeline.data.prepared import Prepared
from pipeline.layout import PREPARED
from pipeline.pack.precision import has_bf16
from pipeline.run import Run
from pipeline.sweep.packs import make_packs

INPUTS = Path(".infosweep/bench")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def one_core() -> None:
    """Both sides get one core. A sweep runs one pack on each, and a plain loop could run one script on each."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    print(
        "On "
        f"{torch.cuda.get_device_name() if DEVICE.type == 'cuda' else torch.cpu.get_capabilities()['cpu_name']}, "
        "one core"
    )


def timed[T](work: Callable[..., T], *arguments: Any, **options: Any) -> tuple[float, T]:
    start = time.perf_counter()
    result = work(*arguments, **options)
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start, result


def in_our_precision(precision: str) -> torch.autocast:
    """For a baseline's forward pass."""
    return torch.autocast(DEVICE.type, torch.bfloat16, enabled=precision == "auto" and has_bf16(DEVICE))


def defaults() -> Prepared:
    """The default datasets, as `python -m benchmarks.inputs` left them."""
    return Prepared.read(INPUTS / PREPARED)


def bundled_digits() -> tuple[np.ndarray, np.ndarray]:
    """Reduced, as `run_study` takes them."""
    splits = [getattr(defaults()["main"], name) for name in SPLITS]
    return np.concatenate([split.x[:, 0] for split in splits]), np.concatenate([split.y for split in splits])


def packed(runs: list[Run], wanted: Callable[[Run], bool]) -> list[list[Run]]:
    """The wanted runs, as a stage would pack them among all its runs for two cores, or for one GPU."""
    gpu = DEVICE.type == "cuda"
    packs = make_packs({run.name: run for run in runs}, 1 if gpu else 2, 2**33 if gpu else 2**30, 256, gpu)
    return [chosen for pack in packs if (chosen := list(filter(wanted, pack.values())))]
