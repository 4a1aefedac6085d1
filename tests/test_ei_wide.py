"""Whole EI by polytope volumes, against references, closed forms and counting."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from test_ei import REFERENCE, linear, seeded
from torch import nn

from pipeline.ei import exact, measure, preimages, whole
from pipeline.ei.nested import TooManyStates
from pipeline.ei.polytope import Polytopes, fit

# Expectation propagation over 4,000 draws, corrected by multilevel splitting on 40.
WIDE = json.loads((Path(__file__).parent / "data" / "ei-wide-reference.json").read_text())


def normal(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def agree(first, second, errors=3):
    return abs(first.ei - second.ei) <= errors * math.hypot(first.ei_stderr, second.ei_stderr)


@pytest.fixture
def never_count(monkeypatch):
    def refuse(*arguments):
        raise TooManyStates

    return lambda: monkeypatch.setattr(whole, "whole_ei", refuse)


@pytest.mark.parametrize("case", WIDE, ids=[case["name"] for case in WIDE])
def test_reference_layers(case):
    found = measure(linear(case["weight"], case["bias"]), case["activation"], case["bins"])
    assert found.method == "volumes" and found.missing is None
    assert found.ei == pytest.approx(case["ei"], abs=0.01 * case["ei"] + 2 * case["ei_uncertainty"])
    assert found.degeneracy == found.sensitivity - found.ei and found.phi == found.ei - found.ei_parts
    assert found.ei_stderr < 0.02 * found.ei


@pytest.mark.long
def test_two_standard_errors_cover_the_reference():
    covered = []
    for case in WIDE:
        layer = linear(case["weight"], case["bias"])
        runs = [measure(layer, case["activation"], case["bins"], seed=seed) for seed in range(1, 11)]
        covered += [abs(run.ei - case["ei"]) <= 2 * run.ei_stderr for run in runs]
    assert sum(covered) >= 90


def test_the_volume_of_a_box_is_exact_and_that_of_a_slab_is_close():
    def log_volume(half_width):
        high = torch.tensor([1] * 40 + [half_width]).double().view(1, -1)
        return float(fit(Polytopes(torch.full((1, 1, 40), 40**-0.5), -high, high), 1e-6).log_volume)

    assert log_volume(7) == pytest.approx(40 * math.log(2), abs=1e-3)
    share = math.erf(math.sqrt(3 / 2))  # along the diagonal the box is all but normal, with a variance of a third
    assert log_volume(1) == pytest.approx(math.log(2**40 * share), abs=0.01)


def test_the_identity_gives_all_its_bits():
    assert measure(linear(torch.eye(40)), "relu").ei == pytest.approx(120)
    nearly = measure(linear(torch.eye(40) + 1e-7 * normal(0, 40, 40)), "relu")
    assert nearly.method == "volumes" and nearly.ei == pytest.approx(120, rel=0.005)


@pytest.mark.parametrize("leak", [0, 1e-6])
def test_blocks_add_up(leak):
    cases = [case for case in REFERENCE if case["activation"] == "sigmoid" and case["bins"] == 8] * 2
    layers = [linear(case["weight"], case["bias"] or [0] * len(case["weight"])) for case in cases]
    weight = torch.block_diag(*(layer.weight.data for layer in layers))
    found = measure(
        linear(weight + leak * normal(0, *weight.shape), torch.cat([one.bias.data for one in layers])), "sigmoid"
    )
    total = sum(case["ei"] for case in cases)
    assert ("blocks" in found.method) == (leak == 0)
    assert found.ei == pytest.approx(total, rel=0.01) and abs(found.ei - total) <= 3 * found.ei_stderr


@pytest.mark.parametrize("copies, blur", [(50, 0), (4, 1e-4), (16, 1e-4)])
def test_repeated_units_add_nothing(copies, blur):
    weight = 0.3 * normal(0, 12, 24)
    signs = normal(1, 12 * copies, 1).sign()
    repeated = measure(
        linear(signs * weight.repeat(copies, 1) + blur * normal(2, 12 * copies, 24)), "tanh", max_samples=2**23
    )
    assert agree(repeated, measure(linear(weight), "tanh"), 2) and repeated.ei_stderr < 0.05 * repeated.ei


@pytest.mark.parametrize(
    "activation, out_range, overflow",
    [
        ("tanh", None, "clip"),
        ("relu", None, "drop"),
        ("none", (-2, 2), "drop"),
        ("gelu", (-1, 1), "clip"),
        ("silu", (-0.3, 3), "drop"),
    ],
)
def test_volumes_agree_with_counting(activation, out_range, overflow, never_count):
    layer, options = linear(0.5 * normal(3, 5, 7)), {"out_range": out_range, "in_range": (-1, 1), "overflow": overflow}
    counted = measure(layer, activation, **options)
    never_count()
    found = measure(layer, activation, **options, max_samples=2**22)
    assert (counted.method, found.method) == ("counting", "volumes")
    assert agree(counted, found) and found.ei_stderr < 0.03 * found.ei


@pytest.mark.parametrize("copies, out_range", [(1, (-0.17, 1)), (3, (-0.17, 0.2)), (1, (-1, 1))])
def test_bins_that_span_a_dip_widen_the_error(copies, out_range, never_count):
    layer = linear(normal(0, 5, 6).repeat(copies, 1), [-2.0] * 5 * copies)
    counted = measure(layer, "gelu", in_range=(-1, 1), out_range=out_range)
    never_count()
    assert agree(counted, measure(layer, "gelu", in_range=(-1, 1), out_range=out_range, max_samples=2**22), 2)


def test_rare_inputs_that_carry_all_the_bits_are_not_missed(never_count):
    layer = linear(normal(0, 1, 12).sign() + 0.1 * normal(1, 6, 12), [-4.5] * 6)
    counted = measure(layer, "relu", in_range=(-1, 1), tolerance=0.002)
    never_count()
    runs = [measure(layer, "relu", in_range=(-1, 1), max_samples=2**17, seed=seed) for seed in range(10)]
    assert 0.05 < counted.ei < 0.5 and sum(agree(counted, run, 2) for run in runs) >= 8


def test_far_units_are_left_out_at_no_cost(monkeypatch):
    layer = linear(0.5 * normal(0, 1500, 10), 0.3 * normal(1, 1500))
    options = {"relative_tolerance": 0.02, "max_samples": 2**20}
    few = measure(layer, "tanh", **options)
    monkeypatch.setattr(preimages, "LEAST_NEAREST", 1500)
    assert agree(few, measure(layer, "tanh", **options), 2) and few.ei_stderr < 0.05 * few.ei


@given(st.integers(0, 10**6), st.integers(8, 30), st.integers(12, 40), st.floats(0.3, 300), st.integers(2, 20))
def test_bounds(seed, inputs, outputs, scale, bins):
    found = measure(linear(scale * normal(seed, outputs, inputs)), "tanh", bins, tolerance=0.1, max_samples=2**18)
    slack = 4 * found.ei_stderr
    assert found.parts_matrix.sum(1).max() - slack <= found.ei <= min(inputs, outputs) * math.log2(bins) + slack


def test_a_convolution_over_all_positions_equals_its_dense_matrix_until_that_is_too_large():
    layer, shape = seeded(lambda: nn.Conv2d(2, 3, 3, padding=1)), (2, 4, 4)
    with torch.no_grad():
        bias = layer(torch.zeros(1, *shape)).flatten()
        dense = linear((layer(torch.eye(32).view(-1, *shape)).flatten(1) - bias).T, bias)
    found = measure(layer, "tanh", input_shape=shape)
    assert found.method == "volumes" and agree(found, measure(dense, "tanh"))
    assert "its kernel" in measure(layer, "tanh", input_shape=(2, 80, 80)).missing


def test_interpolated_edges_match_the_computed_ones(monkeypatch):
    weight = 0.1 * normal(0, 6, 600)
    weight[0, 0], weight[1, 20:], weight[2] = 5, 0, weight[2] ** 3 * 50
    found = measure(linear(weight), "tanh", tolerance=1).parts_matrix
    monkeypatch.setattr(exact, "WIDE", 600)
    expected = measure(linear(weight), "tanh", tolerance=1).parts_matrix
    torch.testing.assert_close(found.sum(1), expected.sum(1), rtol=1e-3, atol=0)
    assert (found - expected).abs().max() < 1e-4


def test_shuffled_weights_lose_the_structure_that_a_random_layer_lacks():
    options = {"shuffled": True, "relative_tolerance": 0.01, "max_samples": 2**23}
    low_rank = measure(linear(0.2 * normal(0, 40, 2) @ normal(1, 2, 30)), "tanh", **options)
    plain = measure(linear(0.3 * normal(0, 40, 30)), "tanh", **options)
    assert low_rank.ei_shuffled > 3 * low_rank.ei and plain.ei_shuffled == pytest.approx(plain.ei, rel=0.04)
    assert plain.ei_per_output == plain.ei / 40 and math.isnan(measure(linear([[1.0]]), "relu").ei_shuffled)


def test_saturation_and_blurred_sensitivity_are_marked():
    beyond = measure(linear(0.01 * normal(0, 20, 30), [5.0] * 20), "relu")
    assert beyond.ei < 0.01 and beyond.beyond_range == 1 and "100% of outputs lie beyond" in beyond.note
    assert "saturated" in measure(linear([[1.0, 1.0]], [50.0]), "sigmoid").note
    assert measure(linear([[2.0]]), "relu").beyond_range == pytest.approx(0.5, abs=0.05)
    assert "sensitivity is not resolved" in measure(linear(0.05 * normal(0, 3, 300)), "tanh").note
    assert measure(linear(normal(0, 3, 3)), "tanh").note is None


def test_a_seed_gives_the_same_figure_and_leaves_the_global_state():
    layer, state = linear(0.3 * normal(0, 20, 20)), np.random.get_state()[1].copy()
    torch_state = torch.get_rng_state()
    first, second, other = (measure(layer, "tanh", shuffled=True, max_samples=2**20, seed=seed) for seed in (1, 1, 2))
    assert (first.ei, first.ei_shuffled) == (second.ei, second.ei_shuffled) and first.ei != other.ei
    assert torch.equal(torch_state, torch.get_rng_state()) and (state == np.random.get_state()[1]).all()
