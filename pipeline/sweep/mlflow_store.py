"""Opens the tracking store: the workspace's mlflow.db, unless MLFLOW_TRACKING_URI names another."""

import logging
import os
import sqlite3
import sys
from contextlib import closing
from typing import Any

from filelock import FileLock

from pipeline.errors import UserError
from pipeline.layout import home, state

OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
# A server that is down must not hold up a stage for the minutes that MLflow would wait.
IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "20"}


def open_client() -> tuple[Any, str | None]:
    """The client, and the folder for artifacts if the store is the workspace's own."""
    os.environ.update(OFFLINE | IMPATIENT | {name: os.environ[name] for name in IMPATIENT if name in os.environ})
    os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"  # the address may hold a password
    from mlflow import MlflowClient

    for name in ("mlflow", "alembic", "urllib3"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    if uri := os.environ.get("MLFLOW_TRACKING_URI"):
        return MlflowClient(uri), None
    with FileLock(state() / "mlflow.lock"):
        if not (home() / "mlflow.db").exists():
            _create()
        _follow_move()
        return MlflowClient(f"sqlite:///{home() / 'mlflow.db'}"), (home() / "mlartifacts").as_uri()


def _create() -> None:
    """Beside its place, because a database whose creation was cut short never opens again."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    partial = state() / "mlflow.partial"
    for leftover in state().glob("mlflow.partial*"):
        leftover.unlink()
    SqlAlchemyStore(f"sqlite:///{partial}", (home() / "mlartifacts").as_uri()).engine.dispose()
    partial.replace(home() / "mlflow.db")


def _follow_move() -> None:
    """MLflow stores absolute paths to artifacts. If the workspace has moved, they are pointed at its new place."""
    here = (home() / "mlartifacts").as_uri()
    with closing(sqlite3.connect(home() / "mlflow.db", timeout=60)) as database, database:
        (location,) = database.execute("SELECT artifact_location FROM experiments WHERE experiment_id = 0").fetchone()
        before = location.rpartition("/")[0]
        if before != here:
            for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (before, here))


def serve(port: int) -> None:
    if os.environ.get("MLFLOW_TRACKING_URI", "").startswith("http"):
        raise UserError("MLFLOW_TRACKING_URI names a server, which has its own UI. Unset it to open mlflow.db")
    if not os.environ.get("MLFLOW_TRACKING_URI") and not (home() / "mlflow.db").exists():
        raise UserError(f"{home()} has no mlflow.db. Run `dvc repro` first, or change to a workspace")
    client, _ = open_client()
    print("MLflow is starting. Ctrl-C stops it.", flush=True)
    for found in client.search_experiments(filter_string="name != 'Default'"):
        # MLflow's own front page leads to chat traces, not to runs.
        page = f"experiments/{found.experiment_id}/runs?workflowType=machine_learning"
        print(f"  {found.name}: http://127.0.0.1:{port}/#/{page}", flush=True)
    environment = os.environ | {
        "MLFLOW_BACKEND_STORE_URI": client.tracking_uri,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    command = ["-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    os.execve(sys.executable, [sys.executable, *command, "--uvicorn-opts", "--log-level warning"], environment)
