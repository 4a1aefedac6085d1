import pathlib

import pandas as pd
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from typer.testing import CliRunner

from pipeline.cli import app
from pipeline.ei import measure_model


@pytest.mark.parametrize("name", ["weights.safetensors", "weights.pt"])
def test_ei_of_a_file_equals_that_of_the_model(tmp_path, name):
    torch.manual_seed(0)
    model = nn.Sequential(*(module for _ in range(6) for module in (nn.Linear(3, 3), nn.Tanh())))
    (save_file if name.endswith("tensors") else torch.save)(
        model.state_dict() | {"conv.weight": torch.ones(1, 1, 2)}, tmp_path / name
    )
    done = CliRunner().invoke(
        app, ["ei", str(tmp_path / name), "--activation", "tanh", "--csv", str(tmp_path / "ei.csv")]
    )
    table = pd.read_csv(tmp_path / "ei.csv")
    assert list(table["layer"]) == [0, 2, 4, 6, 8, 10] and "conv.weight" in done.output
    assert list(table["ei"]) == pytest.approx(list(measure_model(model)["ei"]))
    (tmp_path / "mine.csv").write_text("a,b\n")
    for target, code in (("ei.csv", 0), ("mine.csv", 1)):
        assert CliRunner().invoke(app, ["ei", str(tmp_path / name), "--csv", str(tmp_path / target)]).exit_code == code
    assert (tmp_path / "mine.csv").read_text() == "a,b\n"


@pytest.mark.parametrize("command", ["", "init", "ui", "gc", "launch", "ei"])
def test_help(command):
    done = CliRunner().invoke(app, [*command.split(), "--help"])
    assert done.exit_code == 0 and "Usage" in done.output


def test_a_pickle_is_never_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return pathlib.Path.touch, (tmp_path / "ran",)

    torch.save({"weight": Trap()}, tmp_path / "trap.pt")
    done = CliRunner().invoke(app, ["ei", str(tmp_path / "trap.pt")])
    assert done.exit_code == 1 and "weights-only" in done.output and not (tmp_path / "ran").exists()
