"""The whole path, with the real DVC, Ray and MLflow."""

import io
import json
import re
import shutil
import subprocess
import sys
import urllib.request
import venv
from collections import Counter

import numpy as np
import pandas as pd
import pypdf
import pytest
from PIL import Image
from test_outputs import MINE, add_files, files_are_whole
from workspaces import ROOT, VIB_ONLY, Workspace, free_port, stages_run, wait_until

from pipeline import ei, vib

COLUMNS = {
    "vib": "method beta seed val_error test_error rate_bits izy_bits",
    "views": "family setting seed mi_bits probe_accuracy",
    "ei": "network activation seed step layer ei ei_stderr ei_parts sensitivity degeneracy",
}
NAMES = ["$x_1$", "#import", "=SUM(A1)", "größe"]


def pages(workspace):
    return [
        " ".join(page.extract_text().split()) for page in pypdf.PdfReader(workspace.path / "reports/report.pdf").pages
    ]


def claims(workspace):
    return {claim["id"]: claim for claim in json.loads((workspace.path / "reports/claims.json").read_text())}


def test_smoke_gives_every_result(smoke):
    smoke.assert_whole("vib", "views", "ei")
    for study, columns in COLUMNS.items():
        assert set(columns.split()) <= set(smoke.table(study))
        assert smoke.table(f"{study}/runs")[["code", "device", "torch"]].notna().all(axis=None)
    sweep = smoke.table("vib").query("method == 'vib'").groupby("beta")[["rate_bits", "test_error"]].mean()
    assert (
        sweep["rate_bits"].is_monotonic_decreasing
        and sweep["test_error"].min() < 0.12
        and sweep["test_error"].iloc[-1] > 0.7
    )
    assert not re.search(r"WARNING|Traceback|\(pid=|ray::", smoke.output)


def test_the_first_page_lists_its_claims_with_figures_from_the_tables(smoke):
    first, found = pages(smoke)[0].replace(" ", ""), claims(smoke)
    assert {claim["study"] for claim in found.values()} == set(COLUMNS)
    assert all(claim["claim"].replace(" ", "") in first for claim in found.values() if claim["first_page"])
    assert found["vib-rate"]["claim"].replace(" ", "") not in first
    assert {claim["verdict"] for claim in found.values()} <= {"supported", "not supported", "inconclusive"}
    assert found["vib-rate"]["measured"].startswith(
        f"{smoke.table('vib').query('beta == 0')['rate_bits'].mean():.1f} bits ["
    )
    assert found["vib-collapse"]["verdict"] == "supported" and "Splitatrandomwithineachclass:3,000" in first


@pytest.mark.parametrize("study, runs", [("vib", 8), ("views", 24), ("ei", 12)])
def test_each_comparison_lists_its_runs_with_their_columns(smoke, study, runs):
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{smoke.path / 'mlflow.db'}")
    experiment = client.get_experiment_by_name(f"infosweep-{study}")
    (view,) = (json.loads(value) for tag, value in experiment.tags.items() if "sharedViewState" in tag)
    found = client.search_runs([experiment.experiment_id], view["searchFilter"])
    columns = {f"{kind}.`{name}`" for kind in ("params", "metrics") for name in getattr(found[0].data, kind)}
    assert len(found) == runs and {view["orderByKey"], *view["selectedColumns"]} <= columns


def test_mlflow_has_a_parent_for_each_sweep_with_curves_and_the_pdf(smoke):
    parents = smoke.query(
        "SELECT run_uuid, status, artifact_uri FROM runs JOIN tags USING (run_uuid) WHERE key = 'sweep'"
    )
    assert [status for _, status, _ in parents] == ["FINISHED"] * 3
    assert {value for (value,) in smoke.query("SELECT value FROM tags WHERE key = 'mlflow.parentRunId'")} == {
        p[0] for p in parents
    }
    assert len(list(smoke.path.glob("mlartifacts/*/*/artifacts/report.pdf"))) == 3
    run = "(SELECT run_uuid FROM runs WHERE name = 'vib β=0.1 seed 1')"
    assert smoke.query(f"SELECT value FROM params WHERE key = 'beta' AND run_uuid = {run}") == [("0.1",)]
    assert smoke.query(f"SELECT count(*) FROM metrics WHERE key = 'val_subset/error_mean_z' AND run_uuid = {run}") == [
        (10,)
    ]


