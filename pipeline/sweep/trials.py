"""Runs packs as Ray Tune trials, and hands their news to the driver."""

import logging
import math
import os
import pickle
import platform
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import ray
import torch
from ray import tune
from ray.tune.progress_reporter import TrialProgressCallback

from pipeline.data.dataset import Dataset
from pipeline.errors import UserError
from pipeline.sweep import gpu
from pipeline.sweep.capacity import Placed, Resources, describe, live_nodes, room, slots
from pipeline.sweep.dealer import Dealer
from pipeline.sweep.job import Job, Listener, News
from pipeline.sweep.packs import Pack
from pipeline.sweep.settings import Cluster
from pipeline.sweep.shipping import sent
from pipeline.sweep.versions import check_versions, versions
from pipeline.sweep.worker import work


def trial(
    config: dict[str, Any],
    job: Job,
    threads: int,
    expected: dict[str, str],
    folder: str,
    packs: list[bytes],
    on_gpu: list[bool],
    starts: dict[str, np.ndarray],
    **datasets: Dataset,
) -> None:
    """On a worker. An error is sent as news, so that Tune retries only the packs whose worker was lost."""

    def send(news: News) -> None:
        tune.report({"news": pickle.dumps(news)})

    torch.set_num_threads(threads)
    if folder not in sys.path:
        sys.path.append(folder)  # of the user's code, where it was not sent
    where = {"node": ray.get_runtime_context().get_node_id()[-8:], "gpus": ",".join(map(str, ray.get_gpu_ids()))}
    try:
        check_versions(expected)
        if on_gpu[config["pack"]]:
            gpu.check_gpu()
        pack = _with_starts(pickle.loads(packs[config["pack"]]), cache(lambda key: pickle.loads(starts[key].data)))
        work(
            replace(job, gpu=on_gpu[config["pack"]]), pack, datasets.get(next(iter(pack.values())).dataset), where, send
        )
    except Exception as error:
        cause = str(error) if isinstance(error, UserError | OSError) else traceback.format_exc()
        if gpu.spoils_process(error):
            send(News(fault=f"it failed at every try, the last on node {platform.node()}: {cause}"))
            os._exit(1)
        send(News(error=cause))


def _with_starts(pack: Pack, change: Callable[[Any], Any]) -> Pack:
    return {key: replace(run, starts=tuple(map(change, run.starts))) for key, run in pack.items()}


class Silent(TrialProgressCallback):
    """Tune adds its own unless it finds one, and that prints a line for each trial at any verbosity."""

    def on_trial_complete(self, *arguments: Any, **info: Any) -> None:
        pass


class Relay(tune.Callback):
    def __init__(self, placed: list[Placed], listen: Listener, wait_seconds: float) -> None:
        self.placed, self.listen, self.wait_seconds = placed, listen, wait_seconds
        self.has_waited = False
        self.checked = self.had_room = time.monotonic()

    def __reduce__(self) -> Any:
        return tune.Callback, ()  # Tune pickles its callbacks for a resume that the store makes needless

    def on_trial_result(self, iteration: int, trials: list, trial: Any, result: dict[str, Any], **info: Any) -> None:
        if news := result.pop("news", None):  # taken out, or Tune would keep and log it
            self.listen(self.placed[trial.config["pack"]].pack, pickle.loads(news))

    def on_step_end(self, iteration: int, trials: list, **info: Any) -> None:
        if time.monotonic() - self.checked < 2:
            return
        self.checked, nodes = time.monotonic(), live_nodes()
        waiting = [self.placed[trial.config["pack"]] for trial in trials if not trial.is_finished()]
        if not waiting or any(slots(nodes, each.request) for each in waiting):
            self.had_room = self.checked
        elif not self.has_waited:
            self.has_waited = True
            print(f"Waiting for a node that can hold a pack. The cluster has {describe(nodes)}", flush=True)
        elif self.checked - self.had_room > self.wait_seconds:
            raise UserError(
                f"for {self.wait_seconds:g} s (cluster.wait_seconds) no node could hold a pack. "
                f"The cluster has {describe(nodes)}"
            )


def _room(cluster: Cluster) -> Callable[[Resources], float]:
    if cluster.address and not cluster.workers:  # as many as an autoscaler will give
        return lambda request: math.inf

    @lru_cache(16)
    def at(second: int, *request: tuple[str, float]) -> int:
        return room(cluster, live_nodes(), dict(request))

    return lambda request: at(int(time.monotonic()), *request.items())


def run_trials(
    job: Job, placed: list[Placed], datasets: Mapping[str, Dataset], cluster: Cluster, scratch: Path, listen: Listener
) -> None:
    packs, requests = [each.pack for each in placed], [each.request for each in placed]
    # Each module is sent once, as an array that a node's workers share. The packs name it by its digest.
    starts = {start.digest: start for pack in packs for run in pack.values() for start in run.starts}
    trainable = tune.with_parameters(
        trial,
        job=job,
        threads=cluster.cpus_per_pack,
        expected=versions(),
        folder=str(Path.cwd()),
        packs=[pickle.dumps(_with_starts(pack, lambda start: start.digest)) for pack in packs],
        on_gpu=[each.gpu for each in placed],
        starts={key: np.frombuffer(sent(start), np.uint8) for key, start in starts.items()},
        **datasets,
    )
    tuner = tune.Tuner(
        tune.with_resources(trainable, lambda config: tune.PlacementGroupFactory([requests[config["pack"]]])),
        tune_config=tune.TuneConfig(
            reuse_actors=True, search_alg=Dealer(placed, _room(cluster)), num_samples=len(packs)
        ),
        run_config=tune.RunConfig(
            storage_path=str(scratch / "tune"),
            verbose=0,
            failure_config=tune.FailureConfig(max_failures=cluster.retries),
            callbacks=[Relay(placed, listen, cluster.wait_seconds), Silent()],
        ),
    )
    logging.getLogger("ray").setLevel(logging.CRITICAL)
    with warnings.catch_warnings(action="ignore"):
        tuner.fit()
