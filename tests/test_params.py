import json
import shutil

import pytest
from workspaces import ROOT

from pipeline import fingerprint
from pipeline.errors import UserError
from pipeline.fingerprint import closure, code_fingerprint
from pipeline.layout import TEMPLATE
from pipeline.settings import plain
from pipeline.workspace import params
from pipeline.workspace.create import preset_params
from pipeline.workspace.pipeline_files import pipeline_files
from pipeline.workspace.yaml_text import read_yaml

NESTED = ", ".join(f"&a{depth + 1} [{f'*a{depth},' * 9}]" for depth in range(12))


@pytest.mark.parametrize("preset, steps", [("smoke", 300), ("default", "auto"), ("paper", 34200)])
def test_presets_are_valid(preset, steps):
    assert params.checked(preset_params(preset)).studies["vib"].steps == steps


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
        ("views.custom.own={settings: [1]}", "views.custom.own.function is missing"),
        ("cluster.address=ray://head:10001", "cluster: address.*infosweep launch"),
    ],
)
def test_one_message_names_the_key(assignment, message):
    with pytest.raises(UserError, match=message) as caught:
        params.checked(preset_params("default", [assignment]))
    assert "\n" not in str(caught.value)


def test_params_yaml_holds_the_defaults_and_a_missing_key_takes_its_own():
    text = (ROOT / "params.yaml").read_text()
    written, defaults = read_yaml(text, ""), params.defaults()
    shown, whole = (side["ei"].pop("networks")["own"] for side in (written, defaults))  # the others leave out defaults
    assert text == (TEMPLATE / "params.yaml").read_text() and written == defaults and shown == whole
    assert params.load(ROOT / "params.yaml") == params.checked({}) == params.checked({"vib": {"attacks": {}}})
    # To the letter, as 0 and 0.0 would give two keys.
    parsed = {name: plain(block) for name, block in params.load(ROOT / "params.yaml").studies.items()}
    assert all(json.dumps(block) == json.dumps(params.defaults()[name]) for name, block in parsed.items())


def test_the_checkout_has_the_files_that_init_writes_and_no_link():
    assert all((ROOT / name).read_text() == text for name, text in pipeline_files().items())
    assert not [path for path in (ROOT / "pipeline").rglob("*") if path.is_symlink()]


def test_too_many_runs_are_refused():
    with pytest.raises(UserError, match="seeds and vib make about 232,000 runs"):
        params.checked(preset_params("default", [f"seeds={list(range(1000))}", f"vib.betas={list(range(200))}"]))


def test_a_number_as_dvc_writes_it_is_a_number():
    assert params.checked(preset_params("default", ["vib.learning_rate=1e-05"])).studies["vib"].learning_rate == 1e-5


def test_a_fingerprint_follows_code_and_imports_but_not_words(tmp_path):
    def of(main, imported):
        (tmp_path / "mine.py").write_text(main)
        (tmp_path / "other.py").write_text(imported)
        return code_fingerprint("mine", tmp_path)

    first = of("import torch\nfrom other import a\ndef f(): return a", "a = 1")
    assert first == of(
        '"""Docs."""\nimport torch  # why\nfrom other import a\n\ndef f():\n    "More."\n    return a', "a=1"
    )
    assert first != of("import torch\nfrom other import a\ndef f(): return a", "a = 2")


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


@pytest.mark.parametrize("line", ["from pipeline.mi import estimate", "from pipeline import mi", "import pipeline.mi"])
@pytest.mark.parametrize("module", ["mine", "pipeline.added"])
def test_a_fingerprint_follows_a_re_export(tmp_path, monkeypatch, line, module):
    monkeypatch.setattr(fingerprint, "PACKAGE", shutil.copytree(ROOT / "pipeline", tmp_path / "pipeline"))
    (tmp_path / f"{module.replace('.', '/')}.py").write_text(line)
    before = code_fingerprint(module, tmp_path)
    (paired := tmp_path / "pipeline/mi/paired.py").write_text(paired.read_text() + "CHANGED = 1")
    assert code_fingerprint(module, tmp_path) != before
