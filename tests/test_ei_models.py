"""Each unit in its own range, the layers of any model, and the tracker."""

import copy
import math

import pandas as pd
import pytest
import torch
from test_ei import linear, seeded
from test_ei_wide import normal
from torch import nn
from torch.nn import functional as F

from pipeline.ei import Tracker, measure, measure_model
from pipeline.ei.bins import table_information
from pipeline.errors import UserError

QUICK = {"tolerance": 0.05, "relative_tolerance": 0.03, "max_samples": 2**19}
MEASURES = ["ei", "ei_parts", "sensitivity", "degeneracy", "phi", "ei_shuffled", "beyond_range"]
SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 12, "vocab_size": 30}


def activations(model, example, **options):
    table = measure_model(model, example, shuffled=False, **QUICK, **options)
    assert table["ei"].notna().all(), table
    return dict(zip(table["layer"], table["activation"]))


@torch.no_grad()
@pytest.mark.parametrize("activation", [nn.ReLU(), nn.GELU(), nn.Identity(), nn.Tanh()])
def test_own_ranges_match_a_count(activation):
    layer, x = seeded(lambda: nn.Linear(2, 2), 1.0), normal(0, 500, 2) * torch.tensor([1, 5]) + 1
    u, real = torch.rand(1_000_000, 2), layer(x)
    z, reach = layer(x.mean(0) + 3**0.5 * x.std(0) * (2 * u - 1)), 2.5 * real.std(0)
    y = {nn.Identity: (z - real.mean(0) + reach) / (2 * reach), nn.Tanh: (z.tanh() + 1) / 2}.get(
        type(activation), z / (real.mean(0) + reach)
    )
    cells = (8 * torch.cat([u, y], 1)).floor().clamp(0, 7).long() @ torch.tensor([512, 64, 8, 1])
    counted = float(table_information(cells.bincount(minlength=4096).view(64, 64).double()))
    assert measure(layer, activation, example=x).ei == pytest.approx(counted, abs=0.03) and counted > 1


@pytest.mark.parametrize("inputs, activation", [(2, "relu"), (5, "none"), (60, "relu"), (60, "tanh")])
def test_averaged_sensitivity_matches_sweeps_from_random_rests(inputs, activation):
    weight, x = normal(0, 1, inputs).double() * 2 / inputs**0.5, normal(1, 4000, inputs).double()
    found = measure(linear(weight), activation, example=x, **QUICK)
    real, spread = x @ weight.T, x.std(0)
    sweep = 3**0.5 * ((torch.arange(128) + 0.5) / 64 - 1)
    total = 0
    for i in range(inputs):
        rests = x.mean(0) + spread * normal(2 + i, 3000, inputs)
        z = rests @ weight.T + weight[0, i] * (x[:, i].mean() + spread[i] * sweep - rests[:, i : i + 1])
        y = (z.tanh() if activation == "tanh" else z) - found.out_range[0]
        bins = (8 * y / (found.out_range[1] - found.out_range[0])).floor().clamp(0, 7).long()
        total += float(table_information(F.one_hot(bins, 8).view(-1, 8, 16, 8).sum(2).double()).mean())
    assert found.sensitivity == pytest.approx(total, rel=0.03)
    assert activation == "tanh" or found.out_range[1] == pytest.approx(float(real.mean() + 2.5 * real.std()), rel=1e-3)


def test_the_general_path_has_own_ranges_too():
    layer, x = seeded(lambda: nn.Linear(3, 2)), 4 * normal(0, 500, 3) + 2
    exact, counted = measure(layer, example=x), measure(nn.Sequential(layer, nn.Dropout()), example=x)
    assert exact.exact and not counted.exact and counted.out_range == pytest.approx(exact.out_range, rel=1e-4)
    assert (counted.ei, counted.ei_parts) == pytest.approx((exact.ei, exact.ei_parts), abs=0.04)
    assert counted.sensitivity == pytest.approx(exact.sensitivity, rel=0.03)


