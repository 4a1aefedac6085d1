import dataclasses
import math

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import MultivariateNormal, Normal, kl_divergence
from torch.nn import functional as F

from pipeline import vib
from pipeline.errors import UserError
from pipeline.mi.encoder_bounds import encoder_bounds
from pipeline.pack.loop import Loop
from pipeline.pack.random import Seeds
from pipeline.run import Run
from pipeline.vib import attacks, evaluate, runs
from pipeline.vib.bottleneck import Posterior, head_size, rate_penalty
from pipeline.vib.choices import recommend
from pipeline.vib.predictor import serialise
from pipeline.vib.settings import Design, Member
from pipeline.vib.train import train

PLAIN_ADAM = {"final_rate_share": 1.0, "second_momentum": 0.999}
DESIGN = Design(
    task="classify", hidden=(64,), bottleneck=8, steps=500, learning_rate=5e-3, precision="fp32", **PLAIN_ADAM
)
MEMBERS = [Member("vib", 1e-3, 0), Member("vib", 0.1, 0), Member("none", 0.0, 0), Member("vib", 3.0, 0)]
SEEDS = Seeds([member.seed for member in MEMBERS])


@pytest.fixture(scope="module")
def model(digits):
    return train(digits, DESIGN, MEMBERS, Loop())


@given(st.integers(1, 6), st.booleans(), st.integers(0, 10**6))
def test_the_rate_is_the_kl_of_torch_distributions(size, full, seed):
    head = torch.randn(7, head_size(size, full), generator=torch.Generator().manual_seed(seed))
    head[:, size : 2 * size] += 5
    head[:, 2 * size :] *= 30
    posterior = Posterior.from_head(head, size)
    normal = MultivariateNormal(posterior.mean.double(), posterior.covariance().double())
    expected = kl_divergence(normal, MultivariateNormal(torch.zeros(size).double(), torch.eye(size).double()))
    torch.testing.assert_close(posterior.rate(), expected.float(), atol=2e-3, rtol=1e-3)


def test_samples_have_the_posteriors_covariance():
    posterior = Posterior.from_head(torch.tensor([1.0, -2.0, 6.0, 5.0, 80.0]), 2)
    z = posterior.sample(torch.randn(200_000, 2, generator=torch.Generator().manual_seed(0)))
    torch.testing.assert_close(z.T.cov(), posterior.covariance(), atol=0.02, rtol=0)
    assert posterior.covariance()[0, 1] > 0.5


def test_the_squared_penalty_squares_the_mean_rate():
    assert float(rate_penalty(torch.tensor([1.0, 5.0]), 0.5, squared=True)) == 4.5


@pytest.mark.parametrize("size, gain, noise", [(1, 1.0, 0.5), (3, 3.0, 1.5), (8, 0.5, 0.1)])
def test_bounds_bracket_a_linear_gaussian_encoder(size, gain, noise):
    truth = size / 2 * math.log2(1 + gain**2 / noise**2)
    draws = torch.randn(8, 2, 1000, size, generator=torch.Generator().manual_seed(0))
    found = [encoder_bounds(gain * x, torch.full_like(x, noise), epsilon) for x, epsilon in draws]
    lower, upper = np.mean([b.lower.mean() for b in found]), torch.stack([b.upper for b in found]).mean((0, 2))
    rate = float(Posterior(gain * draws[:, 0], torch.full_like(draws[:, 0], noise)).rate().mean()) / math.log(2)
    assert lower - 0.04 <= truth <= upper.min() + 0.04
    assert upper[-1] == pytest.approx(rate, rel=0.02)  # with the prior alone, the bound is the rate
    if truth < 5:
        assert upper.min() - lower < 0.1 and upper.min() < rate


def metrics(model, data):
    results = runs._predictors(*evaluate.measured(model, data, SEEDS, Loop()), data)
    return {name: torch.tensor([result.metrics[name] for result in results]) for name in results[0].metrics}


def test_compression_lowers_the_rate_and_at_last_the_accuracy(model, digits):
    figures = metrics(model, digits)
    rate, error, vibs = figures["rate_bits"], figures["test_error"], [0, 1, 3]
    assert rate[0] > 2 * rate[1] > 20 * rate[3] and rate[2].isnan()
    assert error[:3].max() < 0.07 and error[3] > 0.7
    assert (figures["izx_lower_bits"][:2] <= figures["izx_upper_bits"][:2]).all()
    assert (figures["izy_bits"][vibs] <= rate[vibs]).all() and (figures["izx_upper_bits"][vibs] <= rate[vibs]).all()
    assert figures["test_error_one_z"][1] > error[1] and figures["test_error_one_z"][2] == error[2]


