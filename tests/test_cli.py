import pathlib

import pandas as pd
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from typer.testing import CliRunner

from pipeline.cli import app
from pipeline.ei import measure_model
from pipeline.ei.weights_file import load_layers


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


def loaded(tmp_path, tensors):
    torch.save(tensors, tmp_path / "weights.pt")
    model, left_out = load_layers(tmp_path / "weights.pt")
    return {name: layer.weight.data for name, layer in model.named_children()}, sorted(
        name for names in left_out.values() for name in names
    )


@pytest.mark.parametrize("is_gpt2", [True, False])
def test_gpt2s_weights_are_turned_and_its_embeddings_left_out(tmp_path, is_gpt2):
    weights = {"h.0.attn.c_attn": torch.randn(12, 4), "h.0.attn.c_proj": torch.randn(4, 4), "head": torch.randn(4, 4)}
    tensors = {
        "wte.weight": torch.randn(9, 4),
        "wpe.weight": torch.randn(4, 4),
        "h.0.attn.bias": torch.ones(1, 1, 4, 4),
    }
    for name, weight in weights.items():
        tensors |= {f"{name}.weight": weight.T if is_gpt2 and name != "head" else weight, f"{name}.bias": weight[:, 0]}
    layers, left_out = loaded(tmp_path, tensors)
    torch.testing.assert_close(layers, weights)
    assert left_out == ["h.0.attn.bias", "wpe.weight", "wte.weight"]


def test_quantised_weights_get_their_scale_or_are_left_out(tmp_path):
    codes, scales = torch.randint(-127, 128, (3, 3), dtype=torch.int8), torch.rand(3)
    tensors = {"table.weight": torch.randn(50, 3), "rows.weight": codes, "rows.weight_scale": scales[:, None]}
    tensors |= {"bnb.weight": codes, "bnb.SCB": 127 * scales, "bare.weight": codes, "packed.weight": codes.int()}
    tensors |= {"shifted.weight": codes, "shifted.weight_scale": scales, "shifted.weight_zero_point": scales}
    tensors |= {"norm.weight": torch.ones(3, 3), "norm.bias": torch.ones(3, 3), "step": 7}
    layers, left_out = loaded(tmp_path, tensors)
    torch.testing.assert_close(layers, dict.fromkeys(["rows", "bnb"], codes * scales[:, None]))
    assert {name.partition(".")[0] for name in left_out} == {"bare", "norm", "packed", "shifted", "table"}


@pytest.mark.parametrize(
    "shapes, left_out",
    [
        ({"encoder.weight": (50, 8), "decoder.weight": (50, 8), "decoder.bias": (50,)}, ["encoder.weight"]),
        (
            {"encoder.weight": (50, 8), "rnn.weight_ih_l0": (24, 8), "out.weight": (50, 6)},
            ["encoder.weight", "rnn.weight_ih_l0"],
        ),
        ({"qkv.weight": (24, 8), "ensemble.0.weight": (8, 8), "unembed.weight": (50, 8)}, []),
        ({"0.weight": (5, 4), "2.weight": (5, 5), "4.weight": (3, 5)}, []),
    ],
)
def test_embeddings_are_told_from_layers_without_bias(tmp_path, shapes, left_out):
    assert loaded(tmp_path, {name: torch.ones(shape) for name, shape in shapes.items()})[1] == left_out
    assert len(list(load_layers(tmp_path / "weights.pt", ["encoder"])[0].children())) >= 2
