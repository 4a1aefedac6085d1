"""Opens the tracking store: the workspace's mlflow.db, unless MLFLOW_TRACKING_URI names another."""

import logging
import os
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from filelock import FileLock

from pipeline.layout import home, state
from pipeline.tracking import outbox

OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
# A server that is down must not hold up a stage for the minutes that MLflow would wait.
IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "20"}


def path() -> Path:
    return home() / "mlflow.db"


def exists() -> bool:
    return path().exists() and path().stat().st_size > 0


def experiment_name(study: str) -> str:
    return f"{os.environ.get('MLFLOW_EXPERIMENT_NAME', 'infosweep')}-{study}"


def notice_loss() -> None:
    """Without mlflow.db or its artifacts, every sweep is owed again."""
    if not os.environ.get("MLFLOW_TRACKING_URI") and not (exists() and (home() / "mlartifacts").exists()):
        outbox.forget_receipts()


def check_pages() -> None:
    """Raises if mlflow.db is damaged anywhere, which a query notices only where it happens to read."""
    if not os.environ.get("MLFLOW_TRACKING_URI") and exists():
        with closing(sqlite3.connect(path(), timeout=60)) as database:
            if (finding := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(finding)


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
        notice_loss()
        (home() / "mlartifacts").mkdir(exist_ok=True)
        if not exists():
            _create()
        _follow_move()
        return MlflowClient(f"sqlite:///{path()}"), (home() / "mlartifacts").as_uri()


def _create() -> None:
    """Beside its place, because a database whose creation was cut short never opens again."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    partial = state() / "mlflow.partial"
    for leftover in state().glob("mlflow.partial*"):
        leftover.unlink()
    SqlAlchemyStore(f"sqlite:///{partial}", (home() / "mlartifacts").as_uri()).engine.dispose()
    partial.replace(path())


def _follow_move() -> None:
    """MLflow stores absolute paths to artifacts. If the workspace has moved, they are pointed at its new place."""
    here = (home() / "mlartifacts").as_uri()
    with closing(sqlite3.connect(path(), timeout=60)) as database, database:
        (location,) = database.execute("SELECT artifact_location FROM experiments WHERE experiment_id = 0").fetchone()
        before = location.rpartition("/")[0]
        if before != here:
            for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (before, here))
