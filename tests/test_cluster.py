"""A real cluster of three nodes, which see neither the driver's folder nor its code."""

import json
import os
import secrets
import shlex
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import jsonschema
import numpy as np
import pandas as pd
import pytest
import torch
from ruamel.yaml import YAML
from safetensors.torch import save_file
from sklearn.datasets import load_digits
from test_faults import FAMILY, MANY_PACKS
from test_outputs import add_files, files_are_whole
from workspaces import ROOT, VIB_ONLY, Workspace, free_port, stages_run, wait_until

from pipeline.sweep.connection import QUIET


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if subprocess.run(["sh", "-c", "unshare --mount true"], capture_output=True).returncode:
        pytest.skip("hiding the driver's files from the nodes needs the right to make a mount namespace")
    drivers, home, port = (tmp_path_factory.mktemp("drivers"), Workspace(tmp_path_factory.mktemp("nodes")), free_port())
    (home.path / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray would ask cloud metadata addresses
    env = QUIET | {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    env |= {"no_proxy": "127.0.0.1,localhost"}
    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as logs,
        (home.path / "log").open("w") as log,
    ):
        hide = " && ".join(
            shlex.join(["mount", "-t", "tmpfs", "none", str(folder)]) for folder in (drivers, ROOT / "pipeline")
        )
        script = f"{hide} && exec python {shlex.quote(str(ROOT / 'tests/serve_cluster.py'))} {port}"
        options = {
            "cwd": home.path,
            "env": home.env | env | {"HOME": str(home.path), "RAY_TMPDIR": logs},
            "stdin": subprocess.PIPE,
            "stdout": log,
            "stderr": log,
        }
        with subprocess.Popen(["unshare", "--mount", "sh", "-c", script], **options) as process:
            wait_until(lambda: (home.path / "cluster.json").exists() or process.poll() is not None)
            assert process.poll() is None, (home.path / "log").read_text()
            nodes = json.loads((home.path / "cluster.json").read_text())
            yield SimpleNamespace(
                **nodes, drivers=drivers, env=env | {"CUDA_VISIBLE_DEVICES": ""}, dashboard=f"http://127.0.0.1:{port}"
            )
    for leftover in home.processes():
        leftover.kill()


@pytest.mark.long
def test_a_cluster_gives_the_runs_of_a_local_sweep(cluster, smoke):
    study = Workspace.init(cluster.drivers / "same", f"cluster.address={cluster.address}", "cluster.gpus_per_pack=0.5")
    study.repro("vib", **cluster.env)
    study.assert_whole("vib")
    assert study.planned("vib") == smoke.planned("vib")
    pd.testing.assert_frame_equal(study.table("vib"), smoke.table("vib"), atol=1e-4, rtol=1e-4)
    placed = study.table("vib/runs")
    assert placed["node"].nunique() == 2 and placed["gpus"].notna().all()


@pytest.mark.long
def test_a_launched_job_returns_its_pdf(cluster):
    study = Workspace.init(cluster.drivers / "launched", *VIB_ONLY[1:], "views.families={}", FAMILY)
    (study.path / "own.py").write_text("def pair(x, setting, generator):\n    return x, x.roll(setting, -1)\n")
    add_files(study)
    launch = ("infosweep", "launch", "--address", cluster.dashboard)
    job = study.run(*launch, "--detach", **cluster.env).stdout.splitlines()[-1]
    output = study.run(*launch, **cluster.env).stdout
    assert job in output and "vib: 8/8 runs" in output
    assert (study.path / "reports/report.pdf").read_bytes().startswith(b"%PDF") and files_are_whole(study)
    study.assert_whole("vib", "views")
    assert study.repro().stdout.count(" 0 to compute") == 3

    study.run(*launch, "--detach", **cluster.env)
    assert "Stopped infosweep-" in study.run(*launch, "--stop", **cluster.env).stdout
    assert not (study.path / ".infosweep/launch.json").exists()


OWN_MODELS = """
from safetensors.torch import load_file
from kinds import Recurrent, Transformer, cnn


def pretrained(shape):
    module = cnn(shape)
    module[0].load_state_dict(load_file("first.safetensors"))
    return module
"""


def with_own_models(folder, vib, views, ei, *assignments):
    """A workspace on scikit-learn's digits, whose models lie in two files and read a third."""
    digits = load_digits()
    np.savez(data := folder.with_suffix(".npz"), x=digits.images, y=digits.target)
    network = f"ei.networks={{mine: {{model: 'models.py:{ei}', steps: 300, checkpoints: 2}}}}"
    encoders = (
        f"vib.encoder=models.py:{vib}",
        f"views.encoder=models.py:{views}",
        "views.families={augment: [0.1, 0.3]}",
    )
    study = Workspace.init(folder, *encoders, network, "ei.tolerance=0.2", *assignments, options=("--data", data))
    shutil.copy(ROOT / "benchmarks/own_models.py", study.path / "kinds.py")
    (study.path / "models.py").write_text(OWN_MODELS)
    save_file(torch.nn.Conv2d(1, 8, 3).state_dict(), study.path / "first.safetensors")
    return study


@pytest.mark.long
@pytest.mark.parametrize(
    "way, models",
    [
        ("joined", ("pretrained", "Transformer", "Recurrent")),
        ("launched", ("Recurrent", "pretrained", "Transformer")),
        ("joined again", ("Transformer", "Recurrent", "pretrained")),
    ],
)
def test_own_models_reach_workers_that_cannot_see_their_files(cluster, way, models):
    address = [] if way == "launched" else [f"cluster.address={cluster.address}"]
    study = with_own_models(cluster.drivers / f"own {way}", *models, "cluster.gpus_per_pack=1", *address)
    if way == "launched":
        study.run("infosweep", "launch", "--address", cluster.dashboard, **cluster.env)
        assert study.repro().stdout.count(" 0 to compute") == 4
    else:
        study.repro(**cluster.env)
    study.assert_whole("vib", "views", "ei")
    assert (study.path / "reports/report.pdf").exists() and study.table("vib/runs")["node"].nunique() == 2
    assert study.table("vib")["test_error"].min() < 0.2 and study.table("ei")["test_accuracy"].max() > 0.7
    if way == "joined":
        assert stages_run(study.repro().stdout) == ["check"]
        save_file(torch.nn.Conv2d(1, 8, 3).state_dict(), study.path / "first.safetensors")
        output = study.repro("vib", "views", **cluster.env).stdout
        assert stages_run(output) == ["check", "vib"] and "1 in the store" in output  # the linear model
        (study.path / "kinds.py").write_text((study.path / "kinds.py").read_text().replace("[:, -1]", "[:, 99]"))
        failed = study.repro("vib", check=False, **cluster.env)
        assert "kinds.py, line" in failed.stderr and "to compute" not in failed.stdout


@pytest.mark.faults
def test_a_killed_node_costs_only_the_packs_in_flight(cluster):
    study = Workspace.init(cluster.drivers / "lossy", *MANY_PACKS, f"cluster.address={cluster.address}")
    process = study.start("dvc", "repro", "vib", **cluster.env)
    kept = wait_until(study.stored)
    os.kill(cluster.raylets[0], signal.SIGKILL)
    output = process.communicate()[0]
    assert process.returncode == 0 and kept.items() <= study.stored().items(), output
    study.assert_whole("vib")


@pytest.mark.long
def test_a_closed_address_fails_at_once(tmp_path):
    study = Workspace.init(tmp_path / "study", *VIB_ONLY, f"cluster.address=127.0.0.1:{free_port()}")
    assert "no Ray cluster answers" in study.repro("vib", check=False).stderr


def test_the_launcher_example_fits_rays_schema():
    import ray

    schema = json.loads((Path(ray.__file__).parent / "autoscaler/ray-schema.json").read_text())
    config = YAML(typ="safe").load(ROOT / "docs/examples/ray-aws.yaml")
    jsonschema.validate(config, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(config | {"max_worker": 1}, schema)
