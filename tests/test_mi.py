import math

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import hard_inputs
from benchmarks.closed_forms import CASES
from pipeline.errors import UserError
from pipeline.mi import estimate
from pipeline.mi.all_pairs import AllPairs, cap_bits, fit_all_pairs
from pipeline.mi.folds import folds_of, units_of
from pipeline.mi.infonce import infonce
from pipeline.mi.repeats import copies_of


def slow_but(names, *quick):
    return [pytest.param(name, marks=() if name in quick else pytest.mark.long) for name in names]


@pytest.mark.parametrize("name", slow_but(CASES, "dense normal 25", "uniform 1", "student 2"))
def test_closed_forms(name):
    x, y, bits = CASES[name](np.random.default_rng(0), 10_000)
    found = estimate(x, y)
    assert found.bits == pytest.approx(bits, abs=0.1, rel=0.1) and not found.saturated


@pytest.mark.parametrize(
    "name",
    slow_but(hard_inputs.CASES, "100 classes in 10", "256 codes renamed", "200 pairs", "XOR of bits", "collider"),
)
def test_inputs_that_mislead(name):
    arguments, bits = hard_inputs.CASES[name](np.random.default_rng(7))
    assert estimate(**arguments).bits == pytest.approx(bits, abs=0.5 if name == "200 pairs" else 0.1, rel=0.05)


@pytest.mark.parametrize("levels, bits", [(None, 20), (2**16, 16)])
def test_a_density_passes_the_cap_only_as_far_as_false_pairs_allow(levels, bits):
    random = np.random.default_rng(0)
    shared = random.normal(size=(3000, 2))
    if levels:
        shared = random.normal(size=(levels, 2))[random.integers(levels, size=3000)]
    found = estimate(shared, shared + 2.0**-10 * random.normal(size=shared.shape), steps=0)
    assert found.bits == pytest.approx(bits, abs=1) and found.cap_bits == math.inf


def test_copies_and_subjects_do_not_pass_for_dependence():
    copied = estimate(**hard_inputs.unrelated(np.random.default_rng(0), copies=4), steps=200)
    assert copied.bits < 0.1 and copied.p_value > 0.05 and "copies, 450 in all" in copied.note
    subjects = hard_inputs.unrelated_subjects(np.random.default_rng(0))
    kept_together, split = estimate(**subjects, steps=80), estimate(**subjects | {"groups": None}, steps=80)
    assert kept_together.bits < 0.1 and kept_together.p_value > 0.05
    assert split.bits > 1 and split.p_value < 1e-6


@pytest.mark.parametrize(
    "write", [lambda c: c / 10, lambda c: np.char.add("code ", c.astype(str)), lambda c: np.eye(150)[c] > 0]
)
def test_codes_that_meet_by_chance_are_learned_however_they_are_written(write):
    random = np.random.default_rng(0)
    codes, bit_of = random.integers(150, size=1000), random.permutation(150) % 2
    found = estimate(write(codes), bit_of[codes], steps=0)
    assert found.bits == pytest.approx(1, abs=0.1) and found.p_value < 1e-6 and "repeats='copies'" in found.note
    assert estimate(write(codes), bit_of[codes], repeats="copies", steps=0).bits < 0.1


@pytest.mark.parametrize(
    "rows", [np.tile(range(500), 2), np.tile(range(500), 12), np.r_[:500, :200], np.r_[:500, :400, :400]]
)
def test_copies_of_rounded_values_do_not_pass_for_dependence(rows):
    x, y = np.random.default_rng(0).normal(size=(2, 500)).round(1)[:, rows]
    found = estimate(x, y, steps=0)
    assert found.bits < 0.1 and found.p_value > 0.05
    assert estimate(x, y, repeats="chance", steps=0).p_value < 0.05


@given(st.integers(0, 10**6), st.integers(2, 5000), st.integers(2, 20), st.floats(0.1, 100))
def test_independent_draws_of_codes_are_no_copies(seed, kinds, rows_each, evenness):
    random, rows = np.random.default_rng(seed), 100 + kinds * rows_each
    drawn = pd.factorize(random.choice(kinds, rows, p=random.dirichlet(np.full(kinds, evenness))))[0]
    assert copies_of(drawn, are_coarse=True)[0].max() == rows - 1


def test_a_balanced_design_is_no_set_of_copies():
    codes = np.arange(32).repeat(20)
    assert estimate(codes, codes % 8).bits == pytest.approx(3, abs=0.05)


def test_a_common_cause_that_is_hard_to_learn_is_not_taken_for_dependence():
    found = estimate(**hard_inputs.tangled_cause(np.random.default_rng(0)), steps=200)
    assert found.p_value > 0.05 and found.bits < 2.5 * found.stderr and "spurious" in found.note
    linked = estimate(**hard_inputs.chain_link(np.random.default_rng(0))[0], steps=0)
    assert linked.p_value < 1e-6 and linked.stderr < 0.03


