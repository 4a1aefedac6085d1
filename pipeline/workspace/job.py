"""What a launched job runs on the head node."""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import ray

from pipeline.files import read_json
from pipeline.layout import METRICS, PLANS, REPORTS, RESULTS, home, store_folder
from pipeline.studies import STUDIES
from pipeline.sweep.store import Store
from pipeline.workspace.stock import STOCKED, head_folder, stocked


def main(job: str) -> None:
    os.environ.update(DVC_ROOT=str(head_folder()), INFOSWEEP_CLUSTER="auto", PYTHONUNBUFFERED="1")
    os.environ.pop("RAY_JOB_CONFIG_JSON_ENV_VAR", None)  # the stages ship their code, and workers need no data files
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(".", folder, dirs_exist_ok=True)  # Ray shares the uploaded folder between equal jobs
        os.chdir(folder)
        for name, digest in read_json(STOCKED).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).symlink_to(stocked(digest))
        os.environ.update(PYTHONPATH=folder, INFOSWEEP_PLANS=str(PLANS))
        with ray.init("auto", logging_level="ERROR") as context:
            logs = Path(context.address_info["session_dir"]) / "logs"
        # Side by side, each study takes up the workers that the end of another leaves idle.
        stages = [subprocess.Popen([sys.executable, f"stages/{study}.py"]) for study in STUDIES]
        codes = [stage.wait() for stage in stages]
        if any(codes) or subprocess.run([sys.executable, "stages/report.py"]).returncode:
            sys.exit(1)
        # The dashboard serves the log folder: the one way back that needs no shared disk and no further port.
        with tarfile.open(logs / f"{job}.tar", "w") as archive:
            for path in (RESULTS, METRICS, REPORTS):
                archive.add(path)
            for study in STUDIES:
                for key in read_json(RESULTS / study / "sweep.json")["runs"]:
                    archive.add(path := Store(store_folder(study)).path(key), path.relative_to(home()))


if __name__ == "__main__":
    main(sys.argv[1])
