"""A real cluster of three nodes, which see neither the driver's folder nor its code."""

import json
import os
import platform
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

ON_CPUS = "cluster.gpus_per_pack=0"  # as the nodes' GPUs are pretend


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    yield from served(tmp_path_factory, "fixed")


@pytest.fixture
def autoscaled(tmp_path_factory):
    yield from served(tmp_path_factory, "autoscaling", "--pid", "--fork", "--mount-proc")


def served(tmp_path_factory, kind, *namespaces):
    if subprocess.run(["unshare", "--mount", *namespaces, "true"], capture_output=True).returncode:
        pytest.skip("hiding the driver's files from the nodes needs the right to make namespaces")
    drivers, home, port = tmp_path_factory.mktemp("drivers"), Workspace(tmp_path_factory.mktemp("nodes")), free_port()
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
        script = f"{hide} && exec python {shlex.quote(str(ROOT / 'tests/serve_cluster.py'))} {kind} {port}"
        options = {
            "cwd": home.path,
            "env": home.env | env | {"HOME": str(home.path), "RAY_TMPDIR": logs},
            "stdin": subprocess.PIPE,
            "stdout": log,
            "stderr": log,
        }
        with subprocess.Popen(["unshare", "--mount", *namespaces, "sh", "-c", script], **options) as process:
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
    study = Workspace.init(cluster.drivers / "same", f"cluster.address={cluster.address}", ON_CPUS)
    study.repro("vib", **cluster.env)
    study.assert_whole("vib")
    assert study.planned("vib") == smoke.planned("vib")
    pd.testing.assert_frame_equal(study.table("vib"), smoke.table("vib"), atol=1e-4, rtol=1e-4)
    assert study.table("vib/runs")["node"].nunique() == 2


@pytest.mark.long
@pytest.mark.skipif(torch.cuda.is_available(), reason="the pretend GPU would be a real one")
def test_a_gpu_that_torch_cannot_use_is_an_error_and_tiny_runs_do_not_ask_for_one(cluster):
    study = Workspace.init(cluster.drivers / "pretend", f"cluster.address={cluster.address}")
    failed = study.repro("vib", check=False, **cluster.env)
    assert f"node {platform.node()} has a GPU that torch" in failed.stderr
    assert len(study.stored()) == 1  # the linear model, which took a core


FAULTY = """
import os
from pathlib import Path


def pair(x, setting, generator):
    seen = Path({log!r})
    if "RAY_JOB_ID" in os.environ and (setting or not seen.exists() or str(os.getpid()) in seen.read_text().split()):
        with seen.open("a") as file:
            print(os.getpid(), file=file)
        raise RuntimeError("CUDA error: an illegal memory access was encountered")
    return x, x.roll(1, -1)
"""


@pytest.mark.long
def test_a_cuda_error_is_retried_in_a_fresh_process_and_named_if_it_stays(tmp_path):
    family = "views.custom.own={function: 'own:pair', settings: [0]}"
    options = ("vib.enabled=false", "ei.enabled=false", "views.families={}", "seeds=[0]", "cluster.retries=1")
    study = Workspace.init(tmp_path / "study", *options, family)
    (study.path / "own.py").write_text(FAULTY.format(log=str(log := tmp_path / "processes")))
    study.repro("views")
    study.assert_whole("views")
    assert len(log.read_text().split()) == 1
    study.set(views__custom__own__settings=[1])
    assert "illegal memory access" in study.repro("views", check=False).stderr
    assert len(set(log.read_text().split())) == len(log.read_text().split()) == 3  # that one, and a try with its retry


# No pack ends until three workers are at work, however slowly they start.
GATHERING = """
import os
import time
from pathlib import Path


def pair(x, setting, generator):
    if "RAY_JOB_ID" in os.environ:
        Path({folder!r}, str(os.getpid())).touch()
        deadline = time.monotonic() + 180
        while len(os.listdir({folder!r})) < 3:
            assert time.monotonic() < deadline, "no third worker came"
            time.sleep(0.1)
    return x, x.roll(setting, -1)
"""


@pytest.mark.long
def test_a_sweep_grows_a_cluster_from_no_workers_to_three(autoscaled, tmp_path):
    options = ("vib.enabled=false", "ei.enabled=false", "views.families={}", FAMILY, "cluster.max_pack=1")
    study = Workspace.init(autoscaled.drivers / "grown", *options, f"cluster.address={autoscaled.address}")
    (study.path / "own.py").write_text(GATHERING.format(folder=str(tmp_path)))
    assert "set cluster.workers" in study.repro("views", check=False, **autoscaled.env).stderr
    study.set(cluster__workers=3, cluster__worker={"CPU": 1}, cluster__wait_seconds=120)
    study.repro("views", **autoscaled.env)
    study.assert_whole("views")
    assert study.table("views/runs")["node"].nunique() == 3  # of the five that the autoscaler would give


