"""The annealed curve, target rates, the grid that adapts, learned priors, and the bits of each input."""

import dataclasses
import math
import re

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_diabetes, load_digits
from test_pack import twin
from test_tasks import text_of
from torch import distributions, nn

from benchmarks.vib_curve import ONLY_VIB, gaps, known_table
from pipeline import run_study, vib
from pipeline.data.dataset import Dataset, Split
from pipeline.errors import UserError
from pipeline.pack.loop import Loop
from pipeline.pack.random import Seeds
from pipeline.run import Run
from pipeline.vib import Bottleneck, prior, runs, vib_loss
from pipeline.vib.anneal import anneal
from pipeline.vib.bottleneck import Posterior
from pipeline.vib.distributed import INPUT_SIZE, OFFSET_PACE, EachInput
from pipeline.vib.follow_up import missing_betas
from pipeline.vib.inputs import inputs_of, with_only
from pipeline.vib.settings import Design, Member

SMALL = ONLY_VIB | {"encoder": "mlp", "hidden": [64], "bottleneck": 16, "steps": 800, "learning_rate": 0.005}
DESIGN = Design(task="classify", hidden=(64,), bottleneck=16, steps=1000, learning_rate=0.005, precision="fp32")
DIGITS = load_digits().images, load_digits().target


def figures(data, method, strengths, **design):
    planned = [Run("", {}, "", dataclasses.replace(DESIGN, **design), Member(method, each, 0)) for each in strengths]
    return pd.DataFrame([result.metrics for result in runs.compute(data, planned, Loop())])


def test_the_annealed_curve_is_that_of_separate_runs_and_is_confirmed_by_one(tmp_path):
    separate, walked = (run_study("vib", *DIGITS, sweep=sweep, **SMALL) for sweep in ("separate", "annealed"))
    assert len(found := gaps(separate, walked)) > 5 and found.abs().max() < 0.1

    rows, chosen = walked.table, dict(list(walked.tables["chosen"].groupby("choice")))
    assert (rows["annealed"] == (rows["method"] == "vib")).all() and not separate.table["annealed"].any()
    assert len(walked.tables["runs"]) == 6 and rows["key"].is_unique and len(rows) == 3 * 13 + 3
    assert chosen["recommended"]["val_rate_bits"].mean() == pytest.approx(
        chosen["annealed"]["val_rate_bits"].mean(), 0.06
    )
    assert walked.answer.startswith("Use a rate of") and "β, annealed" in text_of(walked, tmp_path)
    assert all("only on separate runs" in claim["reason"] for claim in walked.claims)
    assert any(claim["verdict"] == "supported" for claim in separate.claims)


def test_a_resumed_walk_ends_exactly_as_an_unbroken_one(digits, tmp_path):
    def interrupt(fraction):
        if fraction > 0.8:
            raise KeyboardInterrupt

    design = dataclasses.replace(DESIGN, steps=100, betas=(0.001, 0.01, 0.1), keep="best")
    planned, file = [Run("", {}, "", design, Member("vib", 0.0, seed)) for seed in (0, 1)], tmp_path / "pack.pt"
    with pytest.raises(KeyboardInterrupt):
        runs.compute(digits, planned, Loop("cpu", file, 0.0, interrupt))
    resumed, unbroken = (runs.compute(digits, planned, loop)[1] for loop in (Loop("cpu", file), Loop()))
    assert resumed.tables == unbroken.tables and len(resumed.tables["levels"]) == 3


def test_a_walk_that_diverges_keeps_its_earlier_rows(tmp_path):
    result = run_study("vib", *DIGITS, sweep="annealed", betas=[0.01, 1e38], keep="last", **SMALL | {"steps": 200})
    assert result.table.query("annealed").groupby("beta")["diverged"].mean().tolist() == [0, 1]
    assert "diverged at β = 1e+38" in text_of(result, tmp_path)


def test_each_level_of_a_walk_is_measured_under_its_own_beta(digits):
    design = dataclasses.replace(DESIGN, steps=20, betas=(0.0, 0.5))
    loop = Loop()
    weights = anneal(digits, design, [Member("vib", 0.0, 0)], loop, (), lambda model: twin(model.encoder)[0].weight)
    assert [point["train/beta"] for point in loop.curves[0]] == [0, 0.5] and not torch.equal(*weights)


