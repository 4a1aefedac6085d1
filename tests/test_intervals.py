from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import balanced_accuracy_score

from benchmarks.intervals import WORLDS, World, rates
from pipeline.mi.intervals import SHARE, Outcomes
from pipeline.report.verdicts import Gap, judge
from pipeline.seeds import whole_settings

LEVEL = 0.96  # of the quantiles


def ends(outcomes):
    return outcomes.interval.low, outcomes.interval.high


def test_seeds_alone_and_examples_alone_give_students_interval():
    values = np.random.default_rng(0).normal(size=7)
    expected = stats.t.interval(LEVEL, 6, values.mean(), stats.sem(values))
    for outcomes in (Outcomes.of_seeds(values), Outcomes(values), Outcomes(np.tile(values, (3, 1)))):
        assert ends(outcomes) == pytest.approx(expected)


@pytest.mark.parametrize("wrong, examples", [(0, 36), (102, 293), (1000, 1000)])
def test_seeds_that_all_agree_give_agresti_and_coulls_interval(wrong, examples):
    reach = stats.t.ppf((1 + LEVEL) / 2, examples - 1)
    centre = (wrong + reach**2 / 2) / (examples + reach**2)
    half = reach * np.sqrt(centre * (1 - centre) / (examples + reach**2))
    outcomes = Outcomes(np.tile(np.arange(examples) < wrong, (3, 1)).astype(float), span=SHARE)
    assert ends(outcomes) == pytest.approx((max(0, centre - half), min(1, centre + half)), abs=2e-4)


@given(st.integers(0, 1000), st.integers(2, 6))
def test_copies_within_a_group_add_no_certainty(seed, copies):
    right = (np.random.default_rng(seed).random((3, 40)) < 0.8).astype(float)
    copied = Outcomes(right.repeat(copies, 1), np.arange(40).repeat(copies), SHARE)
    assert ends(copied) == pytest.approx(ends(Outcomes(right, span=SHARE)))
    assert np.ptp(ends(replace(copied, groups=None))) < np.ptp(ends(copied))


@given(st.integers(0, 1000))
def test_balanced_accuracy_and_the_mirror_of_an_interval(seed):
    random = np.random.default_rng(seed)
    y, predicted = random.choice(3, (2, 200), p=[0.7, 0.2, 0.1])
    balanced = Outcomes((y == predicted).astype(float), span=SHARE, classes=y)
    assert balanced.mean == pytest.approx(balanced_accuracy_score(y, predicted))
    assert ends(1 - balanced) == pytest.approx((1 - balanced.interval.high, 1 - balanced.interval.low))


@pytest.mark.parametrize("groups_by_class", [[18, 2], [19, 1], [1] * 10])
def test_a_guesser_does_not_beat_chance_where_each_group_has_one_class(groups_by_class):
    random, chance = np.random.default_rng(0), 1 / len(groups_by_class)
    groups = np.arange(sum(groups_by_class)).repeat(20)
    classes = np.arange(len(groups_by_class)).repeat(groups_by_class)[groups]
    covered = []
    for _ in range(300):
        luck = random.beta(0.2 * chance, 0.2 * (1 - chance), groups.max() + 1)[groups]
        right = np.tile(random.random(len(groups)) < luck, (3, 1)).astype(float)
        low, high = ends(Outcomes(right, groups, SHARE, classes))
        covered.append(low <= chance <= high)
    assert np.mean(covered) >= 0.93


def check_simulation(name, seeds, trials):
    covered, _, decided = rates(WORLDS[name], seeds, 0, trials)
    assert covered >= 0.93 and decided <= 0.05 and rates(WORLDS[name], seeds, 0.02, trials)[1] >= 0.93


@pytest.mark.parametrize("seeds", [3, 10])
def test_intervals_cover_and_null_cases_stay_open(seeds):
    check_simulation("like the digits", seeds, 600)


@pytest.mark.long
@pytest.mark.parametrize("seeds", [3, 10])
@pytest.mark.parametrize("name", list(WORLDS)[1:])
def test_so_they_do_in_harder_worlds(name, seeds):
    check_simulation(name, seeds, 2000)


def test_power_grows_with_seeds_and_with_examples():
    power = {(s, n): rates(World(examples=n), s, 0.02, 150)[2] for s in (3, 10) for n in (250, 2000)}
    assert power[3, 250] + 0.1 < min(power[3, 2000], power[10, 250])
    assert max(power[3, 2000], power[10, 250]) + 0.1 < power[10, 2000]


UP, DOWN, OPEN = (Outcomes.of_seeds(values) for values in ([1, 1.1, 1.2], [-1, -1.1, -1.2], [-1, 1, 2]))
BARELY_DOWN = Outcomes.of_seeds([-0.7, -1, -1.3])


@pytest.mark.parametrize(
    "gaps, obstacle, verdict, reason",
    [
        ([Gap("a", UP), Gap("b", OPEN, needed=False)], "", "supported", "above zero"),
        ([Gap("a", UP), Gap("b", DOWN, needed=False)], "", "not supported", "below zero for b"),
        ([Gap("a", UP), Gap("b", OPEN)], "", "inconclusive", "add seeds"),
        ([Gap("a", Outcomes(np.array([1.0, -1, 2])))], "", "inconclusive", "too few test examples"),
        ([Gap("a", BARELY_DOWN)], "", "not supported", "below zero"),
        ([Gap("a", BARELY_DOWN), Gap("b", UP)], "", "inconclusive", "Widened"),
        ([Gap("a", DOWN, excuse="short grid")], "", "inconclusive", "short grid"),
        ([Gap("a", UP, doubt="weak rival")], "", "inconclusive", "weak rival"),
        ([Gap("a", UP)], "not learned", "inconclusive", "not learned"),
        ([Gap("a", Outcomes(np.ones((1, 99))))], "", "inconclusive", "One seed"),
        ([Gap("a", Outcomes(np.ones((3, 99)), np.zeros(99)))], "", "inconclusive", "too few test groups"),
        ([Gap("a", UP), Gap("b", Outcomes.of_seeds([1, np.nan]))], "", "inconclusive", "missing"),
        ([], "", "inconclusive", "missing"),
    ],
)
def test_the_rule(gaps, obstacle, verdict, reason):
    judgement = judge(gaps, obstacle)
    assert judgement.verdict == verdict and reason in judgement.reason


def test_a_setting_with_a_diverged_seed_is_left_out_whole():
    table = pd.DataFrame({"beta": [1, 1, 2, 2], "diverged": [False, True, False, False]})
    assert list(whole_settings(table, ["beta"])["beta"]) == [2, 2]
