"""Writes a sweep to MLflow: a parent run, and one child for each key. Every step can be repeated safely."""

import json
import math
import os
import queue
import shutil
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pipeline.run import Result, Row
from pipeline.sweep import outbox
from pipeline.sweep.mlflow_store import open_client
from pipeline.sweep.store import Store

PARENT = "mlflow.parentRunId"


@dataclass
class Entry:
    run_id: str
    started: int
    finished: bool
    parent: str | None = None
    points: int = 0  # of its curve that have been sent


class Tracker:
    def __init__(self, sweep: outbox.Sweep) -> None:
        self.sweep, self.store = sweep, Store(sweep["study"])
        self.client, artifacts = open_client()
        name = f"{os.environ.get('MLFLOW_EXPERIMENT_NAME', 'infosweep')}-{sweep['study']}"
        if experiment := self.client.get_experiment_by_name(name):
            self.experiment = experiment.experiment_id
            if experiment.lifecycle_stage == "deleted":
                self.client.restore_experiment(self.experiment)
        else:
            tags = {"mlflow.experimentKind": "custom_model_development"}
            self.experiment = self.client.create_experiment(name, artifacts and f"{artifacts}/{sweep['study']}", tags)

        # MLflow itself is asked what it has, so a crash between two writes leaves no duplicate.
        parent = self._entries(f"tags.sweep = '{sweep['id']}'", "sweep").get(sweep["id"])
        self.parent = parent or self._create(f"{sweep['study']} sweep {sweep['id'][:6]}", {"sweep": sweep["id"]})
        self.children = self._entries(f"tags.code = '{sweep['code']}'", "key")
        if parent is None:
            self._log(self.parent, [], dict(_flat(sweep["settings"])) | sweep["data"])

    def running(self, key: str, curve: list[Row]) -> None:
        entry = self._child(key)
        if not entry.finished and len(curve) > entry.points:
            self._log(entry, curve[entry.points :], self.sweep["runs"][key]["params"])
            entry.points = len(curve)

    def finished(self, key: str) -> None:
        if (key in self.children and self.children[key].finished) or not (result := self.store.get(key)):
            return
        entry = self._child(key)
        self._log(
            entry,
            [*result.curve[entry.points :], _final(result)],
            self.sweep["runs"][key]["params"],
            result.provenance | {"diverged": result.diverged},
        )
        self.client.set_terminated(entry.run_id)
        entry.finished = True

    def close(self, headline: Row | None) -> None:
        """Sends all that the store holds, ends the parent, and clears the outbox. A failed sweep has no headline."""
        for key in self.sweep["runs"]:
            self.finished(key)
            if (child := self.children.get(key)) and not child.finished:
                self.client.set_terminated(child.run_id, "KILLED")
            if child and child.parent != self.parent.run_id:  # so that the latest sweep shows all its runs
                self.client.set_tag(child.run_id, PARENT, self.parent.run_id)
        folder = outbox.folder_of(self.sweep)
        self.client.log_artifacts(self.parent.run_id, str(folder / "artifacts"))
        self._log(self.parent, [{"step": 0, **(headline or {})}])
        if not self.parent.finished:
            self.client.set_terminated(self.parent.run_id, "FAILED" if headline is None else "FINISHED")
        (folder / "sweep.json").unlink()
        shutil.rmtree(folder)

    def _child(self, key: str) -> Entry:
        if key not in self.children:
            run = self.sweep["runs"][key]
            tags = {PARENT: self.parent.run_id, "key": key, "code": self.sweep["code"], "data": run["data"]}
            self.children[key] = self._create(run["name"], tags)
        return self.children[key]

    def _create(self, name: str, tags: dict[str, str]) -> Entry:
        info = self.client.create_run(self.experiment, tags=tags, run_name=name).info
        return Entry(info.run_id, info.start_time, False, tags.get(PARENT))

    def _entries(self, condition: str, tag: str) -> dict[str, Entry]:
        entries: dict[str, Entry] = {}
        found = [(tags[tag], entry) for tags, entry in self._search(condition)]
        for name, entry in sorted(found, key=lambda pair: not pair[1].finished):
            # A request that was retried after its answer got lost leaves an unfinished twin.
            if entries.setdefault(name, entry) is not entry and not entry.finished:
                self.client.delete_run(entry.run_id)
        return entries

    def _search(self, condition: str) -> Iterator[tuple[dict[str, str], Entry]]:
        token = None
        while True:
            page = self.client.search_runs([self.experiment], condition, max_results=500, page_token=token)
            for run in page:
                info, tags = run.info, run.data.tags
                yield tags, Entry(info.run_id, info.start_time, info.status == "FINISHED", tags.get(PARENT))
            if not (token := page.token):
                return

    def _log(self, entry: Entry, points: list[Row], params: Row | None = None, tags: Row | None = None) -> None:
        from mlflow.entities import Metric, Param, RunTag

        # With the run's start as every point's time, MLflow drops a point that is sent twice.
        metrics = [
            Metric(name, float(value), entry.started, point["step"])
            for point in points
            for name, value in point.items()
            if name != "step" and isinstance(value, int | float) and math.isfinite(value)
        ]
        self.client.log_batch(
            entry.run_id,
            metrics,
            [Param(name, _text(value)) for name, value in (params or {}).items() if value not in (None, "")],
            [RunTag(name, _text(value)) for name, value in (tags or {}).items() if value != ""],
        )


class LiveTracking:
    """A Tracker in a thread of its own, so that a slow or absent server never holds up the sweep."""

    def __init__(self, sweep: outbox.Sweep) -> None:
        self.sweep = sweep
        self.news: queue.SimpleQueue[tuple[str, list[Row] | None] | None] = queue.SimpleQueue()
        self.thread = threading.Thread(target=self._work, daemon=True)

    def __enter__(self) -> Self:
        outbox.post(self.sweep)
        self.thread.start()
        return self

    def __exit__(self, kind: type | None, *error: Any) -> None:
        self.news.put(None)
        self.thread.join(5 if kind is KeyboardInterrupt else None)

    def running(self, key: str, curve: list[Row]) -> None:
        if self.news.qsize() < 1000:  # a backlog is better spent on finished runs
            self.news.put((key, curve))

    def finished(self, key: str) -> None:
        self.news.put((key, None))

    def complete(self, headline: Row, artifacts: list[Path]) -> None:
        self.sweep = self.sweep | {"headline": headline}
        outbox.post(self.sweep, artifacts)

    def _work(self) -> None:
        try:
            tracker = Tracker(self.sweep)
            for key, curve in iter(self.news.get, None):
                tracker.finished(key) if curve is None else tracker.running(key, curve)
            tracker.close(self.sweep.get("headline"))
        except Exception as error:  # the outbox keeps the sweep
            outbox.warn(error)


def _final(result: Result) -> Row:
    return {"step": result.curve[-1]["step"] if result.curve else 0, **result.metrics}


def _flat(block: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in block.items():
        yield from (_flat(value, f"{prefix}{name}.") if isinstance(value, dict) else [(f"{prefix}{name}", value)])


def _text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:6000]  # MLflow's limit
