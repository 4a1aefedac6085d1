"""No file that infosweep did not write is deleted or replaced."""

import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from ruamel.yaml import YAML
from sklearn.datasets import load_wine
from workspaces import ROOT, VIB_ONLY, Workspace, stages_run

from pipeline import vib
from pipeline.errors import UserError
from pipeline.layout import store_folder
from pipeline.pack.random import Draws
from pipeline.sweep.store import Store
from pipeline.workspace import params
from pipeline.workspace.create import create
from pipeline.workspace.migration import complete
from pipeline.workspace.outputs import OUTPUTS, drafting, ignore_rules, publish

FORMAT_1 = "04f7240"
MINE = (
    "results/notes.txt",
    "results/vib/notes.csv",
    "reports/figures/vib-sweep copy.pdf",
    "data/prepared/mine/a.npz",
    "data/a.csv",
    "reports/a.txt",
    "reports/figures/vib-plane.png",
)


def add_files(study):
    for name in MINE:
        (study.path / name).parent.mkdir(parents=True, exist_ok=True)
        (study.path / name).write_text(name)


def files_are_whole(study):
    return all((study.path / name).read_text() == name for name in MINE)


@pytest.mark.parametrize(
    "name", ["reports/figures/a.png", "data/prepared/a.csv", "reports/report.pdf", "metrics/vib.json", "mlflow.db"]
)
def test_init_refuses_a_project_that_uses_its_places(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = list(tmp_path.rglob("*"))
    with pytest.raises(UserError, match="exists already"):
        create(tmp_path, "smoke", [], {})
    assert list(tmp_path.rglob("*")) == before


def test_dvc_is_told_of_every_output_and_clears_none():
    stages = YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"]
    for name, outputs in OUTPUTS.items():
        entries = [
            pair for entry in (*stages[name]["outs"], *stages[name].get("metrics", [])) for pair in entry.items()
        ]
        assert [Path(path) for path, options in entries if options["persist"]] == outputs
    assert set(ignore_rules()) <= set((ROOT / ".dvcignore").read_text().splitlines())


def test_top_level_keys_that_params_lack_are_appended_at_their_defaults(tmp_path):
    (path := tmp_path / "params.yaml").write_text("seeds: [7] # mine")
    before = params.load(path)
    complete(tmp_path)
    assert params.load(path) == before and path.read_text().startswith("seeds: [7] # mine\n")
    assert set(YAML(typ="safe").load(path)) == {"seeds", "precision", "data", "vib", "views", "ei", "report"}


def test_a_folder_of_tables_that_the_user_already_keeps_is_hidden_from_neither_git_nor_dvc(tmp_path):
    (tmp_path / "reports/tables").mkdir(parents=True)
    (tmp_path / "params.yaml").write_text("seeds: [7]")
    for listed in ("stages: {}", (ROOT / "dvc.yaml").read_text()):
        (tmp_path / "dvc.yaml").write_text(listed)
        complete(tmp_path)
        hidden = ["/tables" in (tmp_path / name).read_text() for name in (".dvcignore", "reports/.gitignore")]
        assert hidden == ["reports/tables" in listed] * 2


def test_publishing_clears_our_stale_files_and_refuses_an_edited_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(*names):
        with drafting() as draft:
            (draft / "results/vib").mkdir(parents=True)
            for name in names:
                (draft / "results/vib" / name).write_text(f"{name} of {len(names)}")
            publish(draft, "vib")

    write("runs.csv", "vae.csv")
    write("runs.csv")
    assert [path.name for path in tmp_path.glob("results/vib/*")] == ["runs.csv"]
    Path("results/vib/runs.csv").write_text("with my remarks")
    with pytest.raises(UserError, match=r"did not write results/vib/runs\.csv"):
        write("runs.csv", "vae.csv")
    assert [path.read_text() for path in tmp_path.glob("results/vib/*")] == ["with my remarks"]
    with pytest.raises(RuntimeError, match="must be listed"):
        write("new.csv")


@pytest.mark.long
def test_a_workspace_of_format_1_opens_whole_and_loses_no_file(tmp_path, monkeypatch):
    released = subprocess.run(["git", "archive", FORMAT_1], cwd=ROOT, capture_output=True)
    if released.returncode:
        pytest.skip("needs the project's history")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=released.stdout, check=True)
    # It drew noise step by step. Given the blocks that are drawn now, its figures must come out again exactly.
    training, block = tmp_path / "pipeline/vib/train.py", f"({Draws.VALUES_AT_ONCE} // math.prod(shape))"
    in_blocks = f'normal("z", step // {block}, {block}, *shape)[:, step % {block}]'
    training.write_text(training.read_text().replace('normal("z", step, *shape)', in_blocks))
    wine = load_wine(as_frame=True).frame
    (study := Workspace(tmp_path / "study")).path.mkdir()
    wine.to_csv(study.path / "wine.csv", index=False)
    sets = [word for text in (*VIB_ONLY[:-1], "vib.betas=[0.001, 0.1]", "precision=fp32") for word in ("--set", text)]
    options = ("--preset", "smoke", "--data", "wine.csv", "--label", "target", *sets)
    study.run("infosweep", "init", ".", *options, PYTHONPATH=str(tmp_path))
    study.repro(PYTHONPATH=str(tmp_path))
    stored, tracked, table = study.stored(), study.tracked(), study.table("vib")
    artifacts = {path: path.read_bytes() for path in study.path.glob("mlartifacts/**/*.*")}
    model = vib.load(study.path / "results/vib/model.safetensors")
    assert (model.predict(study.path / "wine.csv") == wine["target"].astype(str)).mean() > 0.9

    shutil.copytree(study.path, tmp_path / "released")

    add_files(study)
    study.set(vib__keep="last")  # the changelog's step for the earlier training
    assert "Run the command again" in study.repro(check=False).stderr and files_are_whole(study)
    assert "vib" in stages_run(study.repro().stdout) and files_are_whole(study)
    assert "plot-vib-error.csv" in str(YAML(typ="safe").load(study.path / "dvc.yaml")["plots"])
    pd.testing.assert_frame_equal(study.table("vib")[table.columns], table, atol=1e-5)
    assert set(tracked) <= set(study.tracked())
    assert len(artifacts) == 3 and all(path.read_bytes() == content for path, content in artifacts.items())
    study.run("infosweep", "compare", tmp_path / "released", "workspace")
    monkeypatch.chdir(study.path)
    assert stored.items() <= study.stored().items() and all(
        Store(store_folder("vib")).get(key).metrics for key in stored
    )

    # The data is in no commit, and then it is no longer wanted.
    study.run("dvc", "exp", "run", "--temp", "-S", "data.seed=1", "prepare")
    study.set(data__path="")
    assert "5,000 examples" in study.repro("prepare").stdout and files_are_whole(study)
