"""Effective information against closed forms, brute force and published curves."""

import copy
import json
import math
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import prune

from pipeline.ei import edges, measure, measure_model
from pipeline.ei.bins import ACTIVATIONS
from pipeline.ei.counting import extrapolate
from pipeline.ei.settings import Edge, OneEdge
from pipeline.ei.train import Networks
from pipeline.errors import UserError
from pipeline.pack.random import Seeds

# Brute force with 1e8 samples, overflow clipped.
REFERENCE = json.loads((Path(__file__).parent / "data" / "ei-reference.json").read_text())
PUBLISHED = Path(os.environ.get("INFOSWEEP_PUBLISHED", "/nonexistent"))
published = pytest.mark.skipif(
    not PUBLISHED.exists(), reason="INFOSWEEP_PUBLISHED names no folder of the paper's curves"
)


def linear(weight, bias=None):
    weight = torch.as_tensor(weight, dtype=torch.float32)
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=bias is not None)
    layer.weight.data = weight
    if bias is not None:
        layer.bias.data = torch.as_tensor(bias, dtype=torch.float32)
    return layer


def seeded(make, scale=3.0):
    torch.manual_seed(0)
    layer = make()
    for weight in layer.parameters():
        weight.data *= scale
    return layer


def counted_mi(x, y):
    def entropy(codes):
        counts = np.unique(codes, return_counts=True)[1]
        return (
            math.log2(len(codes))
            - (counts * np.log2(counts)).sum() / len(codes)
            + (len(counts) - 1) / len(codes) / math.log(4)
        )

    return entropy(x) + entropy(y) - entropy(x * 2**24 + y)


@torch.no_grad()
def brute_force(function, inputs, in_range, out_range, bins, out_bins, drop=False, samples=400_000):
    """(EI, EI_parts, sensitivity) by plain counting."""
    (low, high), (out_low, out_high) = in_range, out_range

    def binned(x):
        y = ((function(x) - out_low) / (out_high - out_low)).numpy()
        return (y * out_bins).astype(int).clip(0, out_bins - 1), ((y >= 0) & (y <= 1)) | (not drop)

    u = torch.rand(samples, inputs, generator=torch.Generator().manual_seed(1))
    x, (y, kept) = (u * bins).long().numpy(), binned(low + (high - low) * u)
    rows = kept.all(1)
    ei = counted_mi(x[rows] @ bins ** np.arange(inputs), y[rows] @ out_bins ** np.arange(y.shape[1]))
    parts = sensitivity = 0
    for i in range(inputs):
        alone, alone_kept = binned((low + (high - low) * u) * (torch.arange(inputs) == i))
        for j in range(y.shape[1]):
            parts += counted_mi(x[kept[:, j], i], y[kept[:, j], j])
            sensitivity += (
                counted_mi(x[alone_kept[:, j], i], alone[alone_kept[:, j], j]) if alone_kept[:, j].any() else 0
            )
    return ei, parts, sensitivity


@pytest.mark.parametrize("case", REFERENCE, ids=[case["name"] for case in REFERENCE])
def test_reference_layers(case):
    found = measure(linear(case["weight"], case["bias"]), case["activation"], case["bins"])
    assert found.sensitivity == pytest.approx(case["sensitivity"], abs=0.003)
    assert found.ei_parts == pytest.approx(case["ei_parts"], abs=0.003)
    assert found.ei == pytest.approx(case["ei"], abs=0.03 + 2 * case["ei_uncertainty"])
    assert found.degeneracy == found.sensitivity - found.ei and found.phi == found.ei - found.ei_parts


@pytest.mark.parametrize(
    "case", [case for case in REFERENCE if case["ei_uncertainty"] <= 0.001], ids=lambda case: case["name"]
)
def test_two_standard_errors_cover_the_truth(case):
    layer = linear(case["weight"], case["bias"])
    runs = [measure(layer, case["activation"], case["bins"], seed=seed) for seed in range(100)]
    assert sum(abs(run.ei - case["ei"]) <= 2 * run.ei_stderr for run in runs) >= 90
    assert np.mean([run.ei_stderr for run in runs]) < 1.3 * np.std([run.ei for run in runs])


