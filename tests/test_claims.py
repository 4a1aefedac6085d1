"""Every claim's rule, on made-up results in which the claim is true, false, or beyond the grid."""

import numpy as np
import pandas as pd
import pytest

from pipeline.ei.edges import fine_peak
from pipeline.mi.intervals import Outcomes
from pipeline.report import ei_claims, ei_measures, vib_claims, views_claims
from pipeline.report.document import Section
from pipeline.report.views_levels import BOTH, EXCESS, MISSING, SWEET, Level, Swept
from pipeline.scores import Scores

YES, NO, OPEN = "supported", "not supported", "inconclusive"
SCORES = Scores({})  # so that a column's interval is over seeds


def verdicts(rule, *arguments, **options):
    rule(out := Section(""), *arguments, **options)
    assert all(claim.reason for claim in out.claims)
    return {claim.id: claim.verdict for claim in out.claims}


def seeds(table, *exact):
    """Three seeds that scatter slightly about each row."""
    table = pd.concat([pd.DataFrame(table).assign(seed=seed) for seed in range(3)], ignore_index=True)
    noisy = table.select_dtypes("float").columns.difference(exact)
    table[noisy] += np.random.default_rng(len(table)).normal(0, 1e-4, table[noisy].shape)
    return table


def about(value):
    return Outcomes.of_seeds(value + np.random.default_rng(int(1000 * value)).normal(0, 1e-4, 3))


@pytest.mark.parametrize(
    "betas, errors, rates, bits, unlearned, expected",
    [
        ([0, 0.01, 2], [0.1, 0.05, 0.9], [90.0, 9, 0.1], [3, 3, 0.0], "", (YES, YES, YES)),
        ([0, 0.01, 2], [0.05, 0.1, 0.11], [9.0, 90, 0.1], [3, 3, 2.9], "", (NO, NO, NO)),
        ([0, 0.01, 0.1], [0.1, 0.07, 0.05], [90.0, 9, 5], [3, 3, 3.0], "", (YES, OPEN, OPEN)),
        ([0.001, 0.01, 2], [0.05, 0.1, 0.9], [90.0, 9, 5], [3, 3, 0.0], "", (YES, OPEN, YES)),
        ([0, 0.01, 2], [0.1, 0.05, 0.9], [90.0, 9, 0.1], [3, 3, 0.0], "did not learn", (YES, OPEN, OPEN)),
    ],
)
def test_the_beta_sweep(betas, errors, rates, bits, unlearned, expected):
    table = seeds(
        {"beta": betas, "test_error": errors, "val_error": errors, "rate_bits": rates, "izy_bits": bits}, "beta"
    )
    assert verdicts(vib_claims.judge_sweep, SCORES, table, unlearned) == dict(
        zip(("rate", "middle", "collapse"), expected)
    )


@pytest.mark.parametrize("distortions, expected", [([1.0, 2, 3], YES), ([1.0, 4, 3], NO)])
def test_the_autoencoder(distortions, expected):
    table = seeds({"beta": [1, 2, 3], "rate_bits": [3.0, 2, 1], "distortion_bits": distortions})
    assert verdicts(vib_claims.judge_autoencoder, SCORES, table) == {"vae": expected}


@pytest.mark.parametrize("lead, last_dropout, won, lost", [(0.1, 2, YES, NO), (-0.1, 2, NO, YES), (0.1, 1, OPEN, NO)])
def test_rivals_are_judged_for_each_attack(lead, last_dropout, won, lost):
    accuracy = np.array([0.6 + lead, 0.55, 0.6])
    columns = {"fgsm_0.1_accuracy": accuracy, "pgd_0.1_accuracy": accuracy, "l2_0.1_accuracy": [0.6 - lead, 0.55, 0.6]}
    methods = {"method": ["vib", "none", "dropout"], "strength": [1, 0, 1]}
    picks = dict(list(seeds(methods | columns | {"test_error": 1 - accuracy}).groupby("method")))
    grid = pd.DataFrame({"method": ["vib", "dropout"], "strength": [2, last_dropout]})
    found = verdicts(vib_claims.judge_rivals, SCORES, picks, grid, [0.1], "")
    assert found == {"generalises": won, "robust-fgsm": won, "robust": won, "robust-l2": lost}