@pytest.mark.parametrize("design", [{}, {"keep": "best"}])
def test_target_rates_are_met_on_test_data(digits, design):
    found = figures(digits, "vib_rate", targets := [2.0, 10.0, 50.0], steered=True, **design)
    assert found["rate_bits"].tolist() == pytest.approx(targets, rel=0.05)
    assert found["beta"].is_monotonic_decreasing and found["test_error"][1] < 0.06


def test_a_target_keeps_the_early_state_of_a_network_that_overfits():
    random = np.random.default_rng(0)
    x = random.normal(size=(3, 1000, 20)).astype(np.float32)
    data = Dataset("table", ["a", "b"], *map(Split, x, (x[..., 0] + random.normal(size=(3, 1000)) > 0).astype(int)))
    wide = {"hidden": (256, 256), "bottleneck": 32, "learning_rate": 0.002, "keep": "best"}
    (plain,) = figures(data, "vib", [0.001], **wide).itertuples()
    (steered,) = figures(data, "vib_rate", [40.0], steered=True, **wide).itertuples()
    assert steered.rate_bits == pytest.approx(40, rel=0.05) and steered.izy_bits > plain.izy_bits - 0.05 > 0.1


def test_steering_outlasts_16_bits_an_overflow_and_another_targets_state():
    bottleneck, x = Bottleneck(4, 2, rate_bits=20).bfloat16(), torch.ones(3, 4, dtype=torch.bfloat16)
    bottleneck.load_state_dict(Bottleneck(4, 2, rate_bits=5).state_dict())
    bottleneck.hold_out(x * math.nan)
    for features in (x * math.inf, x):
        bottleneck(features)
    assert 0 < bottleneck.beta < 1 and bottleneck.beta.dtype == torch.float32
    assert bottleneck.steering.target.item() == pytest.approx(20 * math.log(2))


def test_the_model_is_saved_at_the_target_and_a_target_out_of_reach_is_named(tmp_path):
    result = run_study("vib", *DIGITS, betas=[], rate_bits=[5000], **SMALL | {"steps": 200})
    assert result.answer.startswith("Use a rate of 5000 bits") and "no use for more" in result.answer
    (tmp_path / "model").write_bytes(result.files["model.safetensors"])
    assert (vib.load(tmp_path / "model").predict(DIGITS[0]) == DIGITS[1].astype(str)).mean() > 0.9
    assert re.search(r"5000 .* −9\d\.\d%", text_of(result, tmp_path))


@pytest.mark.parametrize("bits", [3, 20])
def test_a_bottleneck_steers_a_users_own_loop(digits, bits):
    torch.manual_seed(0)
    x, val = (torch.tensor(split.x).flatten(1) for split in (digits.train, digits.val))
    body = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Dropout(0.3))  # which lifts the rate in training
    model = nn.ModuleList([body, bottleneck := Bottleneck(64, 16, rate_bits=bits), head := nn.Linear(16, 10)])
    optimiser = torch.optim.Adam(model.parameters(), 0.003, fused=True)
    for step in range(1500):
        rows = torch.randint(len(x), (100,))
        z, rate = bottleneck(body(x[rows]))
        optimiser.zero_grad()
        vib_loss(head(z), torch.tensor(digits.train.y)[rows], rate, bottleneck.beta).backward()
        optimiser.param_groups[0]["lr"] = 0.003 * 0.1 ** (step / 1500)
        optimiser.step()
        if step % 50 == 49:
            bottleneck.hold_out(body.eval()(val))
            body.train()
    beta = bottleneck.beta
    assert model.eval()[1](body(val))[1].mean().item() / math.log(2) == pytest.approx(bits, rel=0.05)
    assert bottleneck.beta == beta


def test_bad_targets_and_priors_are_refused():
    with pytest.raises(UserError, match="positive"):
        Bottleneck(4, 2, rate_bits=0)
    with pytest.raises(UserError, match="no target"):
        Bottleneck(4, 2).hold_out(torch.zeros(3, 4))
    x = np.random.default_rng(0).normal(size=(200, 3))
    for y, settings, cause in (
        (x.sum(1), {"prior": "class"}, "needs classes"),
        (None, {"rate_bits": [3]}, "needs labels"),
        (x.sum(1), {"betas": []}, "at least 1"),
    ):
        with pytest.raises(UserError, match=cause):
            run_study("vib", x, y, **settings)


