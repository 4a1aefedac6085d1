"""`run_study`, in the caller's process."""

import io
import json
import pickle
import random
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pypdf
import pytest
import torch
from matplotlib.figure import Figure
from sklearn.datasets import load_digits, load_wine, make_classification
from workspaces import ROOT, Workspace

from pipeline import run_study, vib
from pipeline.errors import UserError
from pipeline.scores import Scores

X, Y = load_wine(return_X_y=True, as_frame=True)
QUICK = {"seeds": [0, 1], "baselines": {}, "betas_2d": [], "betas_vae": [], "hidden": [32], "steps": 150}
QUICK |= {"learning_rate": 0.01, "classical": [], "attacks": {"epsilons": []}, "inputs": False}
VIEWS = {"seeds": [0], "families": {}, "steps": 5, "hidden": 8}
ALONE = """
import os, random, sys, warnings
import numpy as np, torch
import pipeline
sys.path.insert(0, os.getcwd())  # as for a script

def state():
    generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    tiny = float(torch.tensor(1e-40) * 1)  # 0 once denormals are flushed
    return dict(os.environ), torch.get_num_threads(), generators, tiny, list(sys.path)

def shake(x, setting, generator):
    return x + setting * torch.randn_like(x), x * float(np.random.rand())

x = np.random.default_rng(0).normal(size=(200, 4))
y, before = x[:, 0] > 0, state()
small = {"seeds": [0], "groups": np.arange(200) // 2}
results = [
    pipeline.run_study("vib", x, y, betas=[0.01], hidden=[8], steps=5, **small),
    pipeline.run_study("views", x, y, steps=5, custom={"own": {"function": shake, "settings": [1]}}, **small),
    pipeline.run_study("ei", x, y, networks={"own": {"hidden": [3], "steps": 1500, "checkpoints": 1}},
                       population={"width": [3], "depth": [1], "steps": 5}, **small),
]
assert all(result.claims for result in results)
assert not {"ray", "mlflow", "dvc", "pydantic", "matplotlib", "typst"} & set(sys.modules)
import matplotlib
style = dict(matplotlib.rcParams)
assert all(result.figures and result.report(f"{number}.pdf") for number, result in enumerate(results))
assert state() == before and dict(matplotlib.rcParams) == style and sorted(os.listdir()) == ["0.pdf", "1.pdf", "2.pdf"]
assert not {"ray", "mlflow", "dvc", "pydantic"} & set(sys.modules)
"""


def first_page(path):
    return " ".join(pypdf.PdfReader(path).pages[0].extract_text().split())


@pytest.mark.long
def test_every_study_runs_without_the_stack_and_leaves_the_process_as_it_was(tmp_path):
    inherited = {name: value for name, value in Workspace(tmp_path).env.items() if not name.startswith("KMP_")}
    done = subprocess.run([sys.executable, "-c", ALONE], cwd=tmp_path, env=inherited, capture_output=True, text=True)
    assert done.returncode == 0 and not done.stderr, done.stderr


def test_a_result_has_tables_claims_figures_a_model_and_a_report(tmp_path):
    with torch.no_grad():  # the caller's modes do not reach the training
        result = run_study("vib", X.assign(kind=Y), "kind", betas=np.array([0.001, 5]), **QUICK)
    assert len(pickle.loads(pickle.dumps(result)).table) == 4
    errors = result.table.groupby("beta")["test_error"].mean()
    assert errors[0.001] < 0.1 and errors[5] > 0.4 and len(result.tables["runs"]) == 4
    result.table["rate_bits"] *= -1  # the caller's own copy
    assert {claim["id"]: claim["verdict"] for claim in result.claims}.keys() == {
        "vib-rate",
        "vib-middle",
        "vib-collapse",
    }
    assert result.claims[0]["gaps"][0]["mean"] > 1
    assert isinstance(result.figures["sweep"], Figure) and "Use β = 0.001" in repr(result)
    (tmp_path / "model").write_bytes(result.files["model.safetensors"])
    assert np.mean(vib.load(tmp_path / "model").predict(X) == Y.astype(str)) > 0.9
    for _ in range(2):
        assert "Use β = 0.001" in first_page(result.report(tmp_path / "report.pdf"))
    with pytest.raises(UserError, match="not replaced"):
        result.report(tmp_path / "model")


def test_a_second_call_trains_only_what_is_new(tmp_path, capsys):
    first = run_study("vib", X, Y, betas=[0.001], folder=tmp_path, **QUICK)
    second = run_study("vib", X, Y, betas=[0.001, 0.1], folder=tmp_path, **QUICK)
    assert "4 runs, 2 in the store, 2 to compute" in capsys.readouterr().out
    pd.testing.assert_frame_equal(second.table[:2], first.table)
    run_study("vib", X.assign(ash=X["ash"] ** 2), Y, betas=[0.001], folder=tmp_path, **QUICK)
    assert "0 in the store" in capsys.readouterr().out


