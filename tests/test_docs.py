"""The Python examples in the docs run, and do what their text says."""

import re

import pytest
import torch
from workspaces import ROOT


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def run(code):
    torch.manual_seed(0)
    exec(code, names := {})
    return names


def test_the_saved_model_loads_and_predicts(smoke, monkeypatch):
    monkeypatch.chdir(smoke.path)
    assert run(examples("vib.md")[0])["model"].classes == list("0123456789")


def test_the_other_saved_results_open(smoke, monkeypatch):
    monkeypatch.chdir(smoke.path)
    views = run(examples("views.md")[0])
    assert views["first"].shape == views["second"].shape and len(views["model"].encode(views["digits"])) == 3
    assert len(run(examples("ei.md")[1])["networks"]) == 12
    compared = run(examples("report.md")[0])
    assert compared["tight"].values.shape == (2, 1000) and compared["loose"].mean < 0.15


def test_the_bottleneck_in_a_plain_model():
    names = run(examples("vib.md")[1])
    assert (names["head"](names["z"]).argmax(1) == names["y"]).float().mean() > 0.95 and names["rate"].mean() < 15


def test_estimate():
    assert run(examples("mi.md")[0])["result"].bits == pytest.approx(1.5, abs=0.1)


def test_the_information_plane():
    first, last = run(examples("mi.md")[1])["plane"].itertuples()
    assert first.ixt_upper > first.ixt_lower > last.ixt_upper > last.ity and first.ity > last.ity


def test_ei():
    assert run(examples("ei.md")[0])["found"].ei_stderr <= 0.01


def test_ei_of_a_model_and_through_training(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table, tracker = (run(code)[name] for code, name in zip(examples("ei-models.md"), ("table", "tracker")))
    assert table["ei"].gt(10).all() and list(table["activation"]) == ["none", "none", "gelu"]
    assert tracker.table["step"].max() == 128 and (tmp_path / "ei.png").exists()


def test_a_study_from_python(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (
        run(examples("python.md")[0])["result"].table["probe_accuracy"].max() > 0.9
        and (tmp_path / "views.pdf").exists()
    )


def test_an_own_module(tmp_path, monkeypatch):
    models, study = examples("own-models.md")
    (tmp_path / "models.py").write_text(models)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    names = run(study)
    assert (names["model"].predict(names["digits"].images) == names["digits"].target.astype(str)).mean() > 0.95


@pytest.mark.long
def test_the_readme():
    assert run(examples("../README.md")[0])["result"].table["test_error"].min() < 0.06
