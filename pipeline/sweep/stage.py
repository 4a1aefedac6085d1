"""A study's stage: its sweep on Ray, tracked in MLflow, with the results in the workspace."""

import dataclasses
import os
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
from pipeline.workspace import params
from pipeline.workspace.result_files import write_results


def run_study(name: str) -> None:
    settings, study = params.load(), STUDIES[name]
    plan = make_plan(study, settings.studies[name], settings.common, Prepared.read(PREPARED))
    # Inside a job from `infosweep launch`, the cluster is the one that runs the job.
    cluster = dataclasses.replace(
        settings.cluster, address=os.environ.get("INFOSWEEP_CLUSTER") or settings.cluster.address
    )
    checkpoints = None if cluster.address else checkpoint_folder(name)
    if cluster.checkpoints:
        checkpoints = Path(cluster.checkpoints).resolve() / name
    # Ray may still hold the planned runs' data when that of the runs which follow is sent.
    data_bytes = 2 * sum((PREPARED / f"{dataset}.npz").stat().st_size for dataset in plan.datasets)

    def run(*watch: Watcher) -> None:
        with on_ray(cluster, user_files(study.user_code(plan.settings).values()), data_bytes) as executor:
            write_results(name, sweep(plan, Store(store_folder(name)), executor, checkpoints, *watch))

    if not plan.runs:
        print(f"{name}: switched off")
        run()
        return
    # A second sweep of this study waits here, and then finds the first one's runs in the store.
    with FileLock(study_lock(name)), delivery.LiveTracking(plan.record) as tracking:
        run(tracking.watch)
        outbox.post_results()
    if not tracking.failed:
        delivery.flush()  # the sweep before this one is no longer the current one
