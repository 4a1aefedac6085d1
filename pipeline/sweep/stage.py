"""A study's stage: plan its runs, compute what is missing, and write its tables."""

import importlib
import math
from dataclasses import asdict
from functools import partial

from filelock import FileLock

from pipeline import params
from pipeline.data.prepared import Prepared
from pipeline.files import replacing, write_csv, write_json
from pipeline.fingerprint import code_fingerprint, digest
from pipeline.layout import METRICS, RESULTS, study_lock
from pipeline.run import Finished, Summary
from pipeline.sweep.cluster import user_files
from pipeline.sweep.driver import compute_missing
from pipeline.sweep.store import Store, run_key
from pipeline.tracking import delivery, outbox
from pipeline.workspace.outputs import drafting, publish


def run_study(name: str) -> None:
    settings, datasets = params.load(), Prepared()
    study = importlib.import_module(f"pipeline.{name}.study")
    code = code_fingerprint(f"pipeline.{name}.runs")
    planned = study.plan(settings, datasets) if settings[name]["enabled"] else []
    keys = [run_key(run, code, datasets.digest(run.dataset)) for run in planned]
    runs = dict(zip(keys, planned))
    sweep = {
        "study": name,
        "code": code,
        "data": {"source": datasets.about["source"], "classes": datasets.about["datasets"]["main"]["classes"]},
        "settings": settings[name] | {"seeds": settings["seeds"]},
        "comparison": asdict(study.COMPARISON),
        "runs": {
            key: {"name": run.name, "data": datasets.digest(run.dataset), "params": run.shared | study.describe(run)}
            for key, run in runs.items()
        },
    }
    # All that its tables follow from, so that two sweeps with different tables never share a name.
    sweep["id"] = digest([sweep, code_fingerprint(study.__name__)])
    if not runs:
        print(f"{name}: switched off")
        _write(name, Summary([]), sweep)
        return

    store = Store(name)
    # A second sweep of this study waits here, and then finds the first one's runs in the store.
    with FileLock(study_lock(name)), delivery.LiveTracking(sweep) as tracking:
        compute_missing(name, runs, datasets, settings["cluster"], user_files(settings), tracking)
        results = [store.get(key) for key in keys]
        finished = [
            Finished(run, result, partial(store.arrays, key))
            for key, run, result in zip(keys, planned, results)
            if result
        ]
        summary = study.summarise(finished, datasets, settings)
        summary.tables["runs"] = [
            {"key": key, "name": f.run.name, "seed": f.run.own.get("seed"), "diverged": f.result.diverged, "code": code}
            | {"data": datasets.digest(f.run.dataset), **f.result.provenance}
            for key, f in dict(zip(keys, finished, strict=True)).items()
        ]
        diverged = [f.run.name for f in finished if f.result.diverged]
        summary.headline = {
            key: float(f"{value:.6g}") for key, value in summary.headline.items() if math.isfinite(value)
        }
        summary.headline |= {"diverged_runs": len(diverged), f"{name}_sweep": outbox.name_of(sweep)}
        _write(name, summary, sweep | {"headline": summary.headline})
        outbox.post_results()
    if not tracking.failed:
        delivery.flush()  # the sweep before this one is no longer the current one
    if diverged:
        print(f"{name}: {len(diverged)} runs diverged, and the report lists them. The first is '{diverged[0]}'")


def _write(name: str, summary: Summary, sweep: outbox.Sweep) -> None:
    with drafting() as draft:
        write_csv(draft / RESULTS / f"{name}.csv", summary.table)
        for table, rows in summary.tables.items():
            write_csv(draft / RESULTS / name / f"{table}.csv", rows)
        for file_name, content in summary.files.items():
            with replacing(draft / RESULTS / name / file_name) as file:
                file.write(content)
        write_json(draft / RESULTS / name / "sweep.json", sweep)
        write_json(draft / METRICS / f"{name}.json", summary.headline)
        publish(draft, name)