def test_a_second_repro_does_nothing(smoke_copy):
    assert stages_run(smoke_copy.repro().stdout) == ["check"]


@pytest.mark.long
def test_adding_one_beta_trains_only_that_beta_even_after_a_move(smoke, smoke_copy):
    before = smoke_copy.stored()
    smoke_copy.set(vib__betas=[0, 0.001, 0.01, 0.1, 2.0])
    (smoke_copy.path / "pipeline.py").write_text(f"open({str(smoke_copy.path / 'ran')!r}, 'w')")  # the user's own
    assert (
        stages_run(smoke_copy.repro().stdout) == ["check", "vib", "report"] and not (smoke_copy.path / "ran").exists()
    )
    assert before.items() <= smoke_copy.stored().items() and len(smoke_copy.stored()) == len(before) + 2
    smoke_copy.assert_whole("vib", "views", "ei")
    assert all(uri.startswith(smoke_copy.path.as_uri()) for (uri,) in smoke_copy.query("SELECT artifact_uri FROM runs"))
    members = "SELECT count(*) FROM tags WHERE key = 'sweep_{}'"
    for workspace in (smoke, smoke_copy):
        name = json.loads((workspace.path / "metrics/vib.json").read_text())["vib_sweep"]
        assert smoke_copy.query(members.format(name)) == [(len(workspace.planned("vib")),)]
    assert "recommended_beta" in smoke_copy.run("dvc", "metrics", "show").stdout


@pytest.mark.long
def test_editing_a_figure_reruns_only_the_report_and_equal_tables_give_equal_bytes(smoke, smoke_copy, tmp_path):
    code = shutil.copytree(ROOT / "pipeline", tmp_path / "code" / "pipeline")
    for name, addition in (("report/vib_figures.py", "UNUSED = 1"), ("vib/train.py", "# only a comment")):
        (code / name).write_text((code / name).read_text() + addition + "\n")
    assert stages_run(smoke_copy.repro(PYTHONPATH=str(code.parent)).stdout) == ["check", "report"]
    assert (smoke_copy.path / "reports/report.pdf").read_bytes() == (smoke.path / "reports/report.pdf").read_bytes()


@pytest.mark.long
def test_figure_settings_rerun_only_the_report_and_experiments_can_be_compared(smoke_copy, tmp_path):
    run = smoke_copy.run
    run("git", "add", "--all")
    run("git", "commit", "--message", "Results")
    smoke_copy.set(report__figure_width=3.3, report__font="DejaVu Serif", report__format="png")
    assert stages_run(smoke_copy.repro().stdout) == ["check", "report"]
    figure = smoke_copy.path / "reports/figures/vib-sweep.png"
    assert Image.open(figure).width == 990 and b"DejaVuSerif" in figure.with_suffix(".pdf").read_bytes()

    run("dvc", "exp", "run", "--name", "fewer", "-S", "vib.betas=[0,1e-03,0.1]", "-S", "report.format=pdf")
    assert not figure.exists()
    drawn = json.loads(run("dvc", "plots", "diff", "HEAD", "fewer", "--json").stdout)
    assert not drawn.get("errors") and len(drawn["data"]) == 4
    points = drawn["data"]["reports/tables/plot-vib-error.csv"][0]["content"]["data"]["values"]
    assert Counter(point["rev"] for point in points) == {"HEAD": 3, "fewer": 2}
    run("infosweep", "compare", "HEAD", "fewer", "workspace")
    text = " ".join(page.extract_text() for page in pypdf.PdfReader(smoke_copy.path / "comparison.pdf").pages)
    assert all(part in text for part in ("vib.betas", "fewer", "test error", "probe accuracy", "EI of all", "Verdicts"))
    assert "views.steps" not in text
    assert "no experiment" in run("infosweep", "compare", "HEAD", "fewr", check=False).stderr
    assert "not replaced" in run("infosweep", "compare", "HEAD", "fewer", "-o", "params.yaml", check=False).stderr


def test_the_saved_ei_networks_are_the_measured_ones(smoke):
    network = ei.load(smoke.path / "results/ei/networks.safetensors")["iris relu seed 1"]
    rows = smoke.table("ei").query("network == 'iris' and activation == 'relu' and seed == 1 and step == 8000")
    np.testing.assert_allclose(ei.measure_model(network)["sensitivity"], rows["sensitivity"], atol=1e-6)
    assert rows["learned"].all() and not smoke.table("ei").query("shuffled")["learned"].any()