def test_a_tighter_tolerance_gives_a_closer_answer():
    case = REFERENCE[0]
    found = measure(linear(case["weight"]), "sigmoid", tolerance=0.002)
    assert found.ei_stderr <= 0.002 and found.ei == pytest.approx(case["ei"], abs=0.008)


@pytest.mark.parametrize("overflow", ["clip", "drop"])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_every_activation_against_brute_force(name, overflow):
    layer, ranges = linear([[1.5, -0.8], [-0.6, -1.1]], [0.2, -0.3]), ((-1.0, 2.0), (-0.2, 0.9))
    found = measure(layer, name, overflow=overflow, in_range=ranges[0], out_range=ranges[1], in_bins=5, out_bins=12)
    ei, parts, sensitivity = brute_force(nn.Sequential(layer, ACTIVATIONS[name]), 2, *ranges, 5, 12, overflow == "drop")
    assert (found.ei_parts, found.sensitivity) == pytest.approx((parts, sensitivity), abs=0.012)
    assert found.ei == pytest.approx(ei, abs=0.035)


def test_closed_forms():
    copies = measure(linear(torch.eye(3)), "relu", bins=4)
    assert (copies.ei_parts, copies.sensitivity) == pytest.approx((6, 6)) and copies.ei == pytest.approx(6, abs=0.01)
    assert measure(linear([[0.5]]), "relu").ei == pytest.approx(2)
    assert measure(linear([[2.0]]), "relu", overflow="drop").ei == pytest.approx(2)
    dead = measure(linear(torch.zeros(2, 3)), "sigmoid")
    assert (dead.ei, dead.ei_parts, dead.sensitivity) == pytest.approx((0, 0, 0), abs=1e-9)


def test_a_wide_unit_approaches_the_normal_law():
    from scipy.stats import norm

    inputs, weight = 400, 0.3
    found = measure(linear(torch.full((1, inputs), weight)), "tanh")
    cuts = np.arctanh(np.linspace(-1, 1, 9)[1:-1])
    centres = weight * (np.arange(8) - 3.5) / 4
    cdf = norm.cdf(cuts, centres[:, None], weight * math.sqrt((inputs - 1 + 1 / 64) / 3))
    joint = np.diff(cdf, prepend=0, append=1) / 8
    assert found.ei_parts == pytest.approx(inputs * (joint * np.log2(joint * 8 / joint.sum(0))).sum(), rel=0.003)


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 3), st.floats(0.1, 10), st.integers(2, 9))
def test_identities(seed, inputs, outputs, scale, bins):
    weight = scale * torch.randn(outputs, inputs, generator=torch.Generator().manual_seed(seed))
    found, mirrored = (measure(linear(w), "tanh", bins, tolerance=0.03) for w in (weight, -weight.flip(1)))
    torch.testing.assert_close(found.parts_matrix, mirrored.parts_matrix.flip(1), atol=1e-6, rtol=0)
    # Independent inputs together tell an output at least the sum of what each tells.
    assert found.parts_matrix.sum(1).max() - 4 * found.ei_stderr - 1e-6 <= found.ei
    assert found.ei <= min(inputs, outputs) * math.log2(bins) + 4 * found.ei_stderr + 1e-6


@pytest.mark.parametrize(
    "make, shape",
    [
        (lambda: nn.Conv2d(1, 1, 2, padding=1, stride=2), (1, 2, 3)),
        (lambda: nn.Conv1d(2, 2, 2, groups=2, dilation=2), (2, 3)),
        (lambda: nn.Conv1d(1, 1, 3, padding="same"), (1, 4)),
    ],
)
def test_a_convolution_equals_its_dense_matrix(make, shape):
    layer = seeded(make)
    with torch.no_grad():
        bias = layer(torch.zeros(1, *shape)).flatten()
        dense = linear((layer(torch.eye(math.prod(shape)).view(-1, *shape)).flatten(1) - bias).T, bias)
    found, expected = measure(layer, "sigmoid", input_shape=shape), measure(dense, "sigmoid")
    assert found.exact and found.parts_matrix.shape == layer.weight.shape
    assert (found.ei_parts, found.sensitivity) == pytest.approx((expected.ei_parts, expected.sensitivity), abs=1e-3)
    assert found.ei == pytest.approx(expected.ei, abs=0.04)