def test_several_columns_of_names_are_read_as_their_numbers_are():
    random = np.random.default_rng(0)
    a, other, same, *given = random.integers(4, size=(7, 3000))
    names = np.array(list("abcd"))
    found = estimate(names[a], names[np.where(same < 2, a, other)], names[np.transpose(given)], steps=80)
    assert found.bits == pytest.approx(0.45, abs=0.1)


def test_p_values_of_classes_are_valid_and_have_power():
    found = [estimate(**hard_inputs.unrelated_classes(np.random.default_rng(seed))).p_value for seed in range(40)]
    assert np.mean(np.less(found, 0.05)) <= 0.05
    x, other, same = np.random.default_rng(0).integers(4, size=(3, 600))
    assert estimate(x, np.where(same == 0, x, other)).p_value < 0.05


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 5))
def test_no_copy_or_group_straddles_a_split(seed, copies, group_size):
    random = np.random.default_rng(seed)
    rows = np.arange(300).repeat(copies)
    groups = np.where(random.random(len(rows)) < 0.02, random.permutation(rows), rows) // group_size
    folds = folds_of(units_of(copies_of(rows)[0], groups), random, torch.device("cpu"))
    assert sorted(torch.cat([fold.test for fold in folds]).tolist()) == list(range(len(rows)))
    for fold in folds:
        for label in (rows, groups):
            parts = [set(label[part]) for part in (fold.train, fold.val, fold.test)]
            assert sum(map(len, parts)) == len(set(label))


def test_class_names_in_any_container_give_what_their_numbers_give():
    random = np.random.default_rng(0)
    codes = np.r_[0, 1, 2, random.integers(3, size=597)]
    x, names = codes + random.normal(size=600), np.array(["setosa", "versicolor", "virginica"])[codes]
    plain = estimate(x, torch.tensor(codes), steps=40)
    shifted = pd.Series(names, index=np.arange(600) + 7, dtype="category")
    for y in (names, names.tolist(), shifted, pd.DataFrame({"kind": names})):
        assert estimate(pd.DataFrame({"a": x}), y, steps=40) == plain
    assert estimate(names, x, steps=40).bits == pytest.approx(plain.bits) == pytest.approx(0.37, abs=0.1)


@given(st.integers(3, 12), st.floats(0.1, 5), st.integers(0, 10**6))
def test_all_pairs_against_brute_force(rows, factor, seed):
    scores = torch.randn(rows, rows, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    critic = np.minimum(factor * (scores.numpy() - 0.5), 0)
    false = sum(math.exp(critic[i, j]) for i in range(rows) for j in range(rows) if i != j)
    nats = np.diag(critic).mean() - math.log((false + 2) / rows / (rows - 1))
    found = float(AllPairs(0.5, factor).terms(scores).mean())
    assert found == pytest.approx(nats / math.log(2)) and found <= cap_bits(rows)


@pytest.mark.parametrize("bits", [0, 8, 13, 40])
def test_all_pairs_reads_shared_bits_past_log_k(bits):
    val, test = (
        (each[:, None] == each).float()
        for each in torch.from_numpy(np.random.default_rng(0).integers(2**bits, size=(2, 1000)))
    )
    assert float(fit_all_pairs(val).terms(test).mean()) == pytest.approx(min(bits, cap_bits(1000)), abs=0.4)


def test_a_fine_direction_between_nearly_equal_columns():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 10_000))
    assert estimate(np.c_[1000 * a + b, 1000 * a - b], b + 0.3 * noise, steps=40).bits == pytest.approx(1.8, abs=0.1)


def test_independent_data_shares_nothing():
    x, y = np.random.default_rng(0).standard_t(3, (2, 10_000, 25))
    assert estimate(x, y).bits < 0.05


@pytest.mark.parametrize("size", [1, 10])
def test_a_copy_is_flagged(size):
    x = torch.randn(3000, size, generator=torch.Generator().manual_seed(0))
    found = estimate(x, x, steps=40)
    assert found.saturated and "copy" in found.note


def test_scale_and_constant_columns_change_nothing_and_the_random_state_is_kept():
    x, y, _ = CASES["normal 1"](np.random.default_rng(0), 1000)
    state = torch.get_rng_state()
    with torch.no_grad():
        plain = estimate(x, y, steps=40)
    assert estimate(1e9 * x + 5, y, steps=40).bits == pytest.approx(plain.bits, abs=1e-3)
    assert estimate(x**3, np.exp(y), steps=40).bits == pytest.approx(plain.bits, abs=0.1)
    assert estimate(np.c_[x, np.ones(1000)], y, steps=40).bits == pytest.approx(plain.bits, abs=0.1)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    "x, y, cause",
    [
        (np.arange(200), np.arange(300), "200 rows and y has 300"),
        (np.arange(200), np.r_[np.nan, np.arange(199)], "y holds NaN"),
        (np.arange(5), np.arange(5), "at least 100"),
        ([f"row {n}" for n in range(200)], np.arange(200), "200 different texts"),
        (["a", None] * 100, np.arange(200), "missing .* row 1"),
        (pd.Series(range(200)), pd.Series(range(200))[::-1], "one index in two orders"),
        ([[1.0], [1.0, 2.0]] * 100, np.arange(200), "one length"),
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
