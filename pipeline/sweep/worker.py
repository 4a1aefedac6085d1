"""What either executor does with a pack."""

import gc
import platform
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import torch

from pipeline.data.dataset import Dataset
from pipeline.errors import UserError
from pipeline.files import write_json
from pipeline.pack.graph import NotCapturable
from pipeline.pack.heap import release_heap
from pipeline.pack.loop import Loop
from pipeline.run import Row
from pipeline.sweep import gpu, store
from pipeline.sweep.checkpoints import checkpoint_of
from pipeline.sweep.job import Job, News
from pipeline.sweep.packs import Pack, split


def work(job: Job, pack: Pack, data: Dataset | None, where: Row, send: Callable[[News], None]) -> None:
    """Sends the pack's results. If memory runs out, it works through the pack's halves instead.

    If CUDA refuses to capture a step, it starts again without graphs.
    """
    try:
        send(News(results=_compute(job, pack, data, where, send)))
        release_heap()
        return
    except NotCapturable:
        job, parts = replace(job, graphs=False), 1
    except (MemoryError, RuntimeError) as error:
        if not gpu.lacks_memory(error):
            raise
        if len(pack) == 1:
            raise UserError("it does not fit in memory even alone. Make its network or its batch smaller") from None
        parts = 2
    gc.collect()  # only now that the traceback is gone are its tensors free
    torch.cuda.empty_cache()
    for part in split(pack, parts):
        work(job, part, data, where, send)


def _compute(job: Job, pack: Pack, data: Dataset | None, where: Row, send: Callable[[News], None]) -> dict[str, bytes]:
    torch.set_flush_denormal(True)  # Adam's moments decay into denormals, which slow a CPU many times over
    checkpoint = checkpoint_of(job.checkpoints, pack) if job.checkpoints else None
    started = last = time.monotonic()

    def on_step(fraction: float) -> None:
        nonlocal last
        soon_saved = time.monotonic() - started > job.checkpoint_seconds / 2
        if checkpoint and soon_saved and not checkpoint.with_suffix(".json").exists():
            write_json(checkpoint.with_suffix(".json"), list(pack))
        if time.monotonic() - last > job.news_seconds:
            send(News(fraction, {key: loop.curves[index] for index, key in enumerate(pack)}))
            last = time.monotonic()

    loop = Loop("cuda" if job.gpu else "cpu", checkpoint, job.checkpoint_seconds, on_step)
    if not job.graphs:
        loop.replayer = None
    with gpu.without_tf32() if job.gpu else nullcontext():
        results = job.compute(data, list(pack.values()), loop)
    provenance = where | {
        "device": torch.cuda.get_device_name() if loop.device.type == "cuda" else "cpu",
        "products": str(loop.dtype).removeprefix("torch."),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        "pack_size": len(pack),
        "pack_seconds": round(time.monotonic() - started, 2),
        "graphed": loop.has_replayed,
        "resumed": loop.resumed,
    }
    for index, result in enumerate(results):
        result.curve, result.provenance = loop.curves[index], provenance
        if result.diverged:  # what a broken network scores is no measurement
            result.metrics, result.tables, result.arrays = {}, {}, {}
    return {key: store.serialise(result) for key, result in zip(pack, results, strict=True)}
