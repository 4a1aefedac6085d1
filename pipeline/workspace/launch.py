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
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pipeline.data.derived import GENERATED
from pipeline.data.prepared import Prepared
from pipeline.errors import UserError
from pipeline.files import read_json, write_json
from pipeline.fingerprint import PACKAGE, digest
from pipeline.layout import PLANS, PREPARED, REPORTS, home, require_workspace, state, store_folder
from pipeline.run import Run
from pipeline.settings import plain
from pipeline.studies import STUDIES
from pipeline.sweep import connection, shipping
from pipeline.sweep.store import Store
from pipeline.tracking import delivery
from pipeline.workspace import params
from pipeline.workspace.outputs import drafting, publish
from pipeline.workspace.own_runs import own_runs
from pipeline.workspace.stock import STOCKED
from pipeline.workspace.upload import send_files

CHANGED = "The params, data or code have changed since the last job was submitted."


@dataclass(frozen=True)
class Order:
    """The workspace as a job would get it."""

    settings: params.Params
    about: dict[str, Any]
    files: list[Path]  # of the user's code
    plans: dict[str, list[Run]]  # of the studies that build the user's modules

    @cached_property
    def digest(self) -> str:
        """Of all that its results follow from."""
        settings = plain({**vars(self.settings), "cluster": None, "studies": dict(self.settings.studies)})
        code = [path.read_text("utf-8", "replace") for path in (*self.files, *sorted(PACKAGE.rglob("*.py")))]
        starts = [start.digest for runs in self.plans.values() for run in runs for start in run.starts]
        return digest([settings, self.about, code, starts])


def launch(address: str, detach: bool, stop: bool) -> None:
    require_workspace()
    os.environ.update(connection.QUIET)
    path = state() / "launch.json"
    ticket = read_json(path) if path.exists() else None
    if ticket and ticket["address"] != address:
        print(f"A job is under way at {ticket['address']}. Delete {path} to forget it.")
        address = ticket["address"]
    client = _client(address)
    if ticket and ticket["job"] not in {known.submission_id for known in client.list_jobs()}:
        print(f"The cluster no longer knows job {ticket['job']}.")
        ticket = None
    if stop:
        if ticket:
            client.stop_job(ticket["job"])
        path.unlink(missing_ok=True)
        print(
            f"Stopped {ticket['job']}. Its finished runs stay on the head node." if ticket else "No job is under way."
        )
        return

    while True:
        order = _order()
        if ticket is None:
            write_json(path, ticket := {"address": address, "job": _submit(client, order), "order": order.digest})
        job = ticket["job"]
        if ticket.get("order") != order.digest and not client.get_job_status(job).is_terminal():
            print(f"{CHANGED} A new job is due once it ends, or after `infosweep launch --stop`.")
        elif ticket.get("order") != order.digest:
            print(f"{CHANGED} Its runs are kept, and a new job makes the current results.")
            if client.get_job_status(job) == "SUCCEEDED":
                _fetch(client, job, is_current=False)
            path.unlink()
            ticket = None
            continue
        print(f"Job {job}. Ctrl-C leaves it running; `infosweep launch` comes back to it.", flush=True)
        if detach or not _followed(client, job):
            return
        if ticket.get("order") == _order().digest:  # the job may have run for hours
            break

    if (status := client.get_job_status(job)) != "SUCCEEDED":
        path.unlink()
        raise UserError(f"job {job} ended as {status}. Its finished runs stay on the head node.")
    _fetch(client, job, is_current=True)
    path.unlink()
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


def _order() -> Order:
    """The data is prepared here, so that the cluster needs no raw data and its runs get this machine's keys."""
    if subprocess.run([sys.executable, "-P", "-m", "dvc", "repro", "--quiet", "prepare"]).returncode:
        raise UserError("the data could not be prepared")
    settings = params.load()
    datasets = Prepared.read(PREPARED, settings.data.embed)
    plans = {study: runs for study in STUDIES if (runs := own_runs(study, settings, datasets))}
    return Order(settings, datasets.about, shipping.user_files(settings.codes().values()), plans)


def _submit(client: Any, order: Order) -> str:
    job = f"infosweep-{uuid.uuid4().hex[:12]}"
    with tempfile.TemporaryDirectory() as name:
        upload, large = Path(name, "job"), Path(name, "large")
        shipping.copy_code(upload, order.files)
        shutil.copy("params.yaml", upload)
        shutil.copytree("stages", upload / "stages")
        write_json(upload / PREPARED / "about.json", order.about)

        files = {PREPARED / f"{dataset}.npz": PREPARED / f"{dataset}.npz" for dataset in order.about["datasets"]}
        large.mkdir()
        for study, runs in order.plans.items():  # which hold the user's modules, and so may be as large as data
            (large / study).write_bytes(shipping.sent(runs))
            files[PLANS / study] = large / study
        derivable = [] if order.about["own"] else [PREPARED / f"{dataset}.npz" for dataset in GENERATED]
        write_json(upload / STOCKED, send_files(client, files, derivable, order.settings.data.seed))
        client.submit_job(
            entrypoint=f"python -m pipeline.workspace.job {job}",
            submission_id=job,
            runtime_env={"working_dir": str(upload)},
        )
    return job


def _followed(client: Any, job: str) -> bool:
    """To its end, unless the user leaves."""
    try:
        asyncio.run(_follow(client, job))
        while not client.get_job_status(job).is_terminal():  # a log's stream may break before its job ends
            time.sleep(2)
    except KeyboardInterrupt:
        return False
    return True


async def _follow(client: Any, job: str) -> None:
    async for text in client.tail_job_logs(job):
        print(text, end="", flush=True)


def _fetch(client: Any, job: str, is_current: bool) -> None:
    """Its runs are right under their keys, whatever has changed since. Its tables and PDF need not be."""
    # Ray's own get_log wants the cluster's internal address, which a laptop cannot reach.
    query = {"node_id": client.get_job_info(job).driver_node_id, "filename": f"{job}.tar", "lines": -1}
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
        if not is_current:
            return
        publish(draft, *STUDIES, "report")
    delivery.send_report()
