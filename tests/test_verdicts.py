import math

import pandas as pd
import pytest

from pipeline.report import ei, ei_claims
from pipeline.report.verdicts import all_of, exceeds, falls, peaks_inside
from pipeline.seeds import whole_settings

LOW, MIDDLE, HIGH, NOISY = (pd.Series(values) for values in ([1.0, 1.1], [2.0, 2.1], [3.0, 3.1], [1.0, 4.0]))


@pytest.mark.parametrize(
    "verdict, expected",
    [
        (exceeds(HIGH, LOW), "supported"),
        (exceeds(LOW, 2), "not supported"),
        (exceeds(NOISY, LOW), "inconclusive"),
        (exceeds(HIGH, LOW, least=5), "inconclusive"),
        (exceeds(HIGH[:1], LOW[:1]), "inconclusive"),
        (exceeds([9, 9, math.nan], LOW), "inconclusive"),
        (all_of([]), "inconclusive"),
        (falls([HIGH, MIDDLE, MIDDLE, LOW]), "supported"),
        (falls([MIDDLE, HIGH, LOW]), "not supported"),
        (peaks_inside([LOW, HIGH, MIDDLE], 1), "supported"),
        (peaks_inside([LOW, HIGH, MIDDLE], 2), "not supported"),
        (peaks_inside([LOW, MIDDLE, HIGH], 1), "not supported"),
        (peaks_inside([LOW, HIGH, NOISY], 1), "inconclusive"),
    ],
)
def test_rules(verdict, expected):
    assert verdict == expected


def test_a_setting_with_a_diverged_seed_is_left_out_whole():
    table = pd.DataFrame({"beta": [1, 1, 2, 2], "diverged": [False, True, False, False]})
    assert list(whole_settings(table, ["beta"])["beta"]) == [2, 2]


@pytest.mark.parametrize("ei, share", [([0, 4, 4], 1.0), ([0, 0, 4], 0.0), ([0, 2, 4], 0.5)])
def test_where_ei_moves(ei, share):
    run = pd.DataFrame({"step": [0, 10, 20], "layer": 1, "ei": ei, "ei_stderr": 0.0, "train_loss": [1.0, 0.2, 0.1]})
    assert ei_claims._moved_in_fast_half(run) == pytest.approx(share)


@pytest.mark.parametrize("accuracy, learned", [(0.51, False), (0.7, True)])
def test_an_ei_network_at_chance_is_said_not_to_have_learned(accuracy, learned):
    rows = pd.DataFrame({"network": "own", "step": [0, 9], "layer": 1, "test_accuracy": [0.9, accuracy]})
    said = ei._failure_to_learn(rows, {"commonest_share": 0.5, "examples": {"test": 400}, "shape": [25]})
    assert said is None if learned else "did not learn: 51.0%" in said