def test_stages_find_an_environment_that_is_not_active_or_say_so(smoke_copy, tmp_path):
    venv.create(tmp_path / "bare")
    dvc, path = shutil.which("dvc", path=smoke_copy.env["PATH"]), f"{tmp_path / 'bare/bin'}:/usr/bin:/bin"
    assert stages_run(smoke_copy.run(dvc, "repro", PATH=path, PYTHONPATH="").stdout) == ["check"]
    (smoke_copy.path / ".infosweep/python").unlink()
    assert "Activate its environment" in smoke_copy.run(dvc, "repro", check=False, PATH=path, PYTHONPATH="").stderr


def test_a_wrong_key_stops_the_run_before_any_training(smoke_copy):
    smoke_copy.set(vib__steps=301, ei__binz=8)
    done = smoke_copy.repro(check=False)
    assert done.returncode and stages_run(done.stdout) == ["check"] and "Traceback" not in done.stderr
    assert done.stderr.count("ei.binz is not a setting") == 1


@pytest.mark.long
def test_experiments_share_runs_and_results_travel_through_a_remote(smoke_copy, tmp_path):
    run = smoke_copy.run
    run("dvc", "remote", "add", "--default", "local", tmp_path / "remote")
    run("git", "add", "--all")
    run("git", "commit", "--message", "Results")
    before = smoke_copy.stored()
    add_files(smoke_copy)
    run("dvc", "exp", "run", "prepare")  # which checks out by force
    run("dvc", "exp", "run", "--queue", "--name", "fewer", "-S", "vib.betas=[0,1e-03]", "vib")
    run("dvc", "exp", "run", "--run-all")
    shown = pd.read_csv(io.StringIO(run("dvc", "exp", "show", "--csv").stdout), dtype={"vib_sweep": str})
    shown = shown.set_index(shown["Experiment"].fillna(shown["rev"]))
    assert shown.loc["fewer", "recommended_beta"] <= 1e-3 and smoke_copy.stored() == before
    names = {name for (name,) in smoke_copy.query("SELECT name FROM runs WHERE name LIKE 'vib sweep%'")}
    fewer, whole = shown.loc[["fewer", "workspace"], "vib_sweep"]
    assert names == {f"vib sweep {fewer} fewer", f"vib sweep (current) {whole}"} and files_are_whole(smoke_copy)

    run("dvc", "push")
    run("git", "clone", ".", tmp_path / "clone")
    clone = Workspace(tmp_path / "clone")
    clone.run("dvc", "pull")
    assert stages_run(clone.repro().stdout) == ["check"] and pages(clone) == pages(smoke_copy)
    assert not (clone.path / MINE[1]).exists()

    # Runs that only a commit still uses are no garbage.
    run("dvc", "exp", "apply", "fewer")
    assert "Nothing to remove" in run("infosweep", "gc", "--yes").stdout and files_are_whole(smoke_copy)


@pytest.mark.long
def test_the_ui_serves_the_runs_even_once_the_database_is_deleted(smoke_copy):
    (smoke_copy.path / "mlflow.db").unlink()
    assert stages_run(smoke_copy.repro().stdout) == ["check"]
    smoke_copy.assert_whole("vib", "views", "ei")
    port, opener = free_port(), urllib.request.build_opener(urllib.request.ProxyHandler({}))
    server = smoke_copy.start("infosweep", "ui", "--port", str(port))
    ((run,),) = smoke_copy.query("SELECT run_uuid FROM runs WHERE name LIKE 'vib sweep%'")

    def fetch():
        try:
            return opener.open(f"http://127.0.0.1:{port}/get-artifact?path=report.pdf&run_uuid={run}").read()
        except OSError:
            return None

    try:
        assert wait_until(fetch, 60) == (smoke_copy.path / "reports/report.pdf").read_bytes()
    finally:
        for process in smoke_copy.processes():
            process.kill()
        server.communicate()