def test_a_given_range_holds_for_all_units():
    layer, x = seeded(lambda: nn.Linear(3, 2)), normal(0, 50, 3)
    ranges = {"in_range": (-2, 1), "out_range": (-1, 4)}
    first, second = (measure(layer, "gelu", example=example, **ranges) for example in (x, None))
    assert (first.ei, first.sensitivity) == pytest.approx((second.ei, second.sensitivity))


@torch.no_grad()
def test_rescaling_a_relu_network_changes_no_measure():
    layers = [nn.Conv2d(2, 12, 2), nn.ReLU(), nn.Flatten(), nn.Linear(48, 30), nn.ReLU(), nn.Linear(30, 3)]
    network, x = seeded(lambda: nn.Sequential(*layers), 1.0), normal(0, 200, 2, 3, 3)
    scaled = copy.deepcopy(network)
    for seed, (first, second) in enumerate([(scaled[0], scaled[3]), (scaled[3], scaled[5])]):
        factors = (2 * normal(seed, len(first.weight))).exp()
        first.weight *= factors.view(-1, *[1] * (first.weight.ndim - 1))
        first.bias *= factors
        second.weight /= factors.repeat_interleave(second.in_features // len(factors))
    torch.testing.assert_close(scaled(x), network(x))
    before, after = (measure_model(each, x, max_samples=2**21)[MEASURES] for each in (network, scaled))
    pd.testing.assert_frame_equal(before, after, rtol=1e-3, atol=2e-3)


def test_a_convolution_is_its_kernel():
    layer, x = seeded(lambda: nn.Conv2d(4, 2, 2, padding=1, stride=2, groups=2)), normal(0, 100, 4, 5, 5) + 1
    kernel = linear(torch.block_diag(*layer.weight.data.flatten(1).chunk(2)), layer.bias.data)
    for example, patches in ((x, F.unfold(x, 2, padding=1, stride=2).mT), (None, None)):
        found, expected = measure(layer, "relu", example=example), measure(kernel, "relu", example=patches)
        assert found.parts_matrix.shape == layer.weight.shape and (found.inputs, found.outputs) == (16, 2)
        assert [found.ei, found.ei_parts, found.sensitivity] == pytest.approx(
            [expected.ei, expected.ei_parts, expected.sensitivity], rel=1e-3
        )


class Written(nn.Module):
    """Layers and activations as formulas, around a residual sum."""

    def __init__(self):
        super().__init__()
        self.matrix, self.shift = nn.Parameter(torch.randn(4, 5)), nn.Parameter(torch.randn(5))
        self.gate, self.up, self.down = nn.Linear(5, 6), nn.Linear(5, 6), nn.Linear(6, 5)
        self.unused, self.upsample = nn.Linear(2, 2), nn.ConvTranspose1d(1, 1, 2)

    def forward(self, x, gain=1.0):
        x = x @ self.matrix + self.shift
        x = 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
        gate = self.gate(x * gain)
        return {"out": x + self.down(gate * gate.sigmoid() * self.up(x))}


def test_layers_and_activations_that_are_written_out():
    model, x = seeded(Written, 1.0), normal(0, 100, 4)
    table = measure_model(model, x, **QUICK).set_index("layer")
    assert table["activation"].dropna().to_dict() == {"matrix": "gelu", "gate": "silu", "up": "none", "down": "none"}
    twin = measure(linear(model.matrix.data.T, model.shift.data), "gelu", example=x, **QUICK)
    assert table.loc["matrix", "ei_parts"] == pytest.approx(twin.ei_parts, rel=1e-4)
    assert "feeds add" in table.loc["down", "note"] and "not reached" in table.loc["unused", "missing"]
    assert "ConvTranspose1d" in table.loc["upsample", "missing"]


def test_an_example_may_be_a_tuple_a_dict_or_several_batches():
    model, x = seeded(Written, 1.0), normal(0, 100, 4)
    examples = [x, x.numpy(), (x, 1.0), {"x": x.double(), "gain": 1.0}, iter(x.split(30))]
    first, *others = (measure_model(model, example, layers="gate", **QUICK)[MEASURES] for example in examples)
    for other in others:
        pd.testing.assert_frame_equal(first, other, rtol=1e-3)
    with pytest.raises(UserError, match="a tuple or dict"):
        measure_model(model, "a text")


def test_layers_are_chosen_by_name_module_or_pattern_and_progress_is_shown(monkeypatch, capsys):
    monkeypatch.setattr("pipeline.ei.model.QUIET_SECONDS", 0)
    model = seeded(lambda: nn.Transformer(4, 2, 1, 1, 6, batch_first=True), 1.0)
    padding = torch.arange(5) > normal(0, 20, 1).abs()
    example = {"src": normal(0, 20, 5, 4), "tgt": normal(1, 20, 3, 4), "src_key_padding_mask": padding}
    found = activations(model, example, layers=["encoder", "*multihead_attn"])
    assert [name.partition(".0.")[2] for name in found] == [
        *("self_attn.in_proj", "self_attn.out_proj", "linear1", "linear2"),
        *("multihead_attn.in_proj", "multihead_attn.in_proj (2)", "multihead_attn.out_proj"),
    ]
    assert found["encoder.layers.0.linear1"] == "relu" and "layer 7 of 7" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"no layer matches 'mlp'\. The model has: encoder"):
        measure_model(model, example, layers="mlp")


