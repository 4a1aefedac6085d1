"""The executor that computes packs in this process, one after another."""

import dataclasses
import math
import threading
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import takewhile

import torch

from pipeline.data.dataset import Dataset
from pipeline.sweep.capacity import place
from pipeline.sweep.checkpoints import begun_packs
from pipeline.sweep.gpu import check_gpu
from pipeline.sweep.job import Job, Listener, News
from pipeline.sweep.packs import Pack
from pipeline.sweep.settings import Cluster
from pipeline.sweep.worker import work


def in_this_process(
    job: Job,
    todo: Pack,
    datasets: Mapping[str, Dataset],
    listen: Listener,
    cluster: Cluster | None = None,
    seconds: float = math.inf,
) -> None:
    """After `seconds` it begins no further pack."""
    node: dict[str, float] = {"CPU": 1, "GPU": int(torch.cuda.is_available())}
    placed = place(cluster or Cluster(), todo, [node], begun_packs(job.checkpoints).values())
    if any(each.gpu for each in placed):
        check_gpu()
    deadline = time.monotonic() + seconds
    stopped = threading.Event()

    def send(pack: Pack, news: News) -> None:
        listen(pack, news)
        if stopped.is_set():
            raise KeyboardInterrupt

    # In a thread, which has its own float and gradient modes: the caller's neither apply nor change.
    dtype = torch.get_default_dtype()  # which all threads share
    with ThreadPoolExecutor(1) as thread:
        try:
            torch.set_default_dtype(torch.float32)
            for each in takewhile(lambda _: time.monotonic() < deadline, placed):
                data = datasets.get(next(iter(each.pack.values())).dataset)
                own = dataclasses.replace(job, gpu=each.gpu, news_seconds=0.2)
                thread.submit(work, own, each.pack, data, {"node": "", "gpus": ""}, partial(send, each.pack)).result()
        finally:
            stopped.set()
            torch.set_default_dtype(dtype)
