"""The paper's open questions: integrated information, and whether causal structure predicts generalisation."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import kendalltau
from test_ei import linear
from test_ei_wide import normal

from pipeline import run_study
from pipeline.ei import integrated_information, measure, population
from pipeline.ei.settings import FACTORS, Breed, Individual, Population
from pipeline.errors import UserError
from pipeline.pack.loop import Loop
from pipeline.report.document import Section
from pipeline.report.ei_population import NAMES, add_population, kendall
from pipeline.run import Run


def test_a_layer_of_two_parts_integrates_nothing():
    weight = torch.block_diag(normal(0, 2, 3), normal(1, 2, 2))[[2, 0, 3, 1]][:, [0, 3, 1, 2, 4]]
    found = integrated_information(linear(weight), "tanh", candidates=2)
    assert (found.inputs, found.outputs) == ((0, 2, 3), (1, 3)) and (found.partitions, found.sampled) == (15 * 14, 2)
    assert found.bits < 3 * found.stderr and found.ei > 4


@pytest.mark.parametrize("seed", range(3))
def test_the_minimum_partition_matches_brute_force(seed):
    weight, bins = normal(seed, 3, 3), 4
    u = torch.rand(400_000, 3, generator=torch.Generator().manual_seed(0))
    x, y = (
        (u * bins).long().numpy(),
        ((((2 * u - 1) @ weight.T).tanh() + 1) / 2 * bins).long().clamp_max(bins - 1).numpy(),
    )

    def information(inputs, outputs):
        def entropy(*columns):
            table = np.hstack(columns)
            shares = np.bincount(table @ bins ** np.arange(table.shape[1])) / len(table)
            return -sum(share * np.log2(share) for share in shares if share)

        return entropy(x[:, inputs]) + entropy(y[:, outputs]) - entropy(x[:, inputs], y[:, outputs])

    sides = [np.array(marks) for marks in itertools.product([False, True], repeat=3)][1:-1]
    parts = [information(a, b) + information(~a, ~b) for a in sides[:3] for b in sides]
    expected = information([0, 1, 2], [0, 1, 2]) - max(parts)
    found = integrated_information(linear(weight), "tanh", bins, candidates=4)
    assert found.bits == pytest.approx(expected, abs=3 * found.stderr) and expected > 0.2
    assert found.ei == pytest.approx(measure(linear(weight), "tanh", bins).ei, abs=0.05)


@pytest.mark.parametrize("shape", [(1, 4), (9, 9)])
def test_a_layer_that_cannot_be_searched_is_refused(shape):
    with pytest.raises(UserError, match="at least 2 units a side, and at most 16"):
        integrated_information(linear(torch.ones(shape)), "tanh")


def made_up(**measures):
    """A population whose gap grows with every factor."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(itertools.product(*[(1, 2)] * 6, range(5)), columns=[*FACTORS, "seed"])
    gap = table[list(FACTORS)].sum(axis=1)
    table = table.assign(**{name: gap + 0.3 * random.normal(size=len(gap)) for name in ("val_gap", "test_gap")})
    table = table.assign(**{name: random.normal(size=len(gap)) for name in NAMES})
    return table.assign(**{name: table.eval(formula) for name, formula in measures.items()})


@pytest.mark.parametrize(
    "measures, verdicts",
    [
        ({"degeneracy": "-(" + "+".join(FACTORS) + ")"}, ["supported", "supported"]),
        ({"ei": "+".join(FACTORS) + "- 2 * depth", "spectral_norm": "+".join(FACTORS)}, ["not supported"] * 2),
        ({}, ["inconclusive", "inconclusive"]),
    ],
)
def test_the_verdicts_follow_the_correlations(measures, verdicts):
    out = Section("", "ei")
    add_population(out, made_up(**measures), Population(), "accuracy")
    assert [claim.verdict for claim in out.claims] == verdicts
    assert not any(claim.control.endswith(": supported") for claim in out.claims)


def test_kendalls_tau():
    rows = made_up(ei="ei + width").query("seed == 0")
    assert kendall(rows, "ei", "test_gap") == pytest.approx(kendalltau(rows["ei"], rows["test_gap"]).statistic)
    pairs = [pair for _, pair in rows.groupby([factor for factor in FACTORS if factor != "width"])]
    expected = np.mean([kendalltau(pair["ei"], pair["test_gap"]).statistic for pair in pairs])
    assert kendall(rows, "ei", "test_gap", "width") == pytest.approx(expected)


def test_a_member_of_the_population_is_the_same_in_any_pack_and_noise_widens_its_gap(digits):
    breed = Breed(width=24, depth=1, learning_rate=0.01, weight_decay=0.0, examples=1000, steps=250, bins=8)
    members = [Individual(1.0, 0.0, 0), Individual(0.1, 0.0, 0), Individual(0.1, 0.5, 1)]
    runs = [Run("", {}, "", breed, member) for member in members]
    whole, few, noisy = (result.metrics for result in population.compute(digits, runs, Loop()))
    assert whole["test_accuracy"] > 0.9 and 0 < whole["test_gap"] < few["test_gap"] < noisy["test_gap"] - 0.2
    assert whole["parameters"] == 65 * 24 + 25 * 10 and whole["degeneracy"] == pytest.approx(
        whole["sensitivity"] - whole["ei"]
    )
    assert population.compute(digits, runs[2:], Loop())[0].metrics == pytest.approx(noisy, rel=0.02)


@pytest.mark.parametrize("task", ["classify", "regress", "none"])
def test_the_study_has_a_population_where_there_are_labels(task):
    x = np.random.default_rng(0).normal(size=(300, 4))
    y = {"classify": x[:, 0] > 0, "regress": x[:, 0] + x[:, 1], "none": None}[task]
    grid = {"width": [3], "depth": [1], "learning_rate": [0.01], "weight_decay": [0], "steps": 100}
    result = run_study(
        "ei", x, y, networks={"own": {"hidden": [], "steps": 1, "checkpoints": 1}}, population=grid, seeds=[0, 1]
    )
    assert len(result.tables.get("population", ())) == (0 if y is None else 8)
    assert ("ei-generalisation" in [claim["id"] for claim in result.claims]) == (y is not None)
