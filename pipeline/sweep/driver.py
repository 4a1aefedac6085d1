"""Computes the runs that the store lacks."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline.data.dataset import SPLITS, Dataset
from pipeline.errors import UserError
from pipeline.layout import state
from pipeline.run import Run
from pipeline.sweep import cluster
from pipeline.sweep.checkpoints import begun_packs
from pipeline.sweep.packs import Pack, make_packs, split
from pipeline.sweep.progress import SweepProgress
from pipeline.sweep.store import Store
from pipeline.sweep.worker import Job
from pipeline.tracking.delivery import LiveTracking


def compute_missing(
    study: str,
    runs: Mapping[str, Run],
    datasets: Mapping[str, Dataset],
    settings: Mapping[str, Any],
    user_files: list[Path],
    tracking: LiveTracking,
) -> None:
    """Returns only when every run is in the store. `settings` is the cluster block of the params."""
    store = Store(study)
    todo = {key: run for key, run in runs.items() if store.get(key) is None}
    print(f"{study}: {len(runs)} runs, {len(runs) - len(todo)} in the store, {len(todo)} to compute", flush=True)
    if not todo:
        return
    needed = {name: datasets[name] for name in {run.dataset for run in todo.values()} if name}
    data_bytes = sum(getattr(data, part).x.nbytes for data in needed.values() for part in SPLITS)
    address = cluster.address_of(settings)
    shared = settings["checkpoints"] or (None if address else state() / "checkpoints")
    checkpoints = Path(shared).resolve() / study if shared else None
    errors: dict[str, str] = {}

    with cluster.connect(address, data_bytes, user_files) as scratch:
        from pipeline.sweep.trials import run_trials  # Ray reads its settings at import

        capacity = cluster.capacity(settings, cluster.live_nodes(), cluster.autoscaled_nodes())
        job = Job(
            f"pipeline.{study}.runs",
            settings["cpus_per_pack"],
            capacity.gpu,
            checkpoints,
            settings["checkpoint_seconds"],
        )
        begun = begun_packs(checkpoints).values()
        packs = make_packs(todo, capacity.workers, capacity.memory, settings["max_pack"], capacity.gpu, begun)
        progress = SweepProgress(study, dict(todo), len(runs) - len(todo))

        def listen(pack: Pack, news: dict[str, Any]) -> None:
            if "error" in news:
                errors.update({key: news["error"] for key in pack if key in todo})
            for key, curve in news.get("curves", {}).items():
                tracking.running(key, curve)
                progress.update([key], 0.9 * news["fraction"])  # evaluation follows the last step
            for key, content in news.get("results", {}).items():
                if key in todo:
                    store.put(key, content)
                    del todo[key]
                    tracking.finished(key)
                    progress.update([key], 1.0, finished=True)

        with progress:
            while packs:
                run_trials(job, packs, needed, capacity, settings, scratch, listen)
                # A pack that lost its worker at every try was most likely killed for its memory.
                lost = [{key: run for key, run in pack.items() if key in todo and key not in errors} for pack in packs]
                packs = [half for pack in lost if len(pack) > 1 for half in split(pack, 2)]

    for path, keys in begun_packs(checkpoints).items():
        if all(store.get(key) for key in keys):
            path.with_suffix(".pt").unlink(missing_ok=True)
            path.unlink()
    if todo:
        key = next(iter(errors or todo))
        cause = errors.get(key, "its worker was lost at every try")
        raise UserError(
            f"{study}: {len(todo)} of {len(runs)} runs failed; the others are kept. Run '{runs[key].name}': {cause}"
        )