def test_hugging_face_models():
    transformers = pytest.importorskip("transformers")
    ids = torch.randint(30, (16, 9), generator=torch.Generator().manual_seed(0))
    gpt2 = seeded(
        lambda: transformers.GPT2LMHeadModel(transformers.GPT2Config(n_embd=8, n_layer=1, n_head=2, vocab_size=30)), 1
    )
    names = [f"transformer.h.0.{name}" for name in ("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj")]
    assert activations(gpt2, ids) == dict(zip([*names, "lm_head"], ["none", "none", "gelu", "none", "none"]))
    square, inputs = gpt2.eval().get_submodule(names[1]), []
    hook = square.register_forward_pre_hook(lambda _, args: inputs.append(args[0].detach()))
    gpt2(ids)
    hook.remove()
    twin = measure(linear(square.weight.data.T, square.bias.data), example=inputs[0], **QUICK)
    assert measure_model(gpt2, ids, layers=names[1], **QUICK)["sensitivity"][0] == pytest.approx(
        twin.sensitivity, rel=1e-4
    )

    llama = activations(transformers.LlamaModel(transformers.LlamaConfig(**SMALL)), {"input_ids": ids})
    assert len(llama) == 7 and [name for name, kind in llama.items() if kind == "silu"] == ["layers.0.mlp.gate_proj"]

    bert = seeded(lambda: transformers.BertModel(transformers.BertConfig(**SMALL)), 1.0)
    padded = {"input_ids": F.pad(ids, (0, 9)), "attention_mask": F.pad(torch.ones_like(ids), (0, 9))}
    plain, masked = (measure_model(bert, example, shuffled=False, **QUICK) for example in (ids, padded))
    assert list(plain["activation"]) == [*["none"] * 4, "gelu", "none", "tanh"]
    assert list(masked["ei_parts"]) == pytest.approx(list(plain["ei_parts"]), rel=1e-3, abs=1e-4)

    # Its positions come first inside, and its attention is an einsum.
    xlnet = seeded(
        lambda: transformers.XLNetModel(
            transformers.XLNetConfig(vocab_size=30, d_model=8, n_layer=1, n_head=2, d_inner=8)
        ),
        1.0,
    )
    padded["attention_mask"][:8, 5:] = 0
    plain, masked = (measure_model(xlnet, example, **QUICK) for example in (iter([ids[:8, :5], ids[8:]]), padded))
    pd.testing.assert_frame_equal(plain[MEASURES], masked[MEASURES], rtol=1e-3, atol=1e-3)
    assert "no plain product" in masked.set_index("layer").loc["layer.0.rel_attn.q", "missing"]


class Scaled(nn.Module):
    def __init__(self, after):
        super().__init__()
        self.weight, self.after = nn.Parameter(normal(0, 3, 4)), after

    def forward(self, x):
        return self.after(x @ self.weight.T)


