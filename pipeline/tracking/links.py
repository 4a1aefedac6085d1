"""Links into MLflow's UI that list the runs of one sweep, and of no other."""

import json
from urllib.parse import quote, urlencode

from pipeline.run import name_of
from pipeline.tracking.outbox import Sweep


def member_tag(sweep: Sweep) -> str:
    """A run is logged once, and bears this tag of every sweep that used it."""
    return f"sweep_{name_of(sweep)}"


def all_sweeps(experiment: str) -> str:
    return _page(experiment, searchFilter="tags.sweep LIKE '%'", orderByKey="attributes.start_time", orderByAsc="false")


def all_runs(experiment: str, sweep: Sweep) -> str:
    # Any order but by date unfolds the runs from under their parents.
    return _page(experiment, searchFilter=_members(sweep), orderByKey="tags.`mlflow.runName`", orderByAsc="true")


def comparison(experiment: str, sweep: Sweep) -> str:
    return _page(experiment, viewStateShareKey=name_of(sweep))


def comparison_view(sweep: Sweep) -> tuple[str, str]:
    """The experiment's tag that `comparison` opens. A link cannot choose columns by itself."""
    view = sweep["comparison"]
    state = {
        "searchFilter": f"{_members(sweep)} AND {view['condition']}",
        "orderByKey": f"metrics.`{view['metrics'][0]}`",
        "orderByAsc": view["lowest_first"],
        "selectedColumns": [f"{kind}.`{name}`" for kind in ("params", "metrics") for name in view[kind]],
    }
    return f"mlflow.sharedViewState.{name_of(sweep)}", json.dumps(state)


def description(experiment: str, sweep: Sweep) -> str:
    """Markdown for the top of the sweep's page. It holds nothing that a user named."""
    lines = [f"[All {len(sweep['runs']):,} runs of this sweep]({all_runs(experiment, sweep)})"]
    if "comparison" in sweep:
        lines.append(f"[{sweep['comparison']['title']}]({comparison(experiment, sweep)})")
    return "\n\n".join(lines)


def _members(sweep: Sweep) -> str:
    return f"tags.{member_tag(sweep)} = 'yes'"


def _page(experiment: str, **view: str) -> str:
    # Without the workflow type, MLflow shows chat traces and not runs.
    return f"#/experiments/{experiment}/runs?{urlencode({'workflowType': 'machine_learning', **view}, quote_via=quote)}"
