"""Drives a workspace through the real commands, as a user would."""

import json
import os
import re
import socket
import sqlite3
import subprocess
import sys
import time
import uuid
from contextlib import closing
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).parent.parent
VIB_ONLY = (
    "views.enabled=false",
    "ei.enabled=false",
    "vib.baselines={}",
    "vib.betas_2d=[]",
    "vib.betas_vae=[]",
    "vib.classical=[]",
)


def environment(**extra):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("MLFLOW_", "RAY_", "DVC_"))}
    return inherited | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"} | extra


def stages_run(output):
    return re.findall(r"Running stage '(\w+)'", output)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return found


def marked_processes(marker):
    """The live processes that inherited this marker in their environment."""
    import psutil

    return [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get("TEST_MARKER") == marker]


class Workspace:
    def __init__(self, path):
        self.path = Path(path)
        # Ray's workers overwrite their environment with their title, unless told not to.
        self.env = environment(TEST_MARKER=uuid.uuid4().hex, SPT_NOENV="1")

    @classmethod
    def init(cls, path, *assignments, options=()):
        """Even its briefest sweep goes to Ray, unless `assignments` say otherwise."""
        sets = [word for assignment in ("cluster.brief_seconds=0", *assignments) for word in ("--set", assignment)]
        cls(path.parent).run("infosweep", "init", path, "--preset", "smoke", *sets, *options)
        return cls(path)

    def run(self, *command, check=True, **env):
        done = subprocess.run(
            list(map(str, command)), cwd=self.path, env=self.env | env, capture_output=True, text=True, timeout=900
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def repro(self, *targets, check=True, **env):
        return self.run("dvc", "repro", *targets, check=check, **env)

    def start(self, *command, **env):
        """In a process group of its own, as under a terminal."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
        return subprocess.Popen(command, cwd=self.path, env=self.env | env, **options)

    def set(self, **changes):
        """`vib__betas=[...]` sets vib.betas."""
        from ruamel.yaml import YAML

        document = YAML().load(self.path / "params.yaml")
        for key, value in changes.items():
            *parents, last = key.split("__")
            block = document
            for parent in parents:
                block = block[parent]
            block[last] = value
        YAML().dump(document, self.path / "params.yaml")

    def table(self, name):
        return pd.read_csv(self.path / "results" / f"{name}.csv")

    def stored(self, study="*"):
        """The time of each finished run's file, by key."""
        return {p.stem: p.stat().st_mtime_ns for p in self.path.glob(f".infosweep/runs/{study}/*.safetensors")}

    def planned(self, study):
        return set(json.loads((self.path / "results" / study / "sweep.json").read_text())["runs"])

    def query(self, sql, database=None):
        with closing(sqlite3.connect(database or self.path / "mlflow.db", timeout=30)) as connection:
            return connection.execute(sql).fetchall()

    def tracked(self, database=None):
        """(key, status) of every child run in MLflow."""
        sql = (
            "SELECT value, status FROM runs JOIN tags USING (run_uuid) WHERE key = 'key' AND lifecycle_stage = 'active'"
        )
        return sorted(self.query(sql, database))

    def assert_whole(self, *studies, database=None):
        """Exactly one result and one finished MLflow run for each planned run, and no process left."""
        planned = sorted(key for study in studies for key in self.planned(study))
        assert planned and sorted(self.stored()) == planned
        assert sorted(key for study in studies for key in self.table(f"{study}/runs")["key"]) == planned
        diverged = {key for study in studies for key in self.table(f"{study}/runs").query("diverged")["key"]}
        assert self.tracked(database) == [(key, "FAILED" if key in diverged else "FINISHED") for key in planned]
        wait_until(lambda: not self.processes(), 30)

    def processes(self):
        return marked_processes(self.env["TEST_MARKER"])
