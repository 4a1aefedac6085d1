"""From a study and its data to results. The store's runs are reused, and an executor computes the others."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pipeline.data.prepared import Prepared
from pipeline.errors import UserError
from pipeline.files import csv_bytes, json_bytes
from pipeline.fingerprint import code_fingerprint, digest
from pipeline.results import Results
from pipeline.run import Finished, Row, Run, Summary, name_of
from pipeline.settings import Common, plain
from pipeline.study import Study
from pipeline.sweep.checkpoints import begun_packs
from pipeline.sweep.job import Executor, Job, News
from pipeline.sweep.packs import Pack
from pipeline.sweep.progress import SweepProgress
from pipeline.sweep.store import Store

TRAINING_SHARE = 0.9  # of a run's time. Evaluation follows the last step
Watcher = Callable[[str, list[Row] | None], None]  # hears of a run's curve so far, and None once it is stored


@dataclass(frozen=True)
class Plan:
    study: Study
    settings: Any
    datasets: Prepared
    planned: list[tuple[str, Run]]  # with their keys. Two settings may come to the same run
    record: dict[str, Any]  # sweep.json

    @cached_property
    def runs(self) -> Pack:
        return dict(self.planned)

    def extended(self, runs: Iterable[Run]) -> "Plan":
        planned, listed = list(self.planned), dict(self.record["runs"])
        for run in runs:
            data = self.datasets.digest(run.dataset)
            starts = [start.digest for start in run.starts]
            key = digest([self.record["code"], data, plain(run.shared), plain(run.own), *starts])
            planned.append((key, run))
            modules = {"module": run.starts[0].name} if run.starts else {}
            listed[key] = {"name": run.name, "data": data, "params": plain(run.shared) | modules | run.columns}
        built = {start.origin: start.contents for _, run in planned for start in run.starts}
        return replace(self, planned=planned, record=self.record | {"runs": listed, "starts": built})


def make_plan(study: Study, settings: Any, common: Common, datasets: Prepared, runs: list[Run] | None = None) -> Plan:
    """`runs` are those of the study's own plan, if that was made on another machine."""
    record = {
        "study": study.name,
        "code": code_fingerprint(study.compute.module),
        "data": {"source": datasets.about["source"], "classes": datasets.about["datasets"]["main"]["classes"]},
        "settings": plain(settings) | {"seeds": plain(common.seeds)},
        "comparison": asdict(study.comparison),
        "runs": {},
    }
    if runs is None:
        runs = study.plan(settings, common, datasets) if settings.enabled else []
    plan = Plan(study, settings, datasets, [], record).extended(runs)
    # All that its tables follow from, so that two sweeps with different tables never share a name.
    plan.record["id"] = digest([plan.record, code_fingerprint(study.summarise.module)])
    return plan


def sweep(
    plan: Plan, store: Store, execute: Executor, checkpoints: Path | None, watch: Watcher = lambda key, curve: None
) -> Results:
    """Returns only once every run is in the store."""
    if not plan.runs:
        return _results(Summary([]), plan.record)
    name = plan.study.name

    def finish(planned: list[tuple[str, Run]], what: str) -> list[Finished]:
        runs = dict(planned)
        todo = {key: run for key, run in runs.items() if store.get(key) is None}
        print(f"{name}: {len(runs)} {what}, {len(runs) - len(todo)} in the store, {len(todo)} to compute", flush=True)
        if todo:
            _compute(plan, todo, store, execute, checkpoints, watch)
        return [Finished(key, run, store.whole(key), partial(store.arrays, key)) for key, run in planned]

    every = finish(plan.planned, "runs")
    while plan.study.follow_up:
        further = plan.extended(plan.study.follow_up(every, plan.datasets, plan.settings))
        if len(further.runs) == len(plan.runs):
            break
        plan = further
        every += finish(plan.planned[len(every) :], "runs that follow from those")

    finished = {item.key: item for item in every}
    summary = plan.study.summarise(every, plan.datasets, plan.settings)
    summary.tables["runs"] = [
        {"key": key, "name": item.run.name, "seed": item.run.columns.get("seed"), "diverged": item.result.diverged}
        | {"code": plan.record["code"], "data": plan.datasets.digest(item.run.dataset), **item.result.provenance}
        for key, item in finished.items()
    ]
    if diverged := [item.run.name for item in finished.values() if item.result.diverged]:
        print(f"{name}: {len(diverged)} runs diverged, and the report lists them. The first is '{diverged[0]}'")
    headline: Row = {key: float(f"{value:.6g}") for key, value in summary.headline.items() if math.isfinite(value)}
    headline |= {"diverged_runs": len(diverged), f"{name}_sweep": name_of(plan.record)}
    return _results(summary, plan.record | {"headline": headline})


def _compute(plan: Plan, todo: Pack, store: Store, execute: Executor, checkpoints: Path | None, watch: Watcher) -> None:
    progress = SweepProgress(plan.study.name, dict(todo), len(plan.runs) - len(todo))
    errors: dict[str, str] = {}
    faults: dict[str, str] = {}

    def listen(pack: Pack, news: News) -> None:
        if news.error:
            errors.update({key: news.error for key in pack if todo.pop(key, None)})
        if news.fault:
            faults.update(dict.fromkeys(pack, news.fault))
        for key, curve in news.curves.items():
            watch(key, curve)
            progress.update(key, TRAINING_SHARE * news.fraction)
        for key, content in news.results.items():
            if todo.pop(key, None):
                store.put(key, content)
                watch(key, None)
                progress.update(key, 1.0)

    needed = {name: plan.datasets[name] for name in {run.dataset for run in todo.values()} if name}
    execute(Job(plan.study.compute, checkpoints), todo, needed, listen)
    for listing, keys in begun_packs(checkpoints).items():
        if all(map(store.get, keys)):
            listing.with_suffix(".pt").unlink(missing_ok=True)
            listing.unlink()
    if failed := errors | {key: faults.get(key, "its worker was lost at every try") for key in todo}:
        key, cause = next(iter(failed.items()))
        raise UserError(
            f"{plan.study.name}: {len(failed)} of {len(plan.runs)} runs failed; the others are kept. "
            f"Run '{plan.runs[key].name}': {cause}"
        )


def _results(summary: Summary, record: Mapping[str, Any]) -> Results:
    tables = {f"{name}.csv": csv_bytes(rows) for name, rows in summary.tables.items()}
    return Results(csv_bytes(summary.table), tables | summary.files | {"sweep.json": json_bytes(record)})
