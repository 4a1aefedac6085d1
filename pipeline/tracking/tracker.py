"""Writes a sweep to MLflow: a parent run, and one child for each key. Every step can be repeated safely."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pipeline.layout import store_folder
from pipeline.run import Result, Row, name_of
from pipeline.sweep.store import Store
from pipeline.tracking import database, links, outbox


@dataclass
class Entry:
    run_id: str
    started: int
    status: str = "RUNNING"
    member: bool = True  # whether it bears this sweep's tag
    points: int = 0  # of its curve that have been sent

    @property
    def finished(self) -> bool:
        return self.status in ("FINISHED", "FAILED")


class Tracker:
    def __init__(self, sweep: outbox.Sweep) -> None:
        self.sweep, self.store = sweep, Store(store_folder(sweep["study"]))
        self.client, artifacts = database.open_client()
        name = database.experiment_name(sweep["study"])
        if experiment := self.client.get_experiment_by_name(name):
            self.experiment = experiment.experiment_id
            if experiment.lifecycle_stage == "deleted":
                self.client.restore_experiment(self.experiment)
        else:
            tags = {"mlflow.experimentKind": "custom_model_development"}
            self.experiment = self.client.create_experiment(name, artifacts and f"{artifacts}/{sweep['study']}", tags)

        # MLflow itself is asked what it has, so a crash between two writes leaves no duplicate.
        parent = self._entries(f"tags.sweep = '{sweep['id']}'", "sweep").get(sweep["id"])
        self.parent = parent or self._create(_title(sweep, current=False), {"sweep": sweep["id"]})
        self.children = self._entries(f"tags.code = '{sweep['code']}'", "key")
        if not self.parent.finished:
            self._log(self.parent, [], sweep["settings"] | sweep["data"])

    def running(self, key: str, curve: list[Row]) -> None:
        entry = self._child(key)
        if not entry.finished and len(curve) > entry.points:
            self._log(entry, curve[entry.points :], self.sweep["runs"][key]["params"])
            entry.points = len(curve)

    def finished(self, key: str) -> None:
        if (key in self.children and self.children[key].finished) or not (result := self.store.get(key)):
            return
        entry, run = self._child(key), self.sweep["runs"][key]
        tags = result.provenance | {"diverged": result.diverged}
        if result.diverged:
            tags["mlflow.runName"] = f"{run['name']} (diverged)"
        self._log(entry, [*result.curve[entry.points :], _final(result)], run["params"], tags)
        self._end(entry, "FAILED" if result.diverged else "FINISHED")

    def close(self, sweep: outbox.Sweep, current: bool) -> None:
        """Sends all that the store holds and ends the parent. `sweep` is as it ended: a failed one has no headline."""
        self.sweep = sweep
        for key in sweep["runs"]:
            self.finished(key)
            if child := self.children.get(key):
                if not child.finished:
                    self._end(child, "KILLED")
                if not child.member:
                    self.client.set_tag(child.run_id, links.member_tag(sweep), "yes")
        if "comparison" in sweep:
            self.client.set_experiment_tag(self.experiment, *links.comparison_view(sweep))
        tags = {
            "mlflow.runName": _title(sweep, current),
            "mlflow.note.content": links.description(self.experiment, sweep),
            "current": current,
        }
        self._log(self.parent, [{"step": 0, **sweep.get("headline", {})}], tags=tags)
        self._end(self.parent, "FINISHED" if "headline" in sweep else "FAILED")

        # Last, as the artifact store can fail alone. What it holds already is never replaced.
        held = {artifact.path for artifact in self.client.list_artifacts(self.parent.run_id)}
        for path in outbox.folder_of(sweep).glob("artifacts/[!.]*"):
            if path.name not in held:
                self.client.log_artifact(self.parent.run_id, str(path))

    def _child(self, key: str) -> Entry:
        if key not in self.children:
            run = self.sweep["runs"][key]
            tags = {"key": key, "code": self.sweep["code"], "data": run["data"]}
            tags |= {"mlflow.parentRunId": self.parent.run_id, links.member_tag(self.sweep): "yes"}
            self.children[key] = self._create(run["name"], tags)
        return self.children[key]

    def _create(self, name: str, tags: dict[str, str]) -> Entry:
        info = self.client.create_run(self.experiment, tags=tags, run_name=name).info
        return Entry(info.run_id, info.start_time)

    def _end(self, entry: Entry, status: str) -> None:
        if entry.status != status:
            self.client.set_terminated(entry.run_id, status)
            entry.status = status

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
                yield tags, Entry(info.run_id, info.start_time, info.status, links.member_tag(self.sweep) in tags)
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
            [Param(name, _text(value)) for name, value in _flat(params or {}) if value not in (None, "")],
            [RunTag(name, _text(value)) for name, value in (tags or {}).items() if value != ""],
        )


def _title(sweep: outbox.Sweep, current: bool) -> str:
    """MLflow's list cuts a name short, so what matters most comes first, and the DVC experiments that ran it last."""
    mark = ["(current)"] if current else []
    return " ".join([sweep["study"], "sweep", *mark, name_of(sweep), *sweep.get("experiments", [])[:3]])


def _final(result: Result) -> Row:
    return {"step": result.curve[-1]["step"] if result.curve else 0, **result.metrics}


def _flat(block: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in block.items():
        yield from (_flat(value, f"{prefix}{name}.") if isinstance(value, dict) else [(f"{prefix}{name}", value)])


def _text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:6000]  # MLflow's limit
