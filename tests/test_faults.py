"""After any fault, `dvc repro` ends with one result and one finished MLflow run for each planned run."""

import os
import random
import shutil
import signal
import subprocess
import time
import urllib.request

import psutil
import pytest
from workspaces import VIB_ONLY, Workspace, free_port, wait_until

# Twelve packs of about a second each.
MANY_PACKS = (*VIB_ONLY, "vib.betas=[0, 0.0001, 0.001, 0.01, 0.1, 1]", "vib.steps=1200", "cluster.max_pack=1")
FAMILY = "views.custom.own={function: 'own:pair', settings: [1, 2]}"
slow = pytest.mark.faults


@pytest.fixture
def study(tmp_path):
    return Workspace.init(tmp_path / "study", *MANY_PACKS)


def named(study, text):
    def command(process):
        try:
            return " ".join(process.cmdline())
        except psutil.Error:
            return ""

    return [process for process in study.processes() if text in command(process)]


def finish(study, database=None, **env):
    kept = study.stored()
    study.repro("vib", **env)
    assert kept.items() <= study.stored().items(), "a finished run was computed again"
    study.assert_whole("vib", database=database)


@pytest.mark.long
def test_ctrl_c_fails_the_stage_and_keeps_the_finished_runs(study):
    process = study.start("dvc", "repro", "vib")
    wait_until(lambda: study.stored() and (study.path / "mlflow.db").exists() and study.tracked())  # seen while it runs
    os.killpg(process.pid, signal.SIGINT)
    output = process.communicate()[0]
    assert process.returncode and "Traceback" not in output and 0 < len(study.stored()) < 12
    wait_until(lambda: not study.processes(), 30)
    finish(study)


@pytest.mark.long
def test_a_killed_worker_costs_only_its_pack_and_a_truncated_file_only_its_run(study):
    process = study.start("dvc", "repro", "vib")
    wait_until(study.stored)
    wait_until(lambda: named(study, "ray::ImplicitFunc"))[0].kill()
    output = process.communicate()[0]
    assert process.returncode == 0, output
    study.assert_whole("vib")

    table, damaged = study.table("vib"), next(study.path.glob(".infosweep/runs/vib/*.safetensors"))
    damaged.write_bytes(damaged.read_bytes()[:-9])
    assert "11 in the store, 1 to compute" in study.repro("vib").stdout
    assert study.table("vib").equals(table)
    study.assert_whole("vib")


@pytest.mark.long
def test_a_failed_trial_fails_the_stage_and_keeps_the_rest(tmp_path):
    study = Workspace.init(tmp_path / "study", "views.families={}", FAMILY)
    (study.path / "own.py").write_text(
        "import os\ndef pair(x, setting, generator):\n    assert setting == 1 or os.environ.get('MENDED'), "
        "'broken on purpose'\n    return x, x\n"
    )
    done = study.repro("views", check=False)
    assert done.returncode and "2 of 8 runs failed" in done.stderr and "broken on purpose" in done.stderr
    assert "6 in the store, 2 to compute" in study.repro("views", MENDED="1").stdout
    study.assert_whole("views")


@pytest.mark.long
def test_an_absent_tracking_server_is_named_without_its_password_and_the_gap_is_filled(study):
    study.set(vib__betas=[0.001])
    done = study.repro(MLFLOW_TRACKING_URI=f"http://ada:s3cret@127.0.0.1:{free_port()}")
    assert "could not be reached" in done.stderr and "s3cret" not in done.stdout + done.stderr
    assert not [path for path in study.path.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()]
    assert "Running stage 'vib'" not in study.repro().stdout
    study.assert_whole("vib")
    assert list(study.path.glob("mlartifacts/vib/*/artifacts/report.pdf"))


@pytest.mark.long
def test_an_impossible_request_says_what_the_cluster_has(study):
    study.set(cluster__cpus_per_pack=4096)
    assert "asks for 4096 CPU" in study.repro("vib", check=False).stderr