def level(name, accuracy, shared, of_label=3.0, **traits):
    return Level(name, accuracy, about(accuracy), about(shared), about(of_label), **{"learned": True} | traits)


def family(accuracies, shared=(10, 9, 6, 3, 0), of_label=3.0, **traits):
    """Its first views are identical."""
    levels = [
        level(str(n), *case, of_label, identical=not n, **traits) for n, case in enumerate(zip(accuracies, shared))
    ]
    return Swept("f", "main", levels, True, "", {}, about(3.0))


@pytest.mark.parametrize(
    "swept, u, sweet_spot",
    [
        (family([0.3, 0.6, 0.7, 0.9, 0.5]), YES, YES),
        (family([0.3, 0.6, 0.9, 0.7, 0.5]), YES, NO),
        (family([0.3, 0.6, 0.7, 0.9, 0.5], of_label=1.0), YES, NO),
        (family([0.3, 0.6, 0.7, 0.9, 0.5], shared=(10, 9, 8, 7, 0)), YES, OPEN),
        (family([0.3, 0.9, 0.8, 0.7, 0.5]), OPEN, NO),  # only the identical views are worse
        (family([0.95, 0.9, 0.8, 0.7, 0.5]), NO, NO),
        (family([0.3, 0.5, 0.6, 0.7, 0.9]), NO, NO),
        (family([0.3, 0.5, 0.6, 0.7, 0.9], shared=(10, 9, 8, 7, 6)), OPEN, OPEN),
        (family([0.3, 0.9, 0.5]), OPEN, OPEN),
        (family([0.3, 0.6, 0.7, 0.9, 0.5], learned=False), OPEN, OPEN),
    ],
)
def test_the_u_and_the_sweet_spot(swept, u, sweet_spot):
    assert verdicts(views_claims.judge_u, swept) == {"u-f": u}
    assert verdicts(views_claims.judge_sweet_spot, swept, True) == {"sweet-spot-f": sweet_spot}


@pytest.mark.parametrize(
    "shared, of_label, region", [(1, 3, MISSING), (3, 1, MISSING), (3, 3, SWEET), (6, 3, EXCESS), (6, 1, BOTH)]
)
def test_regions_follow_the_definition(shared, of_label, region):
    assert level("", 0.5, shared, of_label).region(3.0) == region


@pytest.mark.parametrize("a_if_b_is_shared, expected", [(0.2, YES), (0.95, NO)])
def test_tasks(a_if_b_is_shared, expected):
    accuracy = {("a", "a"): 0.9, ("a", "b"): a_if_b_is_shared, ("b", "a"): 0.3, ("b", "b"): 0.8}
    assert verdicts(views_claims.judge_tasks, {case: about(a) for case, a in accuracy.items()}, True) == {
        "task": expected
    }


@pytest.mark.parametrize("whitened, blind, expected", [((0.6, 6), (0.4, 4), YES), ((0.75, 3), (0.8, 4), NO)])
def test_learned_views_are_judged_against_whitening_and_not_their_input(whitened, blind, expected):
    split = {"space": "rgb", "control": "whitened"}
    levels = [
        level("rgb", 0.5, 9, kind="fixed", **split),
        level("whitened", *whitened, kind="whitened", **split),
        level("rgb unsupervised", *blind, kind="unsupervised", **split),
        level("rgb semi", 0.7, 5, kind="semi", **split),
    ]
    found = verdicts(views_claims.judge_learned, "c", levels, True)
    assert [found[f"{name}-c"] for name in ("game", "unsupervised", "semi")] == [expected] * 3
    assert verdicts(views_claims.judge_learned, "c", [*levels[:2], levels[3]], True) == {"learned-c": expected}