@pytest.mark.parametrize(
    "after, activation, scale, shift",
    [
        (lambda z: (z * 1.1).sigmoid(), "sigmoid", 1.1, 0),
        (lambda z: (z / 4 - torch.ones(3)).relu(), "relu", 0.25, -1),
        (lambda z: z.clamp(min=0), "relu", 1, 0),
    ],
)
def test_constants_are_folded_also_in_inference_mode(after, activation, scale, shift):
    x = normal(1, 200, 4)
    with torch.inference_mode():
        row = measure_model(Scaled(after), [x], **QUICK).iloc[0]
    twin = measure(linear(scale * normal(0, 3, 4), [shift] * 3), activation, example=x, **QUICK)
    assert (row["activation"], row["ei_parts"]) == (activation, pytest.approx(twin.ei_parts, rel=1e-4))


def test_a_logging_hook_a_named_activation_and_a_prelu_change_nothing():
    def ei(activation, *arguments, hook=False, **options):
        model = seeded(lambda: nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), activation, nn.Linear(3, 1)), 1.0)
        model[1].running_mean += 0.5
        if hook:
            model[0].register_forward_hook(lambda module, inputs, output: print(output.detach().abs().mean()))
        return measure_model(model, normal(0, 200, 4), *arguments, layers="0", **options, **QUICK)["ei_parts"][0]

    assert ei(nn.ReLU()) == ei(nn.ReLU(), hook=True) == ei(nn.ReLU(), "relu")
    ranges = {"out_range": (-2, 2)}
    assert ei(nn.PReLU(init=0.9), **ranges) == pytest.approx(ei(nn.LeakyReLU(0.9), **ranges), abs=0.02)
    with pytest.raises(UserError, match="out_range names 'first'"):
        ei(nn.ReLU(), out_range={"first": (0, 1)})


@pytest.mark.parametrize("make, shape", [(lambda: nn.Linear(24, 24), (24,)), (lambda: nn.Conv1d(8, 24, 3), (8, 5))])
def test_a_layer_with_a_normed_weight_is_affine(make, shape):
    layers, x = (seeded(make), nn.utils.parametrizations.weight_norm(seeded(make))), normal(0, 100, *shape)
    plain, normed = (measure(layer, "relu", example=x, **QUICK) for layer in layers)
    assert normed.method == "volumes" and normed.ei == pytest.approx(plain.ei, rel=1e-3)


def test_other_activations_are_named_and_measured():
    kinds = [nn.ReLU6(), nn.Hardswish(), nn.PReLU(), nn.ELU(), nn.Softmax(1)]
    model = seeded(lambda: nn.Sequential(*(module for kind in kinds for module in (nn.Linear(3, 3), kind))))
    table = measure_model(model, 5 * normal(0, 200, 3), **QUICK)
    assert list(table["activation"]) == [type(kind).__name__ for kind in kinds] and (table["ei"] > 0.1).all()
    assert table["out_range"][0] == (0, 6) and table["note"][4] == "measured before its Softmax"


def test_the_tracker_leaves_training_as_it_is():
    x = normal(0, 64, 5)

    def train(tracks):
        model = seeded(
            lambda: nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Tanh(), nn.Linear(4, 1)), 1
        )
        optimiser, tracker = torch.optim.SGD(model.parameters(), 0.1), Tracker(model, x, every=10) if tracks else None
        for _ in range(25):
            loss = (model(x)[:, 0] - x[:, 0]).square().mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            if tracker:
                tracker.step(loss=loss)
        return model, tracker

    (plain, _), (model, tracker) = train(False), train(True)
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=0, atol=0)
    assert list(tracker.measure()["ei_parts"]) == pytest.approx(list(measure_model(model, x)["ei_parts"]))
    first = tracker.table[tracker.table["layer"] == "0"]
    assert model.training and list(first["step"]) == [0, 10, 20, 25] and list(first["loss"].isna()) == [1, 0, 0, 1]
    assert len(tracker.figure().axes) == 3

    model[0].weight.data.fill_(math.nan)
    assert "not finite" in tracker.measure()["missing"][0]
    with pytest.raises(UserError, match="a column ei of its own"):
        tracker.measure(ei=1)
