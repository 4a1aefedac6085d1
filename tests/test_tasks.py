"""A number to predict, and no labels at all."""

import json
import math

import numpy as np
import pandas as pd
import pypdf
import pytest
import torch
from PIL import Image
from samples import load, read, told, written
from sklearn.datasets import load_diabetes, load_digits
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from torch.nn import functional as F

from pipeline import run_study, vib
from pipeline.errors import UserError
from pipeline.mi.intervals import Outcomes, unexplained
from pipeline.vib import Bottleneck, vib_loss
from pipeline.vib.evaluate import label_information
from pipeline.views import probe
from pipeline.views.rank import effective_rank

X, Y = load_diabetes(return_X_y=True, as_frame=True)
TABLE = X.round(5).assign(species=Y + 0.25)
QUICK = {
    "vib": {"betas": [0.001, 0.1, 3], "betas_vae": [0.3, 1], "hidden": [32], "steps": 300, "learning_rate": 0.01},
    "views": {"families": {"noise": [0, 0.3, 1, 3], "known": [1]}, "steps": 30, "hidden": 32, "final_factor": 2},
    "ei": {"networks": {"own": {"data": "own", "checkpoints": 2, "control": True}}, "tolerance": 0.1}
    | {"population": {"enabled": False}},
}


def text_of(result, tmp_path):
    return " ".join(
        " ".join(p.extract_text() for p in pypdf.PdfReader(result.report(tmp_path / "r.pdf")).pages).split()
    )


@pytest.mark.parametrize(
    "output, target",
    [((9, 1), (9,)), ((9,), (9, 1)), ((9,), (9,)), ((9, 2), (9, 2)), ((9, 9, 1), (9,)), ((3, 9, 2), (9, 2))],
)
def test_vib_loss_of_numbers_is_a_unit_normals(output, target):
    draws = torch.Generator().manual_seed(0)
    outputs, targets = torch.randn(output, generator=draws), torch.randn(target, generator=draws)
    log_q = torch.distributions.Normal(outputs.view(-1, 9, targets[0].numel()), 1).log_prob(targets.view(9, -1))
    expected = -(log_q + math.log(2 * math.pi) / 2).sum(2).mean() + 0.5 * 4
    assert float(vib_loss(outputs, targets, torch.full((9,), 4.0), 0.5)) == pytest.approx(float(expected), abs=1e-5)


def test_vib_loss_takes_samples_and_soft_classes_and_refuses_what_it_would_misread():
    logits, y, rate = torch.randn(5, 5, 5, generator=torch.Generator().manual_seed(0)), torch.arange(5), torch.zeros(5)
    expected = float(torch.stack([F.cross_entropy(sample, y) for sample in logits]).mean())
    assert [float(vib_loss(logits, form, rate, 1)) for form in (y, F.one_hot(y).float())] == pytest.approx(
        [expected] * 2
    )
    for outputs, targets in ((torch.zeros(5, 5), y.float()), (torch.zeros(5, 1), 0 * y)):
        with pytest.raises(UserError):
            vib_loss(outputs, targets, rate, 1)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_the_bottleneck_keeps_its_inputs_dtype(dtype):
    layer, x = Bottleneck(4, 2).to(dtype), torch.ones(3, 4, dtype=dtype)
    z, rate = layer(x, samples=5)
    assert z.dtype == layer.eval()(x)[0].dtype == dtype and z.shape == (5, 3, 2) and rate.shape == (3,)
    assert rate.dtype == torch.promote_types(dtype, torch.float32)


def test_the_terms_of_r2_give_scikit_learns_figure_and_an_interval_that_covers():
    random, covered = np.random.default_rng(0), []
    for _ in range(500):
        signal, noise = random.normal(size=(2, 200))
        terms = 1 - unexplained(noise**2, signal + noise)
        assert terms.mean() == pytest.approx(r2_score(signal + noise, signal))
        covered.append((interval := Outcomes(terms).interval).low < 0.5 < interval.high)
    assert 0.93 <= np.mean(covered) < 0.99