def test_the_regression_curve_lies_just_under_the_gaussian_bottleneck():
    """Chechik et al. 2005, for one label: I(Z;Y) = -½ log(1 - ρ²(1 - 2^-2R)), with ρ² the share that x explains."""
    random, explained = np.random.default_rng(0), 0.8
    x = random.normal(size=(3, 10_000, 5)).astype(np.float32)
    x -= x.mean(1, keepdims=True)
    y = (x.sum(2) * (explained / 5) ** 0.5 + random.normal(0, (1 - explained) ** 0.5, (3, 10_000))).astype(np.float32)
    data = Dataset("table", [], *map(Split, x, y), target={"mean": 0.0, "scale": 1.0})
    planned = [
        Run("", {}, "", dataclasses.replace(DESIGN, task="regress"), Member("vib", b, 0))
        for b in (0.003, 0.03, 0.1, 0.3, 0.6)
    ]
    for result in runs.compute(data, planned, Loop()):
        terms, rate = result.arrays["outcome/izy_bits"], result.metrics["rate_bits"]
        best = -0.5 * math.log2(1 - explained * (1 - 2 ** (-2 * rate)))
        assert best - 0.1 < terms.mean() < best + 2 * terms.std() / len(terms) ** 0.5


def curve(**kept):
    return pd.DataFrame({"beta": [float(beta[1:].replace("_", ".")) for beta in kept], "val_izy_bits": kept.values()})


def test_further_betas_go_past_the_end_and_into_cliffs():
    assert missing_betas(curve(b0=3, b0_1=2.5, b0_4=1.2, b1=0)) == []
    assert missing_betas(curve(b0=3, b0_1=2.9, b0_4=0.1, b1=0)) == [0.2]
    assert missing_betas(curve(b0=3, b0_1=2.9, b1=2)) == [4] and not missing_betas(curve(b0=3, b1=2), False)
    assert missing_betas(curve(b0=0.001, b1=-0.5)) == []


@pytest.mark.parametrize("extra, count", [("auto", 0), (1, 1), (9, None)])
def test_the_grid_grows_until_the_curve_collapses_within_its_budget(extra, count, tmp_path):
    result = run_study("vib", *DIGITS, betas=[0.001, 0.01], extra_betas=extra, seeds=[0], **SMALL | {"steps": 200})
    kept = result.table.set_index("beta")["val_izy_bits"].sort_index()
    if count is None:
        assert 4 < len(kept) < 11 and kept.iloc[-1] < kept.max() / 4 and (-kept.diff()).max() < kept.max() / 2
    else:
        assert len(kept) == 2 + count
    assert count != 1 or "β = 0.04 was added" in text_of(result, tmp_path)


def test_a_mixture_has_the_densities_and_the_kl_of_torch():
    torch.manual_seed(0)
    mixture, z = prior.Mixture(Seeds([0]), 3, shares := torch.tensor([0.2, 0.8])), torch.randn(1, 50, 3)
    mixture.log_scales.data.normal_(0, 0.1)
    parts = distributions.Normal(prior.PACE * mixture.means[0], (prior.PACE * mixture.log_scales[0]).exp())
    plain = distributions.MixtureSameFamily(distributions.Categorical(shares), distributions.Independent(parts, 1))
    posterior, y, noise = Posterior(z, torch.rand(1, 50, 3) + 0.1), torch.randint(2, (1, 50)), torch.randn(1, 50, 3)
    own, sample = distributions.Normal(posterior.mean, posterior.scale), posterior.sample(noise)
    torch.testing.assert_close(mixture.rate(posterior, noise), own.log_prob(sample).sum(2) - plain.log_prob(sample))
    of_class = distributions.Normal(parts.loc[y], parts.scale[y])
    torch.testing.assert_close(mixture.residual(posterior, y), distributions.kl_divergence(own, of_class).sum(2))