@pytest.mark.parametrize("kind", [nn.RNNCell, nn.GRUCell, nn.LSTMCell])
def test_one_step_of_a_recurrent_cell(kind):
    cell = seeded(lambda: kind(1, 1), 2.0)

    def step(x):
        return cell(x[:, :1], (x[:, 1:2], x[:, 2:]))[0] if kind is nn.LSTMCell else cell(x[:, :1], x[:, 1:])

    found = measure(cell)
    expected = brute_force(step, 2 + (kind is nn.LSTMCell), (-1, 1), (-1, 1), 8, 8)
    assert found.exact == (kind is nn.RNNCell)
    assert (found.ei, found.ei_parts, found.sensitivity) == pytest.approx(expected, abs=0.03)


def test_the_general_path_agrees_with_the_exact_one():
    case = REFERENCE[0]
    found = measure(nn.Sequential(linear(case["weight"]), nn.Dropout(0.5), nn.Sigmoid()))
    assert not found.exact
    assert (found.ei, found.ei_parts, found.sensitivity) == pytest.approx(
        (case["ei"], case["ei_parts"], case["sensitivity"]), abs=0.03
    )


def test_a_span_of_layers():
    span = seeded(lambda: nn.Sequential(nn.Linear(2, 5), nn.Tanh(), nn.Linear(5, 2), nn.Tanh()))
    found = measure(span)
    assert (found.ei, found.ei_parts, found.sensitivity) == pytest.approx(
        brute_force(span, 2, (-1, 1), (-1, 1), 8, 8), abs=0.03
    )


def test_groups_of_units():
    layer = linear(REFERENCE[1]["weight"])
    edge = measure(layer, "sigmoid", inputs=[1], outputs=[0])
    assert edge.ei == pytest.approx(float(measure(layer, "sigmoid").parts_matrix[0, 1]), abs=0.03)
    rows = measure(layer, "sigmoid", outputs=[0, 2])
    assert rows.ei == pytest.approx(measure(linear(layer.weight.data[[0, 2]]), "sigmoid").ei, abs=0.04)


def test_extrapolation_recovers_the_limit():
    samples = [10**3, 10**4, 10**5, 10**6]
    assert float(extrapolate(samples, torch.tensor([7 / s**0.6 + 2.5 for s in samples]))) == pytest.approx(
        2.5, abs=1e-4
    )


def test_too_many_states_of_a_span_give_a_reason_and_the_edges():
    found = measure(seeded(lambda: nn.Sequential(nn.Linear(12, 12), nn.Tanh()), 8.0), max_samples=2**21)
    assert math.isnan(found.ei) and math.isnan(found.degeneracy) and "too many output states" in found.missing
    assert found.ei_parts > 1 and found.sensitivity > 1


def test_the_model_and_the_random_state_stay_untouched():
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout(), nn.ReLU(inplace=True), nn.Linear(3, 2))
    example = torch.rand(50, 3)
    before, inputs, state, numpy_state = (
        copy.deepcopy(model.state_dict()),
        example.clone(),
        torch.get_rng_state(),
        np.random.get_state()[1].copy(),
    )
    measure(model, "sigmoid")
    measure_model(model, example)
    assert model.training and torch.equal(state, torch.get_rng_state()) and torch.equal(example, inputs)
    assert (numpy_state == np.random.get_state()[1]).all()
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    assert all(weight.grad is None and weight.requires_grad for weight in model.parameters())


def test_a_model_is_measured_with_the_activations_of_its_forward_pass():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.last, self.conv, self.middle = nn.Linear(3, 2), nn.Conv1d(1, 1, 2), nn.Linear(3, 3)

        def forward(self, x):
            x = nn.functional.leaky_relu(self.conv(x), 0.3).flatten(1)
            return self.last(self.middle(x).tanh()).sigmoid()

    net = seeded(Net)
    table = measure_model(net, torch.randn(200, 1, 4))
    assert list(zip(table["layer"], table["activation"])) == [
        ("conv", "leaky_relu"),
        ("middle", "tanh"),
        ("last", "sigmoid"),
    ]
    bare = measure_model(net, out_range=(-1, 1))
    assert list(bare["activation"]) == list(table["activation"])
    assert bare["ei_parts"].iloc[2] == pytest.approx(measure(net.last, "sigmoid", in_range=(-1, 1)).ei_parts)


