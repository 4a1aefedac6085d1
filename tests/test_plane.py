"""The information plane, of any model and in the EI study."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import entropy
from torch import nn

from benchmarks import own_models
from pipeline.ei.information import Plane
from pipeline.errors import UserError
from pipeline.mi import information_plane
from pipeline.mi.bracket import bracket
from pipeline.mi.examples import Examples
from pipeline.mi.representations import representations
from pipeline.pack.loop import Loop
from pipeline.report.document import Section
from pipeline.report.ei_information import judge_compression


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("units, size", [(1, 0.3), (3, 0.2), (20, 0.5), (300, 0.03)])
def test_the_bracket_holds_a_normal_channel(units, size):
    truth = units / 2 * math.log2(1 + (size / 0.1) ** 2)
    lower, upper, error = bracket(size * normal(2000, units), 0.1, normal(2000, units, seed=1))
    assert lower - 3 * error <= truth <= upper + 3 * error
    assert upper < 1.1 * truth + 3 * error and lower > min(truth - 3 * error, 9)


def test_a_plane_against_closed_forms():
    """The first layer keeps both signs, and the second only the one that is not the label."""
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Tanh(), nn.Dropout(), nn.Linear(2, 1, bias=False))
    model[0].weight.data, model[3].weight.data = 1e4 * torch.eye(2), torch.tensor([[0.0, 1.0]])
    x = normal(1000, 2)
    table = information_plane(model, pd.DataFrame(x.numpy()), np.where(x[:, 0] > 0, "up", "down"))
    assert table["layer"].tolist() == ["0", "3"] and model.training
    np.testing.assert_allclose(table[["ixt_lower", "ixt_upper", "ity"]], [[2, 2, 1], [1, 1, 0]], atol=0.05)


def test_copied_examples_show_nothing_of_a_random_label():
    x, y = normal(150, 8).repeat(4, 1), np.tile(np.random.default_rng(0).integers(2, size=150), 4)
    (row,) = information_plane(nn.Linear(8, 8), x, y, noise=0.01).itertuples()
    assert row.ity < 0.1 and row.ixt_upper > 20


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.inner, self.last = nn.Conv2d(1, 4, 3), nn.Conv2d(4, 4, 1), nn.Linear(4, 2)

    def forward(self, x):
        self.seen = [self.first(x).relu()]
        self.seen.append(nn.functional.gelu(self.seen[0] + self.inner(self.seen[0])).mean((2, 3)))
        return {"logits": self.last(self.seen[1])}


def test_a_layer_passes_on_what_the_next_reads():
    model, x = Residual(), normal(70, 1, 34, 34)
    found = representations(model, Examples({"x": x}))
    logits = model(x)["logits"]
    wanted = [nn.functional.avg_pool2d(model.seen[0], 2).flatten(1), model.seen[1], logits]
    assert list(found) == ["first", "inner", "last"] and "16×16" in found["first"][1]
    for (values, _), plain in zip(found.values(), wanted):
        torch.testing.assert_close(values, plain)
    torch.testing.assert_close(
        representations(model, Examples(x[..., :5, :5]), ["first"])["first"][0], model.first(x[..., :5, :5]).flatten(1)
    )


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right, self.unused = nn.Linear(4, 5), nn.Linear(4, 2), nn.Linear(8, 6)
        self.head, self.side = nn.Linear(7, 3), nn.Linear(7, 1)

    def forward(self, x):
        self.unused(x + torch.randn_like(x))
        self.joined = torch.cat([self.left(x[:, :4]).relu(), self.right(x[:, 4:]).relu()], 1)
        logits = self.head(self.joined)
        return {"loss": logits.sum(), "logits": logits, "side": self.side(self.joined).squeeze()[:, None]}


def test_each_branch_is_followed_to_what_reads_it():
    model, x = Branching(), normal(129, 8)
    found, outputs = representations(model, Examples(x)), model(x)
    assert list(found) == ["right", "head", "side", "unused"]
    assert "includes left" in found["right"][1] and "own output" in found["unused"][1]
    for name, plain in {"right": model.joined, "head": outputs["logits"], "side": outputs["side"]}.items():
        torch.testing.assert_close(found[name][0], plain)
    state = torch.get_rng_state()
    information_plane(model, x, x[:, 0] > 0, layers="unused")
    assert torch.equal(state, torch.get_rng_state())


def test_positions_are_averaged_and_channels_are_not():
    model, x = nn.Sequential(nn.Conv1d(1, 8, 1), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 1024, 2)), normal(9, 1, 1024)
    plain = nn.functional.avg_pool1d(model[:2](x), 8).flatten(1)
    torch.testing.assert_close(representations(model, Examples(x))["0"][0], plain)
    torch.testing.assert_close(representations(model, Examples(x), ["1"])["1"][0], plain)


def test_a_transformer_with_a_padding_mask():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
    x = {"src": normal(9, 5, 8), "src_key_padding_mask": torch.arange(5) > torch.arange(9)[:, None] % 4}
    found = representations(model, Examples(x))
    assert [name.split(".")[-1] for name in found] == ["self_attn", "linear1", "linear2"]
    torch.testing.assert_close(found["layers.0.linear2"][0], model(**x).mT.flatten(1))


def test_tokens_that_repeat_by_chance_hold_their_entropy():
    tokens = np.random.default_rng(0).choice(40, 1000, p=np.r_[0.61, np.full(39, 0.01)])
    (row,) = information_plane(nn.Embedding(40, 8), tokens, tokens % 2).itertuples()
    entropies = [entropy(np.bincount(each), base=2) for each in (tokens, tokens % 2)]
    assert [row.ixt_lower, row.ity] == pytest.approx(entropies, abs=0.06)


class TimeFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.block, self.head = nn.TransformerEncoderLayer(8, 2, 16), nn.Linear(8, 3)

    def forward(self, x):
        return self.head(self.block(x[:, 0].transpose(0, 1)).flatten(0, 1)).view(8, -1, 3).mean(0)


@pytest.mark.parametrize("build", [own_models.Transformer, own_models.Recurrent, lambda shape: TimeFirst()])
def test_each_example_keeps_its_own_row(build):
    model, x = build((1, 8, 8)).eval(), normal(70, 1, 8, 8)
    plain, turned = (representations(model, Examples(each)) for each in (x, x.flip(0)))
    assert any(values is not None for values, _ in plain.values())
    for (values, note), (others, _) in zip(plain.values(), turned.values()):
        if values is None:
            assert "no one axis" in note
        else:
            torch.testing.assert_close(values, others.flip(0), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"noise": 0}, "above 0"),
        ({"layers": "head"}, "no module 'head'"),
        ({"y": np.arange(150)}, "200 rows and y has 150"),
        ({"x": [["a", "b"]] * 200}, "numbers"),
        ({"model": nn.ReLU()}, "no layer"),
    ],
)
def test_bad_input_names_its_cause(options, cause):
    with pytest.raises(UserError, match=cause):
        information_plane(**{"model": nn.Linear(2, 2), "x": normal(200, 2), "y": np.arange(200) % 2} | options)


@pytest.mark.parametrize("validation", [300, 0])
def test_the_study_reads_the_label_of_a_layer_that_names_it(digits, validation):
    plane = Plane(replace(digits, val=digits.val.head(validation)), Loop())
    named = plane.place(nn.functional.one_hot(plane.classes).float())
    assert list(named.values()) == pytest.approx([math.log2(10)] * 3, abs=0.1)
    assert plane.place(normal(len(plane.x), 10))["ity"] < 0.05


@pytest.mark.parametrize(
    "lower, upper, verdict",
    [
        ([1, 4, 6, 3], [1, 4, 7, 3], "supported"),
        ([1, 4, 6, 6], [1, 4, 7, 8], "not supported"),
        ([1, 9, 9, 9], [1, 20, 30, 15], "inconclusive"),  # the lower bound is at its cap
        ([6, 3, 3, 3], [6, 3, 3, 3], "inconclusive"),  # it falls while the loss does
    ],
)
def test_the_verdict_on_compression(lower, upper, verdict):
    rows = [
        {"seed": seed, "layer": layer, "step": step, "train_loss": loss}
        | {"ixt_lower": low + 0.01 * seed, "ixt_upper": high + 0.01 * seed}
        for seed in range(3)
        for layer in (1, 2)
        for step, (loss, low, high) in enumerate(zip([1, 0.4, 0.1, 0.05], lower, upper))
    ]
    out = Section("", "ei", "", "")
    judge_compression(out, pd.DataFrame(rows).assign(network="n", role="main", activation="tanh", learned=True))
    assert [claim.verdict for claim in out.claims] == [verdict]
