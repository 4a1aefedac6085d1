"""The VIB section: its text, tables and claims."""

import math
from typing import Any

import pandas as pd

from pipeline.report.document import Drawings, Section, percent, spread, words
from pipeline.report.verdicts import all_of, exceeds, falls, peaks_inside
from pipeline.results import Results
from pipeline.seeds import whole_settings
from pipeline.vib.settings import Settings

figures = Drawings("pipeline.report.vib_figures")


def section(tables: Results, settings: Settings, about: dict[str, Any]) -> Section:
    out = Section("Variational information bottleneck", "vib", "How hard to compress?")
    data, chosen = about["datasets"]["main"], tables["chosen"]
    if chosen.empty or "vib" not in set(chosen["choice"]):
        out.answer = "Every β diverged, so none is recommended."
        out.paragraph(out.answer)
        return out
    table = whole_settings(tables.main, ["method", "strength"])
    vib = table[table["method"] == "vib"].sort_values("beta", kind="stable")
    picks = dict(list(chosen.groupby("choice", sort=False)))
    pick, classes = picks["recommended"], tables["classes"]
    penalty = "squared rate" if settings.objective == "squared" else "rate"
    beta = pick["beta"].iloc[0]
    out.answer = (
        f"Use β = {beta:g}: {percent(pick['test_error'])} test error at a rate of {spread(pick['rate_bits'], 1)} bits. "
        "It is the most compressed setting within a standard error of the best on validation."
    )
    out.paragraph(
        f"An encoder with hidden layers of {', '.join(map(str, settings.hidden))} units maps each example to a normal "
        f"distribution over {settings.bottleneck} dimensions. The loss is the cross-entropy plus β times the "
        f"{penalty}. {out.answer} The seed of lowest validation error is "
        "saved in results/vib/model.safetensors. It predicts from the mean of z, with a test error of "
        f"{classes['wrong'].sum() / classes['examples'].sum():.1%}."
    )
    out.figure(
        "sweep",
        figures.sweep(vib, table[table["method"] == "none"], beta),
        "Error and rate against β. Look for the last β before the error rises. Here and below, lines are means over "
        "seeds, and bands and bars reach from the lowest seed to the highest.",
    )
    out.figure(
        "plane",
        figures.plane(vib, data["entropy_bits"]),
        "Left: the information plane, labelled by β. No representation lies above the grey region, where I(Z;Y) is at "
        "most I(Z;X) and H(Y); the gap between train and test is overfitting. Right: the true I(Z;X) lies between the "
        "two bounds, so the distance up to the rate shows how loose that is. The lower bound cannot pass "
        f"{math.log2(min(1000, data['examples']['test'])):.1f} bits; values under 0.001 are drawn there.",
    )
    out.table(
        "Test figures for each β. The error is given for predictions from 12 samples of z, from one, and from "
        "the mean.",
        ["β", "12 samples", "1 sample", "Mean of z", "Rate (bits)", "I(Z;Y) ≥ (bits)", "I(Z;X) ≥", "I(Z;X) ≤"],
        [
            [f"{value:g}"]
            + [percent(rows[f"test_error{way}"]) for way in ("", "_one_z", "_mean_z")]
            + [spread(rows[name]) for name in ("rate_bits", "izy_bits", "izx_lower_bits", "izx_upper_bits")]
            for value, rows in vib.groupby("beta")
        ],
    )
    _sweep_claims(out, vib, picks["vib"])
    steps = next(iter(tables.sweep["runs"].values()))["params"]["steps"]
    _baselines(out, picks, data["examples"]["test"], steps)
    if about["own"]:
        worst = classes.query("examples > 0").eval("error = wrong / examples").nlargest(12, "error")
        rows = [[row["class"], row["examples"], f"{row['error']:.1%}"] for _, row in worst.iterrows()]
        out.table("The classes that the saved model gets wrong most often.", ["Class", "Test examples", "Error"], rows)
    if len(attacked := tables["robustness"]):
        _robustness(out, chosen[["choice", "method", "strength", "seed"]].merge(attacked), settings, data["kind"])
    if len(posteriors := tables["ellipses"]):
        out.heading("A two-dimensional bottleneck")
        out.figure(
            "ellipses",
            figures.ellipses(posteriors, data["classes"]),
            "95% ellipses of the posteriors of test examples, coloured by class, for the first seed. Where ellipses "
            "overlap, z no longer tells those examples apart. The axes differ in scale.",
        )
    if "vae.npz" in tables.files:
        _autoencoder(out, tables, settings, data["kind"])
    return out