def plain_forward(model, member, x, noise):
    """One member's posterior, and its probabilities for each sample."""
    hidden, head, decoder = (
        (layer.weight[member], layer.bias[member]) for layer in (*model.encoder.layers, *model.decoder.layers)
    )
    mean, raw = (((2 * x.flatten(1) - 1) @ hidden[0] + hidden[1]).relu() @ head[0] + head[1]).chunk(2, 1)
    posterior = Normal(mean, F.softplus(raw - 5))
    return posterior, ((mean + posterior.scale * noise) @ decoder[0] + decoder[1]).double().softmax(-1)


def test_the_figures_equal_plain_torch(model, digits):
    figures = metrics(model, digits)
    expected, uppers = {}, {}
    for name, prefix in (("train", "train_"), ("val", "val_"), ("test", "")):
        x, y = torch.tensor(getattr(digits, name).x), torch.tensor(getattr(digits, name).y)
        noise = torch.stack([SEEDS.normal(name, sample, 1, len(y), 8)[1, 0] for sample in range(12)])
        posterior, q = plain_forward(model, 1, x, noise)
        shares = y.bincount() / len(y)
        expected |= {
            f"{name}_error": (q.mean(0).argmax(1) != y).double().mean(),
            f"{name}_error_one_z": (q[-1].argmax(1) != y).double().mean(),
            f"{name}_nll": F.nll_loss(q.mean(0).log(), y),
            f"{name}_ece": evaluate.calibration_error(q.mean(0, keepdim=True), y).mean(),
            f"{prefix}izy_bits": q[:, range(len(y)), y].log2().mean() - (shares * shares.log2()).sum(),
            f"{prefix}rate_bits": kl_divergence(posterior, Normal(0, 1)).sum(1).mean() / math.log(2),
        }
        mean, scale = posterior.mean[:1000], posterior.scale[:1000]
        bounds = encoder_bounds(mean, scale, SEEDS.normal(f"{name} bounds", 0, *mean.shape)[1])
        expected[f"{prefix}izx_lower_bits"], uppers[name] = bounds.lower.mean(), bounds.upper.mean(1)
    expected["gap"] = expected["test_error"] - expected["train_error"]
    expected["izx_upper_bits"] = uppers["test"][uppers["val"].argmin()]
    assert {name: float(figures[name][1]) for name in expected} == pytest.approx(
        {name: float(value) for name, value in expected.items()}, abs=1e-4
    )


def test_no_figure_depends_on_the_evaluation_batch(model, digits):
    small, large = (evaluate.measured(model, digits, SEEDS, Loop(), batch)[0] for batch in (7, 1000))
    small, large = ({name: values.double().mean(1) for name, values in figures.items()} for figures in (small, large))
    torch.testing.assert_close(small, large, atol=1e-4, rtol=1e-5, equal_nan=True)


def test_calibration_error_by_hand():
    probabilities = torch.tensor([[[0.9, 0.1], [0.9, 0.1], [0.45, 0.55], [0.45, 0.55]]])
    assert float(evaluate.calibration_error(probabilities, torch.tensor([0, 1, 1, 1])).mean()) == pytest.approx(
        (0.8 + 0.9) / 4
    )


def test_attacks_drive_accuracy_to_zero(model, digits):
    x, y = torch.tensor(digits.test.x[:150]), torch.tensor(digits.test.y[:150])
    cases = list(attacks.robustness(model, x, y, SEEDS, [0.1, 0.6], 20, torch.float32))
    for member in range(3):
        rows = [case | {"accuracy": float(right[member].double().mean())} for case, right in cases]
        accuracy = pd.DataFrame(rows).pivot(index="epsilon", columns="attack", values="accuracy")
        assert (accuracy.loc[0] > 0.9).all() and (accuracy.loc[0.1] < accuracy.loc[0] - 0.1).all()
        assert accuracy.loc[0.1, "pgd"] <= accuracy.loc[0.1, "fgsm"] + 0.02
        assert (accuracy.loc[0.6, ["pgd", "l2"]] == 0).all() and accuracy.loc[0.6, "fgsm"] < 0.05