@slow
def test_the_driver_killed_at_ten_random_moments(study):
    study.set(vib__steps=4000)
    moments, kept = random.Random(0), {}
    for _ in range(10):
        process = study.start("dvc", "repro", "--force", "vib")
        driver = wait_until(lambda: named(study, "stages/vib.py"))[-1]
        time.sleep(moments.uniform(0, 13))
        if driver.is_running():
            driver.kill()
        process.communicate()
        wait_until(lambda: not study.processes(), 60)
        assert kept.items() <= (kept := study.stored()).items()
    finish(study)


@slow
def test_a_long_pack_continues_from_its_checkpoint(study, tmp_path):
    study.set(vib__betas=[0.001], vib__steps=20000, cluster__checkpoint_seconds=1, cluster__max_pack=2)
    unbroken = Workspace(shutil.copytree(study.path, tmp_path / "unbroken"))
    process = study.start("dvc", "repro", "vib")
    wait_until(
        lambda: (
            list(study.path.glob(".infosweep/checkpoints/vib/*.pt"))
            and (study.path / "mlflow.db").exists()
            and study.tracked()
        )
    )
    named(study, "stages/vib.py")[-1].kill()
    process.communicate()
    finish(study)
    unbroken.repro("vib")
    assert study.table("vib/runs")["resumed"].any() and study.table("vib").equals(unbroken.table("vib"))
    assert not list(study.path.glob(".infosweep/checkpoints/vib/*.pt"))
    assert study.query("SELECT count(*) FROM metrics WHERE key = 'val_subset/error_mean_z'") == [(20,)]


@slow
def test_two_sweeps_at_once(study):
    study.repro("prepare")
    processes = [
        study.start("dvc", "repro", "vib"),
        study.start("dvc", "repro", "vib"),
        study.start("python", "stages/vib.py"),
    ]
    outputs = "".join(process.communicate()[0] for process in processes)
    assert outputs.count("12 to compute") == 1
    finish(study)


@slow
def test_a_full_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        study = Workspace.init(disk / "study", *MANY_PACKS)
        process = study.start("dvc", "repro", "vib")
        wait_until(study.stored)
        subprocess.run(["dd", "if=/dev/zero", f"of={disk / 'filler'}", "bs=1M"], capture_output=True)
        output = process.communicate()[0]
        assert process.returncode and "No space left" in output
        (disk / "filler").unlink()
        finish(study)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@slow
def test_a_tracking_server_stopped_midway(study, tmp_path):
    host, port, opener = (
        Workspace(tmp_path),
        free_port(),
        urllib.request.build_opener(urllib.request.ProxyHandler({})),
    )

    def answers():
        try:
            return opener.open(f"http://127.0.0.1:{port}/health")
        except OSError:
            return None

    def serve():
        offline = {
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_MODEL_CATALOG_URI": "",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
        server = host.start(
            "mlflow",
            "server",
            "--port",
            str(port),
            "--workers",
            "1",
            "--backend-store-uri",
            "sqlite:///server.db",
            **offline,
        )
        wait_until(answers)
        return server

    uri, database, server = (
        {"MLFLOW_TRACKING_URI": f"http://ada:s3cret@127.0.0.1:{port}"},
        tmp_path / "server.db",
        serve(),
    )
    try:
        process = study.start("dvc", "repro", "vib", **uri)
        wait_until(lambda: study.tracked(database))
        os.killpg(server.pid, signal.SIGKILL)
        output = process.communicate()[0]
        assert process.returncode == 0 and "could not be reached" in output and "s3cret" not in output
        assert len(study.tracked(database)) < 12
        server = serve()
        finish(study, database, **uri)
        assert b"s3cret" not in database.read_bytes() and list(tmp_path.glob("mlartifacts/**/vib.csv"))
    finally:
        os.killpg(server.pid, signal.SIGKILL)