def _sweep_claims(out: Section, vib: pd.DataFrame, best: pd.DataFrame) -> None:
    betas, levels = zip(*vib.groupby("beta"))
    first, last = levels[0], levels[-1]
    out.claim(
        "rate",
        "The rate falls as β grows",
        f"{spread(first['rate_bits'], 1)} bits at β = {betas[0]:g}, {spread(last['rate_bits'])} at β = {betas[-1]:g}",
        falls([level["rate_bits"] for level in levels]),
        "The rate at the first β exceeds that at the last, and no rate exceeds the one before it.",
    )
    out.claim(
        "middle",
        "Error is lowest at a middle β",
        f"{percent(best['test_error'])} at β = {best['beta'].iloc[0]:g}; ends {percent(first['test_error'])} and "
        f"{percent(last['test_error'])}",
        peaks_inside([-level["test_error"] for level in levels], betas.index(best["beta"].iloc[0])),
        "The β chosen on validation is an inner one, and the test error at both ends exceeds its own.",
    )
    out.claim(
        "collapse",
        "Accuracy collapses at large β",
        f"I(Z;Y) ≥ {spread(last['izy_bits'])} bits at β = {betas[-1]:g}, from {spread(best['izy_bits'])}",
        all_of([exceeds(best["izy_bits"] / 4, last["izy_bits"]), exceeds(last["test_error"], best["test_error"])]),
        "At the largest β the error exceeds that of the chosen β, and the bound on I(Z;Y) is under a quarter of its.",
    )


def _baselines(out: Section, picks: dict[str, pd.DataFrame], examples: int, steps: int) -> None:
    out.heading("Against other regularisers")
    out.table(
        f"Each method at the strength that validation chose, with the same network and {steps:,} steps; another budget "
        "may rank them otherwise. The gap is test error less train error. NLL and the expected calibration error (ECE) "
        "are lower for better probabilities, which for VIB are averaged over 12 samples of z.",
        ["Method", "Strength", "Validation error", "Test error", "Gap", "NLL (nats)", "ECE"],
        [
            ["VIB, recommended" if choice == "recommended" else words(choice), f"{rows['strength'].iloc[0]:g}"]
            + [percent(rows[name], 2) for name in ("val_error", "test_error", "gap")]
            + [spread(rows["test_nll"], 3), percent(rows["test_ece"])]
            for choice, rows in picks.items()
        ],
    )
    rivals = {name: rows["test_error"] for name, rows in picks.items() if name not in ("vib", "recommended")}
    if rivals:
        errors, rival = picks["vib"]["test_error"], min(rivals, key=lambda name: rivals[name].mean())
        noise = math.sqrt(errors.mean() * (1 - errors.mean()) / examples)
        out.claim(
            "generalises",
            "VIB generalises better than other regularisers",
            f"test error {percent(errors, 2)}; best rival, {words(rival)}, {percent(rivals[rival], 2)}",
            all_of(exceeds(other, errors, noise) for other in rivals.values()),
            "Each baseline's test error exceeds VIB's, and by more than the binomial standard error of the test split.",
        )


def _robustness(out: Section, table: pd.DataFrame, settings: Settings, kind: str) -> None:
    out.heading("Under attack")
    unit = "pixel values from 0 to 1" if kind == "image" else "standard deviations of an input"
    out.figure(
        "robustness",
        figures.robustness(table),
        f"Accuracy of the chosen models on up to {settings.attacks.examples:,} test examples, with the radius in "
        f"{unit}. PGD takes {settings.attacks.steps} steps, with gradients averaged over the noise in z. A curve "
        "further right is more robust; one that levels off above zero is a sign of a weak attack. These are upper "
        "bounds on robustness.",
    )
    attacked = table[(table["attack"] == "pgd") & (table["epsilon"] > 0)].groupby(["choice", "seed"])["accuracy"].mean()
    rivals = {name: attacked[name] for name in table["choice"].unique() if name not in ("vib", "recommended")}
    if rivals:
        rival = max(rivals, key=lambda name: rivals[name].mean())
        out.claim(
            "robust",
            "VIB resists adversarial examples better",
            f"mean PGD accuracy {percent(attacked['vib'])}; best rival, {words(rival)}, {percent(rivals[rival])}",
            all_of(exceeds(attacked["vib"], other) for other in rivals.values()),
            "VIB's accuracy under L∞ PGD, averaged over the positive radii, exceeds each baseline's. All are chosen "
            "on clean validation data.",
        )


def _autoencoder(out: Section, tables: Results, settings: Settings, kind: str) -> None:
    table = whole_settings(tables["vae"], ["beta"]).sort_values("beta", kind="stable")
    out.heading("Without labels: the β-VAE")
    caption = "What each bit of rate buys in reconstruction, on test data. "
    if settings.objective == "squared":
        caption += "β weighs the squared rate, so β = 1 is not the plain VAE. "
    if kind == "image":
        caption += (
            "Distortion is −log q(x|z), Bernoulli for pixels. Beside it: reconstructions, and samples from the prior."
        )
    else:
        caption += "Distortion is −log q(x|z), a unit normal without its constant."
    out.figure("vae", figures.autoencoder(table, tables.arrays("vae")), caption)
    levels = [rows for _, rows in table.groupby("beta")]
    out.claim(
        "vae",
        "The β-VAE trades rate for distortion",
        "; ".join(
            f"rate {spread(rows['rate_bits'], 1)} at distortion {spread(rows['distortion_bits'], 1)}"
            for rows in (levels[0], levels[-1])
        )
        + " bits",
        all_of([falls([rows["rate_bits"] for rows in levels]), falls([-rows["distortion_bits"] for rows in levels])]),
        "As β grows the rate falls and the distortion rises, each by the rule for the rate of VIB.",
    )
