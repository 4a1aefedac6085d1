"""Links into MLflow's UI that list the runs of one sweep, and of no other."""

from urllib.parse import quote, urlencode

from pipeline.tracking.outbox import Sweep, name_of


def member_tag(sweep: Sweep) -> str:
    """A run is logged once, and bears this tag of every sweep that used it."""
    return f"sweep_{name_of(sweep)}"


def experiment_page(experiment: str, **view: str) -> str:
    # Without the workflow type, MLflow shows chat traces and not runs.
    query = urlencode({"workflowType": "machine_learning", **view}, quote_via=quote)
    return f"#/experiments/{experiment}/runs?{query}"


def all_runs(experiment: str, sweep: Sweep) -> str:
    # Any order but by date unfolds the runs from under their parents.
    return experiment_page(
        experiment, searchFilter=_members(sweep), orderByKey="tags.`mlflow.runName`", orderByAsc="true"
    )


def comparison(experiment: str, sweep: Sweep) -> str:
    """The runs that the study compares, with their telling columns."""
    view = sweep["comparison"]
    columns = [f"params.`{name}`" for name in view["params"]] + [f"metrics.`{name}`" for name in view["metrics"]]
    return experiment_page(
        experiment,
        searchFilter=f"{_members(sweep)} AND {view['condition']}",
        orderByKey=f"metrics.`{view['metrics'][0]}`",
        orderByAsc="true" if view["lowest_first"] else "false",
        selectedColumns=",".join(columns),
    )


def description(experiment: str, sweep: Sweep) -> str:
    """Markdown for the top of the sweep's page. It holds nothing that a user named."""
    lines = [f"[All {len(sweep['runs']):,} runs of this sweep]({all_runs(experiment, sweep)})"]
    if "comparison" in sweep:
        lines.append(f"[{sweep['comparison']['title']}]({comparison(experiment, sweep)})")
    return "\n\n".join(lines)


def _members(sweep: Sweep) -> str:
    return f"tags.{member_tag(sweep)} = 'yes'"
