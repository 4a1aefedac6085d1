"""CUDA against the CPU. These need no Ray, MLflow, DVC or pydantic."""

import numpy as np
import pytest
import torch
from test_ei import REFERENCE, linear
from test_ei_wide import WIDE
from test_modules import bare
from test_pack import MEMBERS
from test_steps import FURTHER, figures, joining, vib_pack
from test_views import CASES, datasets, planned, started  # noqa: F401

from benchmarks import closed_forms, own_models
from pipeline.deferred import Code
from pipeline.ei import measure
from pipeline.ei import runs as ei_runs
from pipeline.ei import settings as ei_settings
from pipeline.mi import estimate
from pipeline.pack.graph import Graphed
from pipeline.pack.loop import Loop
from pipeline.pack.start import starts_of
from pipeline.run import Run
from pipeline.vib import runs as vib_runs
from pipeline.vib.settings import Attacks, Design, Member
from pipeline.views import runs as views_runs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.mark.parametrize("case", REFERENCE, ids=[case["name"] for case in REFERENCE])
def test_reference_layers(case):
    found = measure(linear(case["weight"], case["bias"]).cuda(), case["activation"], case["bins"])
    assert found.parts_matrix.is_cuda
    assert (found.sensitivity, found.ei_parts) == pytest.approx((case["sensitivity"], case["ei_parts"]), abs=0.003)
    assert found.ei == pytest.approx(case["ei"], abs=0.03 + 2 * case["ei_uncertainty"])


@pytest.mark.parametrize("case", WIDE, ids=[case["name"] for case in WIDE])
def test_wide_reference_layers(case):
    found = measure(linear(case["weight"], case["bias"]).cuda(), case["activation"], case["bins"], shuffled=True)
    assert found.ei == pytest.approx(case["ei"], abs=0.01 * case["ei"] + 2 * case["ei_uncertainty"])
    assert found.ei_shuffled > 0


def test_ei_training_matches_the_cpu(digits):
    shared = ei_settings.Design(hidden=(6,), activation="sigmoid", steps=200, checkpoints=1)
    runs = [Run("", {}, "", shared, ei_settings.Member(0, shuffled)) for shuffled in (False, True)]
    for cpu, cuda in zip(*(ei_runs.compute(digits, runs, Loop(device)) for device in ("cpu", "cuda"))):
        assert cuda.metrics["train_loss"] == pytest.approx(cpu.metrics["train_loss"], abs=1e-3)


@pytest.mark.parametrize(
    "task, method, figure",
    [("classify", "vib", "izy_bits"), ("embed", "vib_2d", "izy_bits"), ("reconstruct", "vae", "distortion_bits")],
)
def test_vib_learns_as_on_the_cpu(digits, task, method, figure):
    shape = {"hidden": (64,), "bottleneck": 2 if task == "embed" else 8}
    attacks = Attacks(epsilons=(0.1,)) if task == "classify" else None
    design = Design(task=task, steps=500, learning_rate=5e-3, precision="auto", attacks=attacks, **shape)
    runs = [Run("", {}, "", design, Member(method, 0.03, seed)) for seed in range(3)]
    cpu, cuda = (np.mean([r.metrics[figure] for r in vib_runs.compute(digits, runs, Loop(d))]) for d in ("cpu", "cuda"))
    assert cuda == pytest.approx(cpu, rel=0.1)


@pytest.mark.parametrize("name, family, settings, design", [*CASES, ("digits", "known", [3.3], {})])
def test_views_learn_as_on_the_cpu(datasets, name, family, settings, design):  # noqa: F811
    runs = started(datasets[name], [run for seed in range(3) for run in planned(family, settings[:1], seed, **design)])
    cpu, cuda = (
        np.mean([r.metrics["mi_bits"] for r in views_runs.compute(datasets[name], runs, Loop(d))])
        for d in ("cpu", "cuda")
    )
    assert cuda == pytest.approx(cpu, abs=0.3)


@pytest.mark.parametrize("function", [own_models.cnn, own_models.Transformer, own_models.Recurrent])
def test_own_modules_learn_as_on_the_cpu(digits, function):
    starts = starts_of(Code.parse(function), digits.train.x, range(3))
    design = Design(task="classify", encoder="own", steps=500, precision="auto", attacks=Attacks(epsilons=(0.1,)))
    members = [Member("vib", beta, seed) for seed in starts for beta in (0.003, 0.01)]
    runs = [Run("", {}, "", design, member, starts=(starts[member.seed],)) for member in members]
    cpu, cuda = (
        np.mean([r.metrics["izy_bits"] for r in vib_runs.compute(digits, runs, Loop(d))]) for d in ("cpu", "cuda")
    )
    assert cuda == pytest.approx(cpu, rel=0.1)


def on_cuda(compute, data, runs):
    """The figures of an eager loop and of a graph, with the steps that were captured."""
    eager, graphed, steps = joining(Loop("cuda")), Loop("cuda"), []
    graphed.replayer = lambda step: steps.append(Graphed(step)) or steps[-1]
    return *(figures(compute(data, runs, loop), loop) for loop in (eager, graphed)), steps


@pytest.mark.parametrize("function", [None, own_models.mlp, own_models.Transformer, own_models.Recurrent])
def test_a_vib_graph_equals_the_eager_loop(digits, function):
    own = {"code": Code.parse(bare(function)), "encoder": "own"} if function else {}
    eager, graphed, steps = on_cuda(vib_runs.compute, digits, vib_pack(digits, [0, 1], MEMBERS, **own))
    np.testing.assert_allclose(graphed, eager, atol=2e-3, rtol=2e-3)
    assert steps and all(step.replay for step in steps)


@pytest.mark.parametrize("name, family, settings, design", CASES + FURTHER)
def test_a_views_graph_equals_the_eager_loop(datasets, name, family, settings, design):  # noqa: F811
    design = design | ({"generator_steps": 40} if "generator_steps" in design else {})
    runs = started(datasets[name], planned(family, settings, **design))
    eager, graphed, steps = on_cuda(views_runs.compute, datasets[name], runs)
    np.testing.assert_allclose(graphed, eager, atol=1e-2, rtol=1e-2)
    assert steps and all(step.replay for step in steps)


def test_estimate():
    x, y, bits = closed_forms.CASES["folded 25"](np.random.default_rng(0), 10_000)
    assert estimate(x, y, device="cuda").bits == pytest.approx(bits, rel=0.1)
