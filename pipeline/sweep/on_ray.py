"""The executor that spreads packs over Ray's workers."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from pipeline.data.dataset import Dataset
from pipeline.sweep import capacity, connection
from pipeline.sweep.checkpoints import begun_packs
from pipeline.sweep.job import Executor, Job, Listener
from pipeline.sweep.packs import Pack, split
from pipeline.sweep.settings import Cluster


@contextmanager
def on_ray(cluster: Cluster, user_files: list[Path], data_bytes: int) -> Iterator[Executor]:
    """Ray starts once there is something to compute, and serves every later call."""
    with ExitStack() as stack:

        @cache
        def scratch() -> Path:
            return stack.enter_context(connection.connect(cluster.address, data_bytes, user_files))

        yield lambda *work: _execute(cluster, scratch(), *work)


def _execute(
    cluster: Cluster, scratch: Path, job: Job, todo: Pack, datasets: Mapping[str, Dataset], listen: Listener
) -> None:
    from pipeline.sweep.trials import run_trials  # Ray reads its settings at import

    if not cluster.address:  # the same params may serve a launch, but this machine has only itself
        cluster = dataclasses.replace(cluster, workers=0, worker={})
    job = dataclasses.replace(job, checkpoint_seconds=cluster.checkpoint_seconds)
    placed = capacity.place(cluster, todo, capacity.live_nodes(), begun_packs(job.checkpoints).values())
    again: set[str] = set()
    while placed:
        run_trials(job, placed, datasets, cluster, scratch, listen)
        # A pack that lost its worker at every try was most likely killed for its memory.
        lost = [({key: run for key, run in each.pack.items() if key in todo}, each.request) for each in placed]
        # A run alone cannot be halved, but gets a second round: one lost worker must not fail the sweep.
        placed = [
            capacity.Placed(half, request) for pack, request in lost if pack.keys() - again for half in split(pack, 2)
        ]
        again |= {key for pack, _ in lost if len(pack) == 1 for key in pack}