@pytest.mark.parametrize("noise", [0.2, 1.0, 30.0])
def test_the_bound_on_a_numbers_information_meets_the_closed_form_and_holds_for_two_values(noise):
    z, epsilon = torch.randn(2, 1000, generator=torch.Generator().manual_seed(0))
    bits = float(label_information(z[None], torch.tensor(noise), z + noise * epsilon).mean())
    assert bits == pytest.approx(math.log2(1 + noise**-2) / 2, abs=0.08)
    assert 0.99 < label_information(z.sign()[None], torch.tensor(0.01), z.sign()).mean() <= 1


def test_a_probe_of_a_number_is_ridge_regression(monkeypatch):
    monkeypatch.setattr(probe, "PENALTIES", (0.3,))
    monkeypatch.setattr(probe, "FURTHER_PENALTIES", ())
    x, y = X.to_numpy(), Y.to_numpy()
    parts = [slice(200), slice(200, 300), slice(300, None)]
    _, terms = probe.probe(*([torch.tensor(values[part])[None] for part in parts] for values in (x, y)), 200)
    ridge = Ridge(0.3 * 200 * x[:200].var(0).mean()).fit(x[:200], y[:200])
    assert float(terms.mean()) == pytest.approx(ridge.score(x[300:], y[300:]), abs=1e-6)


def test_the_effective_rank_counts_equal_directions():
    features = torch.linalg.qr(torch.randn(500, 7, generator=torch.Generator().manual_seed(0))).Q.repeat(1, 3)
    assert float(effective_rank(5 + features[None])) == pytest.approx(7, abs=0.02)


@pytest.mark.parametrize(
    "labels, task",
    [
        (Y, "regress"),
        (np.arange(442) % 40, "classify"),
        (np.arange(442) % 4 + 0.5, "classify"),
        ([f"{value + 1000:,.2f} €" for value in Y], "regress"),
    ],
)
def test_numbers_are_amounts_only_where_they_cannot_be_classes(tmp_path, labels, task):
    assert read(written(tmp_path, TABLE.assign(species=labels)))[0].task == task


def test_numbered_classes_with_a_rare_one_are_not_taken_for_amounts(tmp_path):
    path = written(tmp_path, TABLE.assign(species=np.r_[40, np.arange(441) % 40]))
    with pytest.raises(UserError, match=r"set data\.task to regress"):
        read(path)
    assert read(path, task="regress")[0].task == "regress"


def test_a_numeric_label_reads_the_same_however_it_was_saved(tmp_path):
    whole = (1000 * X).round().astype(int).assign(species=Y + 0.25)  # so that only the label shows the decimal mark
    expected = load(written(tmp_path, whole))[0]
    messy = whole.to_csv(sep=";", decimal=",", index=False) + ";".join(["1"] * 10) + ";-\n"
    found, source = load(written(tmp_path, messy))
    assert np.array_equal(found.test.y, expected.test.y) and found.target == expected.target
    assert [list(lines) for lines in source.unread.values()] == [[444]]
    with pytest.raises(UserError, match=r"'1O1' in line 3"):
        load(written(tmp_path, whole.assign(species=["5", "1O1", *map(str, Y[2:])])))


def test_a_copy_of_a_numeric_label_is_left_out_and_a_near_copy_and_a_sentinel_are_named(tmp_path):
    near = Y + np.random.default_rng(0).normal(size=442)
    path = written(tmp_path, TABLE.assign(logged=np.log(Y), near=near))
    assert list(read(path)[0].x) == [*X, "near"] and "rank correlation on validation: near (100%)" in told(path)
    assert "such as -9999 in line 2" in told(written(tmp_path, TABLE.assign(species=[-9999, *Y[1:]])))