def test_batch_norm_pruning_and_layers_out_of_reach():
    model = seeded(lambda: nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2), nn.Sigmoid(), nn.Linear(2, 2), nn.ELU()))
    prune.l1_unstructured(model[3], "weight", 0.25)
    model[3].spare = nn.LSTM(2, 2)
    table = measure_model(model, out_range=(-1, 3)).set_index("layer")
    assert list(table["activation"][:2]) == ["sigmoid", "ELU"] and list(table["out_range"][:2]) == [(0, 1), (-1, 3)]
    assert table.loc["0", "ei_parts"] == pytest.approx(measure(model[:3]).ei_parts, abs=0.01)
    assert "not reached" in table.loc["3.spare", "missing"]


def test_a_dead_layer_does_not_stop_the_table():
    model = nn.Sequential(linear([[1.0]]), nn.ReLU(), linear([[-1.0]], [-1.0]), nn.ReLU())
    table = measure_model(model, np.linspace(0, 1, 9)[:, None])
    assert table["ei"][0] > 2 and "is empty" in table["missing"][1]


@pytest.mark.parametrize(
    "layer, options, cause",
    [
        (linear([[math.nan]]), {}, "NaN"),
        (linear([[1.0]]), {"in_range": (1, 1)}, "in_range is empty"),
        (linear([[1.0]]), {"activation": "gelu"}, "out_range"),
        (linear([[-1.0]], [-1.0]), {"activation": "relu", "example": torch.rand(9, 1)}, "outputs is empty"),
        (linear([[1.0]]), {"activation": "sigmod"}, "unknown activation"),
        (linear([[1.0]]), {"bins": 1}, "bins"),
        (linear([[1.0]]), {"inputs": [3]}, "inputs must be"),
        (nn.MaxPool1d(2), {}, "input_shape"),
        (linear([[1.0]]), {"example": torch.ones(1, 1)}, "only one row"),
        (linear([[1.0]]), {"relative_tolerance": 0}, "relative_tolerance"),
    ],
)
def test_bad_input_names_its_cause(layer, options, cause):
    with pytest.raises(UserError, match=cause):
        measure(layer, **{"activation": "sigmoid"} | options)


@published
def test_published_edge_curves():
    for row in pd.read_csv(PUBLISHED / "ei-published-edge.csv").itertuples():
        exact = measure(linear([[row.weight]]), row.activation, row.bins, "drop").ei
        # They counted 30,000 samples, of which a ReLU keeps 1 / weight.
        kept = 30_000 / max(1, row.weight * (row.activation == "relu"))
        assert abs(exact - row.ei) <= 4 * 2 / math.sqrt(kept), row


@published
def test_published_manifold():
    for row in pd.read_csv(PUBLISHED / "ei-published-manifold.csv").itertuples():
        found = measure(linear([[row.weight_a, row.weight_b]]), "sigmoid", 64)
        # Counting 100,000 samples in 4,096 cells reads high, by 0.03 bit for each further output bin of a cell.
        assert -0.04 <= row.ei - found.ei <= 0.1, row


@pytest.mark.parametrize("activation", ["sigmoid", "tanh"])
def test_the_limit_of_fine_bins_is_where_many_bins_peak(activation):
    found = edges.edge(Edge(reach=4, points=81), OneEdge(activation, 256, "clip"), torch.device("cpu"))
    curve = pd.DataFrame(found.tables["edge"])
    top = curve[(curve["weight"] / found.metrics["fine_peak_weight"] - 1).abs() < 0.2]
    bend, slope, _ = np.polyfit(np.log(top["weight"]), top["ei"], 2)  # through the ripple
    assert np.exp(-slope / (2 * bend)) == pytest.approx(found.metrics["fine_peak_weight"], rel=0.02)


def test_every_relu_starts_switched_on():
    networks, x = Networks(Seeds(range(8)), [4, 5, 5, 3], "relu"), torch.rand(100, 4)
    assert not (networks(x).amax(2) > 0).all()
    networks.wake(x)
    assert (networks(x).amax(2) > 0).all()
