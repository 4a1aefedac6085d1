"""`infosweep ui`: brings MLflow up to date, and serves it on loopback."""

import os
import socket
import sys

from pipeline.errors import UserError
from pipeline.layout import home
from pipeline.studies import STUDIES
from pipeline.tracking import database, delivery, links, outbox, trouble


def serve(port: int) -> None:
    address = os.environ.get("MLFLOW_TRACKING_URI", "")
    if address.startswith("http"):
        raise UserError("MLFLOW_TRACKING_URI names a server, which has its own UI. Unset it to open mlflow.db")
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise UserError(f"cannot serve on port {port}: {os.strerror(error.errno or 0)}. Give another --port") from None
    sweeps = outbox.post_results()
    if not (address or database.exists() or any(map(outbox.folders, STUDIES))):
        raise UserError(f"{home()} has no runs. Run `dvc repro` first, or change to a workspace")
    print("MLflow is starting. Ctrl-C stops it.", flush=True)
    try:
        database.check_pages()
        client, _ = database.open_client()
        client.search_experiments(max_results=1)
    except Exception as error:
        raise UserError(trouble.explain(error)) from None
    delivery.flush()

    site, current = f"http://127.0.0.1:{port}/", {sweep["study"]: sweep for sweep in sweeps}
    for study in STUDIES:
        if experiment := client.get_experiment_by_name(database.experiment_name(study)):
            print(f"{experiment.name}\n  Every sweep: {site}{links.all_sweeps(experiment.experiment_id)}")
            if "comparison" in (sweep := current.get(study, {})):
                print(f"  {sweep['comparison']['title']}: {site}{links.comparison(experiment.experiment_id, sweep)}")
    sys.stdout.flush()
    environment = os.environ | {
        "MLFLOW_BACKEND_STORE_URI": client.tracking_uri,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    command = ["-P", "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    os.execve(sys.executable, [sys.executable, *command, "--uvicorn-opts", "--log-level warning"], environment)