def test_every_form_of_data_may_lack_labels(tmp_path):
    images = (load_digits().images[:30] * 15).astype(np.uint8)
    np.save(tmp_path / "x.npy", images)
    np.savez(tmp_path / "x.npz", x_train=images[:20], x_test=images[20:])
    (tmp_path / "pictures").mkdir()
    for number, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / "pictures" / f"{number}.png")
    for path in (written(tmp_path, X[:30]), *(tmp_path / name for name in ("x.npy", "x.npz", "pictures"))):
        data = load(path, label="")[0]
        assert data.task == "none" and len(data.train.y) + len(data.val.y) + len(data.test.y) == 30
    assert list(read(written(tmp_path, TABLE), task="none")[0].x) == list(X)
    np.savez(tmp_path / "x.npz", x=images, digit=np.arange(30))
    with pytest.raises(UserError, match="no array of labels"):
        load(tmp_path / "x.npz")


def test_vib_predicts_a_number_in_its_own_unit(tmp_path):
    result = run_study("vib", X, Y, betas=[0.001, 0.1, 3], betas_vae=[], steps=1000)
    table, said = result.table, text_of(result, tmp_path)
    assert set(table["method"]) == {"vib", "none", "weight_decay", "dropout"} and "Test RMSE" in result.answer
    assert "commonest class" not in said and not any("robust" in claim["id"] for claim in result.claims)
    sweep = table[table["method"] == "vib"].groupby("beta").mean(numeric_only=True)
    assert sweep["test_r2"].max() > 0.4 and abs(sweep["test_r2"][3]) < 0.05 and abs(sweep["izy_bits"][3]) < 0.02
    assert (sweep["izy_bits"] <= sweep["rate_bits"] + 0.01).all() and 45 < sweep["test_rmse"].min() < 65
    assert (sweep["kept_step"] < 1000).any()
    (tmp_path / "model").write_bytes(result.files["model.safetensors"])
    assert r2_score(Y, vib.load(tmp_path / "model").predict(X)) > 0.45


@pytest.mark.parametrize("study", ["views", "ei"])
def test_the_other_studies_report_r2(study, tmp_path):
    result = run_study(study, X, Y, **QUICK[study])
    column = "probe_accuracy" if study == "views" else "test_accuracy"
    assert 0.4 < result.table[column].max() < 0.65 and "R²" in result.answer
    assert not any("resolved" in claim["reason"] for claim in result.claims)
    assert study == "ei" or "Without labels, views are scored" in text_of(result, tmp_path)


@pytest.mark.parametrize("study", QUICK)
def test_a_number_that_is_pure_noise_is_not_learned(study):
    random = np.random.default_rng(0)
    result = run_study(study, random.normal(size=(600, 5)), random.normal(size=600), **QUICK[study])
    assert result.answer.startswith("Nothing was learned")
    assert {claim["id"] for claim in result.claims if claim["verdict"] == "supported"} <= {"vib-rate", "vib-vae"}


@pytest.mark.parametrize("study", QUICK)
def test_every_study_answers_without_labels(study, tmp_path):
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.normal(size=(600, 2)) @ random.normal(size=(2, 12)) + random.normal(0, 0.1, (600, 12)))
    result = run_study(
        study, x, **QUICK[study] | ({"steps": 900} if study == "vib" else {})
    )  # until β = 1 has converged
    start = {"vib": "Use β = 1 in a β-VAE", "views": "Use noise at", "ei": ""}[study]
    assert result.answer.startswith(start) and "no labels" in text_of(result, tmp_path)
    if study == "ei":
        explained = result.table.query("step == step.max()").groupby("shuffled")["test_accuracy"].mean()
        assert explained[False] > 0.85 and explained[True] < 0.05
    if study == "vib":
        (tmp_path / "model").write_bytes(result.files["model.safetensors"])
        assert vib.load(tmp_path / "model").encode(x).shape == (600, 32)
        noise = run_study("vib", random.normal(size=(600, 12)), **QUICK["vib"])
        assert (
            noise.answer.startswith("No β")
            and "recommended_beta" not in json.loads(noise.files["sweep.json"])["headline"]
        )


def test_the_choice_without_labels_sees_none():
    def blind(y):
        result = run_study("views", X, y, seeds=[0], data={"time": "age", "keep": ["age"]}, **QUICK["views"])
        return result.table["blind_score"].tolist()

    assert blind(Y) == pytest.approx(blind(None), rel=1e-3)
