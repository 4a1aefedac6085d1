"""What a Ray worker does with a pack."""

import gc
import importlib
import pickle
import platform
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline.data.dataset import Dataset
from pipeline.errors import UserError
from pipeline.files import write_json
from pipeline.pack.loop import Loop
from pipeline.run import Row
from pipeline.sweep import store
from pipeline.sweep.checkpoints import checkpoint_of
from pipeline.sweep.packs import Pack, split

PROGRESS_SECONDS = 5.0


@dataclass(frozen=True)
class Job:
    """What all packs of a sweep share."""

    module: str  # whose `compute` turns (dataset, runs, loop) into results
    threads: int = 1
    gpu: bool = False
    checkpoints: Path | None = None
    checkpoint_seconds: float = 60.0


def trial(config: dict[str, Any], job: Job, packs: list[bytes], **datasets: Dataset) -> None:
    """One Tune trial. An error is sent as news, so that Tune retries only the packs whose worker was lost."""
    import ray
    from ray import tune

    def send(**news: Any) -> None:
        tune.report({"news": pickle.dumps(news)})

    pack = pickle.loads(packs[config["pack"]])
    where = {"node": ray.get_runtime_context().get_node_id()[:8], "gpus": ",".join(map(str, ray.get_gpu_ids()))}
    try:
        work(job, pack, datasets.get(next(iter(pack.values())).dataset), where, send)
    except (UserError, OSError) as error:
        send(error=str(error))
    except Exception:
        send(error=traceback.format_exc())


def work(job: Job, pack: Pack, data: Dataset | None, where: Row, send: Callable[..., None]) -> None:
    """Sends the pack's results. If memory runs out, it works through the pack's halves instead."""
    try:
        send(results=_compute(job, pack, data, where, send))
        return
    except (MemoryError, RuntimeError) as error:
        out_of_memory = isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)
        if not out_of_memory:
            raise
        if len(pack) == 1:
            raise UserError("it does not fit in memory even alone. Make its network or its batch smaller") from None
    gc.collect()  # only now that the traceback is gone are its tensors free
    torch.cuda.empty_cache()
    for half in split(pack, 2):
        work(job, half, data, where, send)


def _compute(job: Job, pack: Pack, data: Dataset | None, where: Row, send: Callable[..., None]) -> dict[str, bytes]:
    torch.set_num_threads(job.threads)
    torch.set_flush_denormal(True)  # Adam's moments decay into denormals, which slow a CPU many times over
    checkpoint = checkpoint_of(job.checkpoints, pack) if job.checkpoints else None
    started = last = time.monotonic()

    def on_step(fraction: float) -> None:
        nonlocal last
        if (
            checkpoint
            and time.monotonic() - started > job.checkpoint_seconds / 2
            and not (keys := checkpoint.with_suffix(".json")).exists()
        ):
            write_json(keys, list(pack))
        if time.monotonic() - last > PROGRESS_SECONDS:
            send(fraction=fraction, curves={key: loop.curves[index] for index, key in enumerate(pack)})
            last = time.monotonic()

    loop = Loop("cuda" if job.gpu and torch.cuda.is_available() else "cpu", checkpoint, job.checkpoint_seconds, on_step)
    results = importlib.import_module(job.module).compute(data, list(pack.values()), loop)
    provenance = where | {
        "device": torch.cuda.get_device_name() if loop.device.type == "cuda" else "cpu",
        "products": str(loop.dtype).removeprefix("torch."),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        "pack_size": len(pack),
        "pack_seconds": round(time.monotonic() - started, 2),
        "resumed": loop.resumed,
    }
    for index, result in enumerate(results):
        result.curve, result.provenance = loop.curves[index], provenance
        if result.diverged:  # what a broken network scores is no measurement
            result.metrics, result.tables, result.arrays = {}, {}, {}
    return {key: store.serialise(result) for key, result in zip(pack, results, strict=True)}