def test_a_function_is_in_the_key_with_all_that_it_uses(tmp_path, capsys, monkeypatch):
    def computed(source, **names):
        exec(source, names)
        run_study("views", X, Y, custom={"own": {"function": names["f"], "settings": [1]}}, folder=tmp_path, **VIEWS)
        return int(re.search(r"(\d+) to compute", capsys.readouterr().out)[1])

    source = "def g(x): return x * GAIN\ndef f(x, setting, generator): return x, g(x)"
    assert [computed(source, GAIN=gain) for gain in (2, 2, 3)] == [3, 0, 1]
    assert computed("# why\n" + source, GAIN=2) == 0 and computed(source.replace("*", "+"), GAIN=2) == 1
    assert [computed(source, GAIN=torch.full((13,), gain)) for gain in (2.0, 2.0, 3.0)] == [1, 0, 1]
    assert [computed(f"{source}\nf.gain = {gain}", GAIN=2) for gain in (1, 1, 2)] == [1, 0, 1]
    (tmp_path / "mine.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    for module, again in (("math", 0), ("mine", 1)):
        assert [computed(f"def f(x, *_):\n import {module}\n return x, x") for _ in range(2)] == [1, again]


def test_the_callers_float_type_and_random_state_do_not_reach_a_run():
    def own(x, setting, generator):
        return x, x * random.random()

    def table():
        return run_study("views", X, Y, custom={"own": {"function": own, "settings": [1]}}, **VIEWS).table

    expected = table()
    random.seed(1)
    torch.set_default_dtype(torch.float64)
    try:
        assert table().equals(expected) and torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_networks_keep_their_rows_and_roles_in_any_order():
    small = {"steps": 20, "checkpoints": 1}
    networks = {"thin": {"hidden": [2]}, "a": {"hidden": [2, 2], "control": True}, "twin": {"hidden": [2, 2]}}
    networks = {name: own | small for name, own in networks.items()}
    result = run_study("ei", X, Y, seeds=[0], tolerance=0.1, networks=networks, population={"enabled": False})
    assert list(result.table["network"].unique()) == ["thin", "a", "a-shuffled", "twin"]
    assert list(result.tables["networks"]["role"]) == ["shallower", "main", "control", "main"]


def test_groups_stay_together_and_images_stay_images(capsys):
    digits = load_digits()
    result = run_study(
        "views", digits.images, digits.target, groups=np.arange(1797) // 50, **VIEWS | {"families": {"crop": [0.1]}}
    )
    assert "one group stay in one split (36 distinct)" in capsys.readouterr().out and len(result.table) == 1


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda: run_study("vibe", X, Y), "Known: vib, views, ei"),
        (lambda: run_study("vib", X, Y, beta=[1]), "beta is not a setting. Did you mean betas"),
        (lambda: run_study("vib", X, Y, seeds=3), "seeds: must be a list"),
        (lambda: run_study("vib", X, data={"task": "classify"}), "needs labels"),
        (lambda: run_study("vib", X, Y[1:]), "one value for each of the 178"),
        (lambda: run_study("vib", X, Y[::-1]), "different indexes"),
        (lambda: run_study("vib", X[1:], Y[:-1][::-1].to_frame()), "different indexes"),
        (lambda: run_study("vib", [[1, 2], [3]], [0, 1]), "of one shape"),
        (lambda: run_study("views", X, Y, custom={"a": {"function": "no.py:f", "settings": [1]}}), r"no no\.py"),
        (lambda: run_study("vib", X, "kind"), "no column named 'kind'"),
        (lambda: run_study("views", X, Y, families={"crop": [1]}), "nothing to run"),
    ],
)
def test_a_wrong_call_names_its_cause(call, cause):
    with pytest.raises(UserError, match=cause):
        call()


@pytest.mark.long
def test_a_fourth_study_is_one_folder_and_one_line_and_runs_through_both_executors(tmp_path):
    package = shutil.copytree(ROOT / "pipeline", tmp_path / "code" / "pipeline")
    shutil.copytree(ROOT / "tests" / "centroids", package / "centroids")
    registry = package / "studies.py"
    registry.write_text(registry.read_text().replace('"pipeline.ei",\n', '"pipeline.ei",\n    "pipeline.centroids",\n'))
    X.assign(y=Y).to_csv(tmp_path / "wine.csv", index=False)

    study = Workspace(tmp_path)
    study.env["PYTHONPATH"] = str(package.parent)
    off = [word for name in ("vib", "views", "ei") for word in ("--set", f"{name}.enabled=false")]
    study.run("infosweep", "init", "study", "--data", "wine.csv", "--label", "y", *off)
    study.path /= "study"
    study.repro()
    study.assert_whole("centroids")
    here = (
        "import pandas, pipeline; result = pipeline.run_study('centroids', pandas.read_csv('../wine.csv'), 'y'); "
        "result.table.to_csv('here.csv', index=False); result.report('here.pdf')"
    )
    study.run("python", "-c", here)
    pd.testing.assert_frame_equal(pd.read_csv(study.path / "here.csv"), study.table("centroids"))
    assert all("More examples help" in first_page(study.path / name) for name in ("here.pdf", "reports/report.pdf"))