def test_edge_peaks_are_judged_with_fine_bins():
    fine = {name: fine_peak(name) for name in ei_claims.CLAIMED_PEAKS}
    assert fine == pytest.approx({"sigmoid": 2.70, "tanh": 1.27, "relu": 1.0}, abs=0.005)
    peaks = pd.DataFrame({"activation": list(fine), "overflow": "clip", "bins": 8, "peak_weight": 2.22})
    for factor, expected in ((1, YES), (1.3, NO)):
        found = verdicts(ei_claims.judge_peaks, peaks.assign(fine_peak_weight=factor * np.array([*fine.values()])))
        assert list(found.values()) == [expected] * 3


def network(ei=(0, 4, 4), moves=(1, 1), edges=None, test_loss=(1, 0.2, 0.5), learned=True, **columns):
    """Its loss falls in the first of two stretches. Each layer's sensitivity grows by its entry of `moves`."""
    rows = [
        {
            "step": 10 * n,
            "layer": layer + 1,
            "ei": float(ei[n]),
            "train_loss": (1, 0.2, 0.19)[n],
            "test_loss": test_loss[n],
        }
        | {"sensitivity": moved * n / 2, "degeneracy": 0.0, "inputs": edges[layer] if edges else 1, "outputs": 1}
        for n in range(3)
        for layer, moved in enumerate(moves)
    ]
    return seeds(pd.DataFrame(rows).assign(ei_stderr=0, learned=learned, **columns))


@pytest.mark.parametrize("ei, share", [([0, 4, 4], 1.0), ([0, 0, 4], 0.0), ([0, 2, 4], 0.5)])
def test_where_ei_moves(ei, share):
    assert ei_measures.share_in_fast_half(network(ei).query("seed == 0")) == pytest.approx(share, abs=1e-3)


@pytest.mark.parametrize(
    "real, shuffled, expected",
    [
        (network(), network((0, 1, 1)), YES),
        (network((0, 1, 4)), network((0, 0, 0)), NO),
        (network(), network((0, 5, 5)), NO),  # EI moves early whatever the labels
        (network(), network(), OPEN),
        (network(), None, OPEN),
        (network(learned=False), network((0, 1, 1)), OPEN),
    ],
)
def test_ei_moves_with_the_loss_beyond_shuffled_labels(real, shuffled, expected):
    assert verdicts(ei_claims.judge_moves, {"n": real}, {} if shuffled is None else {"n": shuffled}) == {
        "moves": expected
    }


@pytest.mark.parametrize(
    "rows, expected", [(network(), YES), (network((0, 4, 6)), NO), (network(test_loss=(1, 0.3, 0.2)), OPEN)]
)
def test_flat_while_overfitting(rows, expected):
    assert verdicts(ei_claims.judge_flat, {"n": rows}) == {"flat": expected}


@pytest.mark.parametrize("edges, expected", [((1, 1), YES), ((150, 1), NO)])
def test_layers_part_ways_for_each_edge(edges, expected):
    pair = {"mnist": network(moves=(150, 1), edges=edges), "iris": network(moves=(3, 1))}
    assert verdicts(ei_claims.judge_apart, pair) == {"apart": expected}


@pytest.mark.parametrize(
    "moves, learned, expected",
    [((5, 0.1, 5), True, YES), ((5, 5, 5), True, NO), ((0.1, 0.1, 0.1), True, OPEN), ((5, 0.1, 5), False, OPEN)],
)
def test_redundant_layers(moves, learned, expected):
    pair = {"deep": network(moves=moves, learned=learned), "shallow": network(moves=(5, 5))}
    assert verdicts(ei_claims.judge_redundant, pair) == {"redundant": expected}


@pytest.mark.parametrize("by_ei, expected", [(0.6, YES), (0.85, NO)])
def test_ablation(by_ei, expected):
    rows = network(cut_ei_parts_accuracy=by_ei, cut_weight_accuracy=0.8, cut_random_accuracy=0.9)
    assert verdicts(ei_claims.judge_ablation, SCORES, {"n": rows}) == {"ablation": expected}