@pytest.mark.parametrize("attack, samples", [("fgsm", 12), ("pgd", 4)])
def test_an_attack_follows_the_gradient_through_many_samples(model, digits, attack, samples):
    x, y = torch.tensor(digits.test.x[:50]).flatten(1).requires_grad_(), torch.tensor(digits.test.y[:50])
    q = plain_forward(model, 1, x, SEEDS.normal("attack", 0, samples, 50, 8)[1])[1].mean(0)
    F.nll_loss(q.log(), y).backward()
    moved = attacks.perturb(model, x.detach().expand(4, -1, -1), y, SEEDS, attack, 0.1, 1, torch.float32)[1]
    assert torch.isclose(moved, (x + 0.1 * x.grad.sign()).clamp(0, 1)).double().mean() > 0.999


@pytest.mark.parametrize("attack, order", [("fgsm", math.inf), ("pgd", math.inf), ("l2", 2)])
def test_an_attack_uses_its_radius_and_no_more(model, digits, attack, order):
    x = torch.tensor(digits.test.x[:50]).flatten(1).expand(4, -1, -1)
    moved = attacks.perturb(model, x, torch.tensor(digits.test.y[:50]), SEEDS, attack, 0.2, 10, torch.float32)
    sizes = (moved - x)[:3].norm(order, dim=-1)
    assert sizes.max() <= 0.2 + 1e-5 and sizes.median() > 0.19 and moved.min() >= 0 and moved.max() <= 1


def test_the_recommendation_is_the_most_compressed_within_a_standard_error():
    errors = {0.001: [0.04, 0.06], 0.01: [0.055, 0.06], 0.1: [0.06, 0.07]}
    rows = [{"beta": b, "val_error": e, "val_rate_bits": 1 / b, "test_error": -b} for b in errors for e in errors[b]]
    assert set(recommend(pd.DataFrame(rows), None)["beta"]) == {0.01}


def test_the_saved_model_predicts_as_it_was_scored(digits, tmp_path):
    (result,) = runs.compute(digits, [Run("", {}, "", DESIGN, MEMBERS[1])], Loop())
    (tmp_path / "model.safetensors").write_bytes(serialise(result.arrays, digits, DESIGN, None, 0.1, True))
    saved = vib.load(tmp_path / "model.safetensors")
    z = torch.tensor(saved.encode(digits.test.x[:, 0] * 16))
    assert ((saved.decoder(z).argmax(1).numpy() != digits.test.y) == result.arrays["outcome/test_error_mean_z"]).all()
    predicted = vib.load(tmp_path / "model.safetensors").predict(digits.test.x[:, 0] * 16)
    assert np.mean(predicted != digits.test.y.astype(str)) == pytest.approx(result.metrics["test_error_mean_z"])
    wrong = np.bincount(digits.test.y[predicted != digits.test.y.astype(str)], minlength=10)
    assert [row["wrong"] for row in result.tables["classes"]] == list(wrong)
    with pytest.raises(UserError, match="trained on 0 to 16"):
        vib.load(tmp_path / "model.safetensors").predict(digits.test.x)


@pytest.mark.parametrize("steps, learning_rate, diverged", [(1, 1e-3, False), (200, 5e-3, False), (200, 10.0, True)])
def test_an_exploded_run_has_diverged_but_an_untrained_or_collapsed_one_has_not(digits, steps, learning_rate, diverged):
    shared = dataclasses.replace(DESIGN, steps=steps, learning_rate=learning_rate, hidden=(256, 256))
    results = runs.compute(digits, [Run("", {}, "", shared, member) for member in MEMBERS], Loop())
    assert all(math.isfinite(result.metrics["train_nll"]) for result in results)
    assert [result.diverged for result in results] == [diverged] * len(MEMBERS)


def test_the_autoencoder_trades_rate_for_distortion(digits):
    shared = dataclasses.replace(DESIGN, task="reconstruct")
    loose, tight = runs.compute(digits, [Run("", {}, "", shared, Member("vae", b, 0)) for b in (0.1, 3)], Loop())
    assert loose.metrics["rate_bits"] > tight.metrics["rate_bits"] + 5
    assert loose.metrics["distortion_bits"] < tight.metrics["distortion_bits"] - 5
