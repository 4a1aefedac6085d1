import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.closed_forms import CASES
from pipeline.errors import UserError
from pipeline.mi import estimate
from pipeline.mi.infonce import infonce


@pytest.mark.parametrize(
    "name", ["normal 1", "normal 25", "dense normal 25", "warped normal 5", "folded 25", "uniform 1", "student 2"]
)
def test_closed_forms(name):
    x, y, bits = CASES[name](np.random.default_rng(0), 10_000)
    found = estimate(x, y)
    assert found.bits == pytest.approx(bits, abs=0.1, rel=0.1) and not found.saturated


def test_a_fine_direction_between_nearly_equal_columns():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 10_000))
    assert estimate(np.c_[1000 * a + b, 1000 * a - b], b + 0.3 * noise).bits == pytest.approx(1.8, abs=0.1)


def test_independent_data_shares_nothing():
    x, y = np.random.default_rng(0).standard_t(3, (2, 10_000, 25))
    assert estimate(x, y).bits < 0.05


@pytest.mark.parametrize("size", [1, 10])
def test_a_copy_is_flagged(size):
    x = torch.randn(3000, size, generator=torch.Generator().manual_seed(0))
    found = estimate(x, x)
    assert found.saturated and found.bits <= found.cap_bits + 1e-9


def test_scale_and_constant_columns_change_nothing_and_the_random_state_is_kept():
    x, y, _ = CASES["normal 1"](np.random.default_rng(0), 1000)
    state = torch.get_rng_state()
    with torch.no_grad():
        plain = estimate(x, y, steps=40)
    assert estimate(1e9 * x + 5, y, steps=40).bits == pytest.approx(plain.bits, abs=1e-3)
    assert estimate(x**3, np.exp(y), steps=40) == estimate(np.exp(x), y**3, steps=40)
    assert estimate(np.c_[x, np.ones(1000)], y, steps=40).bits == pytest.approx(plain.bits, abs=0.1)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    "x, y, cause",
    [
        (np.arange(200), np.arange(300), "200 rows and y has 300"),
        (np.arange(200), np.r_[np.nan, np.arange(199)], "y holds NaN"),
        (np.arange(5), np.arange(5), "at least 100"),
        (["a"] * 200, np.arange(200), "numbers"),
    ],
)
def test_bad_input_names_its_cause(x, y, cause):
    with pytest.raises(UserError, match=cause):
        estimate(x, y)


@given(st.integers(2, 40), st.floats(0, 50), st.integers(0, 10**6))
def test_infonce_is_log_k_less_the_cross_entropy(pairs, scale, seed):
    scores = scale * torch.randn(pairs, pairs, generator=torch.Generator().manual_seed(seed))
    loss = torch.nn.functional.cross_entropy(scores, torch.arange(pairs))
    torch.testing.assert_close(infonce(scores), math.log(pairs) - loss)