@pytest.mark.long
def test_a_launched_job_returns_its_pdf(cluster):
    study = Workspace.init(cluster.drivers / "launched", *VIB_ONLY[1:], "views.families={}", FAMILY, ON_CPUS)
    (study.path / "own.py").write_text("def pair(x, setting, generator):\n    return x, x.roll(setting, -1)\n")
    add_files(study)
    launch = ("infosweep", "launch", "--address", cluster.dashboard)
    first = study.run(*launch, "--detach", **cluster.env).stdout
    output = study.run(*launch, **cluster.env).stdout
    assert first.splitlines()[-1] in output and "vib: 8/8 runs" in output
    assert "Sending main, small, iris, views: 0 of" in first and first.count("Sending") == 1
    assert (study.path / "reports/report.pdf").read_bytes().startswith(b"%PDF") and files_are_whole(study)
    study.assert_whole("vib", "views")
    assert study.repro().stdout.count(" 0 to compute") == 3

    assert "Sending" not in study.run(*launch, "--detach", **cluster.env).stdout
    study.set(vib__betas=[0.001, 0.02])
    output = study.run(*launch, **cluster.env).stdout
    assert "have changed" in output and set(study.table("vib")["beta"]) == {0.001, 0.02}

    study.run(*launch, "--detach", **cluster.env)
    assert "Stopped infosweep-" in study.run(*launch, "--stop", **cluster.env).stdout
    assert not (study.path / ".infosweep/launch.json").exists()


@pytest.mark.long
def test_data_larger_than_an_upload_arrives_in_pieces(cluster):
    random = np.random.default_rng(0)
    x = random.normal(size=(60_000, 500)).astype(np.float32)
    np.savez(data := cluster.drivers / "large.npz", x=x, y=x[:, 0] > 0)
    settings = (*VIB_ONLY, "vib.betas=[0.01]", "seeds=[0]", ON_CPUS)
    study = Workspace.init(cluster.drivers / "large", *settings, options=("--data", data))
    output = study.run("infosweep", "launch", "--address", cluster.dashboard, **cluster.env).stdout
    assert output.count("Sending main") == 2 and study.table("vib")["test_error"].item() < 0.3


@pytest.mark.long
@pytest.mark.skipif("INFOSWEEP_MNIST" not in os.environ, reason="INFOSWEEP_MNIST names no folder of MNIST's IDX files")
def test_the_paper_preset_is_launched_on_full_mnist(cluster):
    short = ["vib.steps=5", "vib.attacks.steps=1", "vib.attacks.examples=50", "seeds=[0]", ON_CPUS]
    short += [
        "views.steps=2",
        "views.generator_steps=2",
        "ei.population.steps=5",
        "ei.manifold.points=5",
        "ei.tolerance=0.1",
    ]
    for network in ("iris", "mnist", "mnist-shallow", "mnist-deep"):
        short += [f"ei.networks.{network}.steps=200", f"ei.networks.{network}.checkpoints=2"]
    short.append("vib.classical=[linear]")  # boosted trees have no steps to cut, and take a core over ten minutes
    mnist = f"data.mnist={os.environ['INFOSWEEP_MNIST']}"
    study = Workspace.init(cluster.drivers / "paper", mnist, *short, options=("--preset", "paper"))
    output = study.run("infosweep", "launch", "--address", cluster.dashboard, **cluster.env).stdout
    assert output.count("Sending") == 1 and "coloured" not in output.partition("Job ")[0]
    assert (study.path / "reports/report.pdf").read_bytes().startswith(b"%PDF")
    study.assert_whole("vib", "views", "ei")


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
    study = with_own_models(cluster.drivers / f"own {way}", *models, ON_CPUS, *address)
    if way == "launched":
        study.run("infosweep", "launch", "--address", cluster.dashboard, **cluster.env)
        assert study.repro().stdout.count(" 0 to compute") == 4
    else:
        study.repro(**cluster.env)
    study.assert_whole("vib", "views", "ei")
    # A launch runs the studies side by side, so one of them may hold a node throughout.
    sharing = ("vib", "views", "ei") if way == "launched" else ("vib",)
    nodes = {node for name in sharing for node in study.table(f"{name}/runs")["node"]}
    assert (study.path / "reports/report.pdf").exists() and len(nodes) == 2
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
    study = Workspace.init(cluster.drivers / "lossy", *MANY_PACKS, ON_CPUS, f"cluster.address={cluster.address}")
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


def test_the_slurm_script_parses():
    subprocess.run(["bash", "-n", ROOT / "docs/examples/slurm.sh"], check=True)


def test_the_launcher_example_fits_rays_schema():
    import ray

    schema = json.loads((Path(ray.__file__).parent / "autoscaler/ray-schema.json").read_text())
    config = YAML(typ="safe").load(ROOT / "docs/examples/ray-aws.yaml")
    jsonschema.validate(config, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(config | {"max_worker": 1}, schema)