TINY = {
    "vib": QUICK
    | {"seeds": [0, 1, 2], "betas": [0, 0.01, 2], "classical": ["linear", "trees"], "baselines": {"none": [0]}},
    "views": {
        "families": {"noise": [0, 0.1, 0.5, 3], "known": [0, 1, 9], "mask": [0.1, 0.3, 0.9]},
        "steps": 30,
        "hidden": 16,
    },
    "ei": {"networks": {"own": {"hidden": [4], "steps": 3000, "checkpoints": 3, "control": True}}, "tolerance": 0.1}
    | {"population": {"enabled": False}},
}


@pytest.mark.parametrize("study", TINY)
def test_on_pure_noise_nothing_is_learned_recommended_or_supported(study, tmp_path):
    random = np.random.default_rng(0)
    result = run_study(study, random.normal(size=(1000, 6)), random.random(1000) < 0.3, **TINY[study])
    assert "Nothing was learned" in first_page(result.report(tmp_path / "noise.pdf")) and len(result.claims) > 2
    assert {claim["id"] for claim in result.claims if claim["verdict"] != "inconclusive"} <= {"vib-rate"}
    assert not any("recommended" in name for name in json.loads(result.files["sweep.json"])["headline"])


def test_intervals_follow_the_groups_and_uneven_classes_get_balanced_accuracy():
    random, people = np.random.default_rng(0), np.arange(3000) // 30
    traits = random.normal(size=(100, 3))
    x, y = (
        (traits[people] + 0.01 * random.normal(size=(3000, 3))),
        (traits[:, 0] + random.normal(0, 0.3, 100) > 0.7)[people],
    )
    result = run_study("vib", x, y, groups=people, betas=[0.01], **QUICK | {"seeds": range(5), "classical": ["linear"]})
    with np.load(io.BytesIO(result.files["outcomes.npz"])) as file:
        scores = Scores(dict(file))
    error = scores.of(result.table, "test_error")
    assert error.mean == pytest.approx(result.table["test_error"].mean()) and len(np.unique(error.groups)) == 20
    assert error.interval.high > 0.1 + replace(error, groups=None).interval.high
    assert result.table["test_balanced_accuracy"].mean() == pytest.approx(scores.balanced(result.table, 1 - error).mean)


def test_a_choice_at_the_edge_of_its_grid_is_flagged_beside_the_baselines():
    x, y = make_classification(1500, 6, n_informative=4, weights=[0.8], class_sep=2, random_state=0)
    answer = run_study(
        "vib", x, y, betas=[0.01], **QUICK | {"seeds": [0, 1, 2], "classical": ["linear", "trees"]}
    ).answer
    parts = (
        "Use β = 0.01",
        "balanced accuracy",
        "linear model",
        "boosted trees",
        "commonest class 20.",
        "largest of its grid",
    )
    assert all(part in answer for part in parts), answer


def test_a_coin_has_not_learned_where_the_commonest_class_changes_with_time():
    random, days = np.random.default_rng(0), np.arange(2000)
    table = pd.DataFrame(random.normal(size=(2000, 8))).assign(
        day=days, y=random.random(2000) < np.where(days < 1200, 0.46, 0.8)
    )
    result = run_study("vib", table, "y", betas=[0], data={"time": "day"}, **QUICK | {"seeds": [0, 1, 2]})
    assert result.answer.startswith("Nothing was learned")


def test_ei_names_what_did_not_learn_and_measures_wide_layers(tmp_path):
    x, y = make_classification(
        600, 20, n_informative=15, n_classes=12, n_clusters_per_class=1, class_sep=4, random_state=0
    )
    wide = {"hidden": [24], "steps": 1500, "checkpoints": 1, "initial_scale": 8}
    networks = {"wide": wide, "idle": {"hidden": [3], "steps": 1}}
    result = run_study("ei", x, y, networks=networks, seeds=[0, 1], tolerance=0.2, population={"enabled": False})
    assert "the wide network" in result.answer and "did not learn: idle sigmoid seed 0" in result.answer
    assert result.table["ei"].notna().all() and "volumes" in set(result.table["method"])
    assert "Not every seed of idle" in first_page(result.report(tmp_path / "ei.pdf"))
    assert all(not claim["gaps"] and claim["measured"].startswith("none") for claim in result.claims)