@pytest.mark.long
def test_own_table_with_awkward_names_and_an_own_family(tmp_path):
    random = np.random.default_rng(0)
    y = np.repeat(np.arange(4), 60)
    table = pd.DataFrame(random.normal(size=(240, 4)) + 4 * np.eye(4)[y], columns=NAMES)
    table = table.assign(**{"#let row": range(240), "Species ": np.array(NAMES)[y]})
    (tmp_path / "mine.csv").write_text("My data\n" + table.to_csv(index=False, sep=";", decimal=","), "utf-8-sig")
    family = "views.custom.shake={function: 'my_views.py:shake', settings: [0.5]}"
    study = Workspace.init(
        tmp_path / "study",
        family,
        "ei.networks.mnist-deep.activations=[]",
        "ei.networks.mnist.hidden=[32,32]",
        "ei.networks.mnist.checkpoints=1",
        "ei.networks.mnist.control=false",
        options=("--data", "mine.csv", "--label", "species"),
    )
    example = re.search(r"```python\n(# my_views.py.*?)```", (ROOT / "docs/views.md").read_text(), re.DOTALL)[1]
    (study.path / "my_views.py").write_text(example)
    study.repro()

    text = " ".join(pages(study))
    assert all(name in text for name in [*NAMES, "#let row", "240 examples", "patch"]) and "MNIST" not in text
    figure = pypdf.PdfReader(study.path / "reports/figures/vib-ellipses.pdf").pages[0].extract_text()
    assert "x_1" not in figure.replace("$x_1$", "")
    assert set(study.table("vib/classes")["class"]) == {"$x_1$", "#import", "'=SUM(A1)", "größe"}
    assert study.query("SELECT DISTINCT value FROM params WHERE key = 'classes'") == [
        (json.dumps(sorted(NAMES), ensure_ascii=False),)
    ]
    assert set(study.table("views")["family"]) == {"noise", "known", "mask", "columns", "shake"}
    model = vib.load(study.path / "results/vib/model.safetensors")
    assert np.mean(model.predict(table) == table["Species "]) > 0.9
    np.testing.assert_allclose(model.predict_proba(tmp_path / "mine.csv"), model.predict_proba(table), atol=1e-6)

    before = study.stored()
    (study.path / "my_views.py").write_text(example.replace("setting *", "2 * setting *"))
    assert stages_run(study.repro("views").stdout) == ["check", "views"] and len(study.stored()) == len(before) + 2
    (tmp_path / "mine.csv").write_text(table.assign(**{"Species ": "a"}).to_csv())
    assert "a single class" in study.repro(check=False).stderr


@pytest.mark.long
def test_a_diverged_run_is_shown_and_never_averaged_in(tmp_path):
    study = Workspace.init(tmp_path / "study", *VIB_ONLY, "vib.betas=[0.001, 1.0e+38]")
    assert "2 runs diverged" in study.repro().stdout
    broken = study.table("vib").query("beta > 1")
    assert broken["diverged"].all() and broken["test_error"].isna().all() and len(broken) == 2
    assert study.query("SELECT count(*) FROM runs WHERE name LIKE '%(diverged)'") == [(2,)]
    assert "2 diverged" in pages(study)[0] and "Switched off: views, ei" in pages(study)[0]
    study.assert_whole("vib")


def test_init_overwrites_nothing_and_leaves_nothing_after_an_error(smoke, tmp_path):
    assert "exists already" in smoke.run("infosweep", "init", ".", check=False).stderr
    assert (
        "vib.step is not" in smoke.run("infosweep", "init", tmp_path / "new", "--set", "vib.step=1", check=False).stderr
    )
    assert not (tmp_path / "new").exists()


@pytest.mark.long
def test_a_brief_sweep_starts_no_ray_and_gives_the_same_runs(smoke, tmp_path):
    study = Workspace.init(tmp_path / "study", "cluster.brief_seconds=60")
    study.repro("vib")
    study.assert_whole("vib")
    pd.testing.assert_frame_equal(study.table("vib"), smoke.table("vib"), atol=1e-4, rtol=1e-4)
    assert study.table("vib/runs")["node"].isna().all() and smoke.table("vib/runs")["node"].notna().all()


@pytest.mark.parametrize(
    "modules, unwanted",
    [
        ("pipeline.cli, pipeline.check", "torch pandas pydantic"),
        (
            "pipeline.ei, pipeline.mi, pipeline.vib.study, pipeline.views.study, pipeline.ei.runs",
            "ray mlflow dvc pydantic sklearn scipy matplotlib safetensors",
        ),
    ],
)
def test_imports_stay_light(modules, unwanted):
    loaded = subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert not set(unwanted.split()) & set(loaded.stdout.split())
