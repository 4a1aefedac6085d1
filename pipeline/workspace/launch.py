"""`infosweep launch`: submits the pipeline as a Ray job, follows it, and brings its results home."""

import asyncio
import logging
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import uuid
from pathlib import Path
from typing import Any

from pipeline.data.prepared import Prepared
from pipeline.errors import UserError
from pipeline.files import read_json, write_json
from pipeline.layout import PLANS, PREPARED, REPORTS, home, require_workspace, state, store_folder
from pipeline.studies import STUDIES
from pipeline.sweep import connection, shipping
from pipeline.sweep.store import Store
from pipeline.tracking import delivery
from pipeline.workspace import params
from pipeline.workspace.outputs import drafting, publish, stage_files
from pipeline.workspace.own_runs import own_runs

MAX_UPLOAD = 500 * 2**20  # Ray's limit on a job's folder


def launch(address: str, detach: bool, stop: bool) -> None:
    require_workspace()
    os.environ.update(connection.QUIET)
    ticket = state() / "launch.json"
    if ticket.exists() and read_json(ticket)["address"] != address:
        print(f"A job is under way at {read_json(ticket)['address']}. Delete {ticket} to forget it.")
        address = read_json(ticket)["address"]
    client = _client(address)
    job = read_json(ticket)["job"] if ticket.exists() else None
    if job and job not in {known.submission_id for known in client.list_jobs()}:
        print(f"The cluster no longer knows job {job}.")
        job = None
    if stop:
        if job:
            client.stop_job(job)
        ticket.unlink(missing_ok=True)
        print(f"Stopped {job}. Its finished runs stay on the head node." if job else "No job is under way.")
        return
    if job is None:
        job = _submit(client)
        write_json(ticket, {"address": address, "job": job})
    print(f"Job {job}. Ctrl-C leaves it running; `infosweep launch` comes back to it.", flush=True)
    if detach:
        return
    try:
        asyncio.run(_follow(client, job))
        while not client.get_job_status(job).is_terminal():  # a log's stream may break before its job ends
            time.sleep(2)
    except KeyboardInterrupt:
        return
    info = client.get_job_info(job)
    if info.status != "SUCCEEDED":
        ticket.unlink()
        raise UserError(f"job {job} ended as {info.status}. Its finished runs stay on the head node.")
    _fetch(client, info.driver_node_id, job)
    ticket.unlink()
    print(f"Fetched the results and {REPORTS / 'report.pdf'}. `dvc repro` now records them, and trains nothing.")


def _client(address: str) -> Any:
    import ray
    from ray.job_submission import JobSubmissionClient

    logging.disable(logging.INFO)
    if not address.startswith(("http://", "https://")):
        raise UserError(f"--address is the cluster's dashboard, such as http://127.0.0.1:8265, not {address}")
    try:
        return JobSubmissionClient(address)
    except (ConnectionError, ray.exceptions.RayError) as error:
        raise UserError(f"cannot reach the Ray dashboard at {address}: {error}") from None


def _submit(client: Any) -> str:
    """The data is prepared here, so that the cluster needs no raw data and its runs get this machine's keys."""
    if subprocess.run([sys.executable, "-P", "-m", "dvc", "repro", "prepare"]).returncode:
        raise UserError("the data could not be prepared, so nothing was submitted")
    prepared = [path for path in stage_files("prepare") if path.name != "splits.csv"]  # that one is for the user
    if (size := sum(path.stat().st_size for path in prepared)) > MAX_UPLOAD:
        raise UserError(
            f"the prepared data has {size / 2**20:,.0f} MB, and a job may upload 500. Run `dvc repro` on the head node"
        )
    job = f"infosweep-{uuid.uuid4().hex[:12]}"
    with tempfile.TemporaryDirectory() as name:
        upload = Path(name)
        settings = params.load()
        shipping.copy_code(upload, shipping.user_files(settings.codes().values()))
        (upload / PLANS).mkdir()
        for study in STUDIES:
            if runs := own_runs(study, settings, Prepared.read(PREPARED, settings.data.embed)):
                (upload / PLANS / study).write_bytes(shipping.sent(runs))
        shutil.copy("params.yaml", upload)
        shutil.copytree("stages", upload / "stages")
        (upload / PREPARED).mkdir(parents=True)
        for path in prepared:
            shutil.copy(path, upload / path)
        client.submit_job(
            entrypoint=f"python -m pipeline.workspace.job {job}", submission_id=job, runtime_env={"working_dir": name}
        )
    return job


async def _follow(client: Any, job: str) -> None:
    async for text in client.tail_job_logs(job):
        print(text, end="", flush=True)


def _fetch(client: Any, node: str, job: str) -> None:
    # Ray's own get_log wants the cluster's internal address, which a laptop cannot reach.
    query = {"node_id": node, "filename": f"{job}.tar", "lines": -1}
    response = client._do_request("GET", "/api/v0/logs/file", params=query, stream=True)
    response.raise_for_status()
    with tempfile.TemporaryFile() as file, drafting() as draft:
        file.writelines(response.iter_content(2**20))
        file.seek(0)
        with tarfile.open(fileobj=file) as archive:
            archive.extractall(draft, filter="data")
        for store in map(Store, map(store_folder, STUDIES)):
            for path in (draft / store.folder.relative_to(home())).glob("*"):
                store.put(path.stem, path.read_bytes())
                path.unlink()
        publish(draft, *STUDIES, "report")
    delivery.send_report()
