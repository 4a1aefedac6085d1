"""A study's stage: its sweep on Ray, tracked in MLflow, with the results in the workspace."""

import dataclasses
import os
import pickle
from pathlib import Path

from filelock import FileLock

from pipeline.data.prepared import Prepared
from pipeline.layout import PREPARED, checkpoint_folder, store_folder, study_lock
from pipeline.studies import STUDIES
from pipeline.sweep.on_ray import on_ray
from pipeline.sweep.shipping import user_files
from pipeline.sweep.store import Store
from pipeline.sweep.sweep import Watcher, make_plan, sweep
from pipeline.tracking import delivery, outbox
from pipeline.tracking.live import LiveTracking
from pipeline.workspace import params
from pipeline.workspace.own_runs import own_runs
from pipeline.workspace.result_files import write_results


def run_study(name: str) -> None:
    settings, study = params.load(), STUDIES[name]
    datasets, runs = Prepared.read(PREPARED, settings.data.embed), None
    if plans := os.environ.get("INFOSWEEP_PLANS"):  # `launch` made them where the user's files are
        runs = pickle.loads(Path(plans, name).read_bytes()) if Path(plans, name).exists() else None
    elif settings.codes():
        for other in STUDIES:  # so that a fault in a later study's model shows before any training
            if other != name:
                own_runs(other, settings, datasets)
    plan = make_plan(study, settings.studies[name], settings.common, datasets, runs)
    # Inside a job from `infosweep launch`, the cluster is the one that runs the job.
    cluster = dataclasses.replace(
        settings.cluster, address=os.environ.get("INFOSWEEP_CLUSTER") or settings.cluster.address
    )
    checkpoints = None if cluster.address else checkpoint_folder(name)
    if cluster.checkpoints:
        checkpoints = Path(cluster.checkpoints).resolve() / name
    # Ray may still hold the planned runs' data when that of the runs which follow is sent.
    data_bytes = 2 * sum((PREPARED / f"{dataset}.npz").stat().st_size for dataset in plan.datasets)
    starts = {start.digest: start.profile for run in plan.runs.values() for start in run.starts}
    data_bytes += 2 * sum(profile.weight_bytes + profile.frozen_bytes for profile in starts.values())

    def run(*watch: Watcher) -> None:
        with on_ray(cluster, user_files(settings.codes().values()), data_bytes) as executor:
            write_results(name, sweep(plan, Store(store_folder(name)), executor, checkpoints, *watch))

    if not plan.runs:
        print(f"{name}: switched off")
        run()
        return
    # A second sweep of this study waits here, and then finds the first one's runs in the store.
    with FileLock(study_lock(name)), LiveTracking(plan.record) as tracking:
        run(tracking.watch)
        outbox.post_results()
    if not tracking.failed:
        delivery.flush()  # the sweep before this one is no longer the current one
