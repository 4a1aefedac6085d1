"""The executor that spreads packs over Ray's workers, unless they would be done before Ray has started."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch

from pipeline.data.dataset import Dataset
from pipeline.sweep import capacity, connection
from pipeline.sweep.checkpoints import begun_packs
from pipeline.sweep.job import Executor, Job, Listener, News
from pipeline.sweep.local import in_this_process
from pipeline.sweep.packs import Pack, make_packs, seconds, split
from pipeline.sweep.settings import Cluster

NVIDIA_DRIVER = Path("/dev/nvidiactl")
OVERRUN = 2  # times `brief_seconds`, after which the work has proved long, and Ray gets the rest


@contextmanager
def on_ray(cluster: Cluster, user_files: list[Path], data_bytes: int) -> Iterator[Executor]:
    """Ray starts once there is enough to compute, and serves every later call."""
    if not cluster.address:  # the same params may serve a launch, but this machine has only itself
        cluster = dataclasses.replace(cluster, workers=0, worker={})
    scratch: Path | None = None

    def execute(job: Job, todo: Pack, datasets: Mapping[str, Dataset], listen: Listener) -> None:
        nonlocal scratch
        job = dataclasses.replace(job, checkpoint_seconds=cluster.checkpoint_seconds, graphs=cluster.graphs)
        if scratch is None and not user_files and _is_brief(cluster, todo):  # the user's code may cost anything
            torch.set_num_threads(cluster.cpus_per_pack)
            in_this_process(job, todo, datasets, listen, cluster, OVERRUN * cluster.brief_seconds)
        if todo:
            scratch = scratch or stack.enter_context(connection.connect(cluster.address, data_bytes, user_files))
            _execute(cluster, scratch, job, todo, datasets, listen)

    with ExitStack() as stack:
        yield execute


def _is_brief(cluster: Cluster, todo: Pack) -> bool:
    if cluster.address or cluster.cpus_per_pack > 1 or cluster.gpus_per_pack not in ("auto", 0):
        return False
    if cluster.gpus_per_pack and NVIDIA_DRIVER.exists() and not torch.cuda.is_available():
        return False  # a worker of Ray's then says why torch cannot use the GPU
    packs = make_packs(todo, 1, capacity.pack_memory(cluster, 0), cluster.max_pack, gpu=False)
    return sum(map(seconds, packs)) < cluster.brief_seconds


def _execute(
    cluster: Cluster, scratch: Path, job: Job, todo: Pack, datasets: Mapping[str, Dataset], listen: Listener
) -> None:
    from pipeline.sweep.trials import run_trials  # Ray reads its settings at import

    placed = capacity.place(cluster, todo, capacity.live_nodes(), begun_packs(job.checkpoints).values())
    again: set[str] = set()
    faulted: set[str] = set()

    def hear(pack: Pack, news: News) -> None:
        faulted.update(pack if news.fault else ())
        listen(pack, news)

    while placed:
        run_trials(job, placed, datasets, cluster, scratch, hear)
        # A pack that lost its worker at every try, and named no fault, was most likely killed for its memory.
        left = todo.keys() - faulted
        lost = [({key: run for key, run in each.pack.items() if key in left}, each.request) for each in placed]
        # A run alone cannot be halved, but gets a second round: one lost worker must not fail the sweep.
        placed = [
            capacity.Placed(half, request) for pack, request in lost if pack.keys() - again for half in split(pack, 2)
        ]
        again |= {key for pack, _ in lost if len(pack) == 1 for key in pack}
