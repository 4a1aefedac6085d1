"""A study's stage: plan its runs, compute what is missing, and write its tables."""

import importlib
import math
from functools import partial

from filelock import FileLock

from pipeline import params
from pipeline.data.prepared import Prepared
from pipeline.files import replacing, write_csv, write_json
from pipeline.fingerprint import code_fingerprint, digest
from pipeline.layout import METRICS, RESULTS, state
from pipeline.run import Finished, Summary
from pipeline.sweep import outbox
from pipeline.sweep.cluster import user_files
from pipeline.sweep.driver import compute_missing
from pipeline.sweep.store import Store, run_key
from pipeline.sweep.tracking import LiveTracking


def run_study(name: str) -> None:
    settings, datasets = params.load(), Prepared()
    study = importlib.import_module(f"pipeline.{name}.study")
    code = code_fingerprint(f"pipeline.{name}.runs")
    planned = study.plan(settings, datasets) if settings[name]["enabled"] else []
    keys = [run_key(run, code, datasets.digest(run.dataset)) for run in planned]
    runs = dict(zip(keys, planned))
    sweep = {
        "study": name,
        "id": digest(sorted(runs)),
        "code": code,
        "data": {"source": datasets.about["source"], "classes": datasets.about["datasets"]["main"]["classes"]},
        "settings": settings[name] | {"seeds": settings["seeds"]},
        "runs": {
            key: {"name": run.name, "data": datasets.digest(run.dataset), "params": run.shared | study.describe(run)}
            for key, run in runs.items()
        },
    }
    if not runs:
        print(f"{name}: switched off")
        _write(name, Summary([]), sweep)
        return

    store = Store(name)
    # A second sweep of this study waits here, and then finds the first one's runs in the store.
    with FileLock(state() / f"{name}.lock"), LiveTracking(sweep) as tracking:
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
        summary.headline["diverged_runs"] = len(diverged)
        _write(name, summary, sweep | {"headline": summary.headline})
        tracking.complete(summary.headline, [RESULTS / f"{name}.csv"])
    if diverged:
        print(f"{name}: {len(diverged)} runs diverged, and the report lists them. The first is '{diverged[0]}'")


def _write(name: str, summary: Summary, sweep: outbox.Sweep) -> None:
    write_csv(RESULTS / f"{name}.csv", summary.table)
    for table, rows in summary.tables.items():
        write_csv(RESULTS / name / f"{table}.csv", rows)
    for file_name, content in summary.files.items():
        with replacing(RESULTS / name / file_name) as file:
            file.write(content)
    write_json(RESULTS / name / "sweep.json", sweep)
    write_json(METRICS / f"{name}.json", summary.headline)