def test_learned_priors_halve_the_gap_to_the_upper_bound_at_equal_error(digits):
    standard, *learned = (
        figures(digits, "vib", [0.01], prior=name).iloc[0] for name in ("standard", "learned", "class")
    )
    for found in learned:
        assert found["rate_bits"] - found["izx_upper_bits"] < (standard["rate_bits"] - standard["izx_upper_bits"]) / 2
        assert found["izx_lower_bits"] < found["rate_bits"] and found["test_error"] < standard["test_error"] + 0.01
    # I(Z;X) = I(Z;X|Y) + I(Z;Y), and the mixture's bound is the tighter.
    assert found["rate_bits"] < found["residual_rate_bits"] + math.log2(10) + 0.1


def test_each_input_reaches_only_its_own_dimensions_as_in_plain_torch():
    places = [range(0, 70), range(70, 71), range(71, 74), range(74, 75), range(75, 77)]
    encoder, x = EachInput(Seeds([0, 1]), places), torch.randn(2, 9, 77)
    for group in encoder.groups:
        group.offset.data.normal_()
    found = encoder(x)[1].unflatten(1, (2, len(places), INPUT_SIZE))
    for number, (kind, row) in enumerate([(2, 0), (0, 0), (1, 0), (0, 1), (1, 1)]):
        inner, bias, outer, offset = (weight[1, row] for weight in encoder.groups[kind].parameters())
        hidden = (x[1][:, places[number]] @ inner[:, : len(places[number])].T + bias.T).relu()
        torch.testing.assert_close(found[:, :, number].flatten(1), hidden @ outer.T + OFFSET_PACE * offset.T)


def test_a_text_is_one_input_and_pictures_have_none(digits):
    columns = [{"name": "age"}, {"name": "town", "levels": ["a", "b", "c"]}]
    splits = [Split(np.ones((2, 6), np.float32), np.arange(2))] * 3
    table = Dataset("table", ["x", "y"], *splits, {"columns": columns, "embed": {"text": "note", "mean": [0, 0]}})
    assert inputs_of(table) == {"note": range(2), "age": range(2, 3), "town": range(3, 6)} and not inputs_of(digits)
    assert with_only(table, ("note", "town")).test.x[0].tolist() == [1, 1, 0, 1, 1, 1]


def test_the_inputs_that_matter_are_found_in_every_seed_and_noise_gets_nothing(tmp_path):
    x, y = known_table(3000, 10)
    x["x1"] = np.where(x["x1"] > 0, "up", np.where(x["x1"] > -1, "down", "far down"))
    result = run_study("vib", x.rename(columns={"x2": "=_$x_2$"}), y, betas=[0.01], **ONLY_VIB | {"steps": 1000})
    assert list(result.tables["inputs"]) == ["input", "beta", "seed", "bits"]
    bits = result.tables["inputs"].merge(result.tables["named"][["beta"]].head(1)).pivot_table("bits", "seed", "input")
    assert (bits[["x1", "=_$x_2$"]] > 0.9).all(axis=None) and (bits["x0"] + bits["x3"] > 0.9).all() and len(bits) == 3
    assert bits.drop(columns=["x0", "x1", "=_$x_2$", "x3"]).max(axis=None) < 0.05
    assert "Of 10 inputs" in result.answer and "=_$x_2$" in text_of(result, tmp_path)
    assert result.tables["vib_named"]["test_error"].mean() < min(0.03, result.table["test_error"].mean())


def test_noise_beside_a_real_table_is_not_named():
    x, y = load_diabetes(return_X_y=True, as_frame=True)
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(len(x), 4))).add_prefix("noise")
    named = run_study("vib", x.join(noise), y, betas=[0.01], **ONLY_VIB | {"steps": 100}).tables["named"]["input"]
    assert {"bmi", "s5"} <= set(named) and not named.str.startswith("noise").any()


@pytest.mark.long
def test_the_channel_that_matters_is_named_and_in_pure_noise_none_is():
    random = np.random.default_rng(1)
    x, y = random.normal(size=(600, 3, 40)), random.integers(2, size=600)
    settings = ONLY_VIB | {"betas": [0.01], "steps": 100, "data": {"kind": "series", "channels": "first"}}
    tables = run_study("vib", x, y, **settings).tables
    assert len(tables["inputs"]) and "named" not in tables
    x[:, 1] += np.sin(np.arange(40) * (y[:, None] + 1) + random.uniform(0, 6, (600, 1)))
    assert run_study("vib", x, y, **settings).tables["named"]["input"].tolist() == ["channel 2"]
