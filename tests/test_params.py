import pytest

from pipeline import params
from pipeline.errors import UserError
from pipeline.fingerprint import closure, code_fingerprint
from pipeline.workspace.create import preset_params

NESTED = ", ".join(f"&a{depth + 1} [{f'*a{depth},' * 9}]" for depth in range(12))


@pytest.mark.parametrize("preset, steps", [("smoke", 300), ("default", "auto"), ("paper", 34200)])
def test_presets_are_valid(preset, steps):
    assert params.checked(preset_params(preset))["vib"]["steps"] == steps


@pytest.mark.parametrize(
    "assignment, message",
    [
        ("vib.beta=[1]", "vib.beta is not a setting. Did you mean betas"),
        ("ei.networks.iris.hiden=[3]", "ei.networks.iris.hiden is not a setting. Did you mean hidden"),
        ("views.families.crops=[1]", "Did you mean crop"),
        ("vib.steps=many", "vib.steps: .*'many'"),
        ("vib.batch=true", "vib.batch: "),
        ("vib.betas=[0.1, -1]", r"vib.betas\[1\]: .*greater than or equal to 0"),
        ("vib.betas=[.nan]", r"vib.betas\[0\]: .*finite"),
        ("vib.betas=[0.001, 1e-3]", "vib.betas: 0.001 is listed twice"),
        ("vib.baselines.dropout=[1]", r"vib.baselines.dropout\[0\]"),
        ("views.families.colour=[cmyk]", r"views.families.colour\[0\]"),
        ("views.custom.crop={function: 'a:b', settings: [1]}", "custom.crop takes the name"),
        ("seeds=[]", "seeds: "),
        ("vib.hidden=[16384,16384,16384]", "vib.hidden: .*536,870,912 weights"),
        ("ei.edge.points=1000000000", "ei.edge.points: .*100001"),
        pytest.param(f"seeds={list(range(1001))}", "seeds: .*at most 1000", id="1,001 seeds"),
        pytest.param(f"seeds={list(range(30_000))}", "characters, and the limit", id="30,000 seeds"),
        pytest.param(f"seeds=[&a0 [1], {NESTED}]", "aliases stand for more", id="nested anchors"),
        ("seeds=&a [*a]", "aliases stand for more"),
        ("data={}", "data.mnist is missing"),
        ("cluster.address=ray://head:10001", "cluster: address.*infosweep launch"),
    ],
)
def test_one_message_names_the_key(assignment, message):
    with pytest.raises(UserError, match=message) as caught:
        params.checked(preset_params("default", [assignment]))
    assert "\n" not in str(caught.value)


def test_params_without_the_optional_keys_mean_plain_adam_and_xavier():
    written = preset_params("default")
    del written["vib"]["second_momentum"], written["vib"]["initial_scale"]
    settings = params.checked(written)["vib"]
    assert (settings["second_momentum"], settings["initial_scale"]) == (0.999, 1.0)


def test_too_many_runs_are_refused():
    with pytest.raises(UserError, match="seeds and vib make 225,000 runs"):
        params.checked(preset_params("default", [f"seeds={list(range(1000))}", f"vib.betas={list(range(200))}"]))


def test_a_number_as_dvc_writes_it_is_a_number():
    assert params.checked(preset_params("default", ["vib.learning_rate=1e-05"]))["vib"]["learning_rate"] == 1e-5


def test_a_fingerprint_follows_code_and_imports_but_not_words(tmp_path):
    def fingerprint(main, imported):
        (tmp_path / "mine.py").write_text(main)
        (tmp_path / "other.py").write_text(imported)
        return code_fingerprint("mine", tmp_path)

    first = fingerprint("import torch\nfrom other import a\ndef f(): return a", "a = 1")
    assert first == fingerprint(
        '"""Docs."""\nimport torch  # why\nfrom other import a\n\ndef f():\n    "More."\n    return a', "a=1"
    )
    assert first != fingerprint("import torch\nfrom other import a\ndef f(): return a", "a = 2")


def test_a_fingerprint_follows_a_users_package(tmp_path):
    (tmp_path / "kit").mkdir()
    for name, code in {"mine.py": "from kit import a", "kit/__init__.py": "from .b import a", "kit/b.py": ""}.items():
        (tmp_path / name).write_text(code)
    assert set(closure("mine", tmp_path)) == {"mine", "kit", "kit.b"}


def test_a_studys_key_covers_its_maths_and_no_figure_or_plan():
    modules = set(closure("pipeline.vib.runs"))
    assert {"pipeline.vib.train", "pipeline.pack.adam", "pipeline.mi.encoder_bounds"} <= modules
    assert not any(
        name.startswith(("pipeline.report", "pipeline.ei", "pipeline.views", "pipeline.vib.study")) for name in modules
    )
    assert "pipeline.report.vib_figures" in closure("pipeline.report.build")
