"""The VIB section: its answer, text and tables."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from pipeline.report import vib_claims as claims
from pipeline.report.chance import NOT_LEARNED, nothing_learned
from pipeline.report.document import Drawings, Section
from pipeline.report.numbers import percent, shown, signed, words
from pipeline.results import Results
from pipeline.scores import Scores
from pipeline.seeds import whole_settings
from pipeline.vib.settings import MAX_TREE_CLASSES, Settings

figures = Drawings("pipeline.report.vib_figures")
WORST_CLASSES = 12


def section(tables: Results, settings: Settings, about: dict[str, Any]) -> Section:
    out = Section("Variational information bottleneck", "vib", "How hard to compress?")
    data, chosen, scores = about["datasets"]["main"], tables["chosen"], tables.scores
    if chosen.empty or "vib" not in set(chosen["choice"]):
        out.answer = "Every β diverged, so none is recommended."
        out.paragraph(out.answer)
        return out
    table = whole_settings(tables.main, ["method", "strength"])
    vib = table[table["method"] == "vib"].sort_values("beta", kind="stable")
    picks = dict(list(chosen.groupby("choice", sort=False)))
    learned = "recommended" in picks
    pick, unlearned = picks.pop("recommended" if learned else "unconfirmed"), "" if learned else NOT_LEARNED
    classical = {row["method"]: row.to_frame().T for _, row in tables["classical"].iterrows()}
    out.answer = _answer(scores, pick, settings.betas, classical, learned)

    classes = tables["classes"]
    out.paragraph(
        f"An encoder with hidden layers of {', '.join(map(str, settings.hidden))} units maps each example to a normal "
        f"distribution over {settings.bottleneck} dimensions. The loss is the cross-entropy plus β times the "
        f"{'squared rate' if settings.objective == 'squared' else 'rate'}. β = {pick['beta'].iloc[0]:g} is the most "
        "compressed setting within a standard error of the best on validation. Its seed of lowest validation error is "
        "saved in results/vib/model.safetensors, and predicts from the mean of z with a test error of "
        f"{percent(scores.of(pick.loc[[pick['val_error'].idxmin()]], 'test_error_mean_z'))}."
    )
    out.figure(
        "sweep",
        figures.sweep(scores, vib, table[table["method"] == "none"], pick["beta"].iloc[0] if learned else None),
        "Error and rate against β. Look for the last β before the error rises. Here and below, bands and bars are 95% "
        "intervals.",
    )
    out.figure(
        "plane",
        figures.plane(scores, vib, data["entropy_bits"]),
        "The information plane, labelled by β, and bounds on I(Z;X). No representation lies above the grey region, "
        "where I(Z;Y) is at most I(Z;X) and H(Y); the gap between train and test is overfitting. The true I(Z;X) lies "
        "between its two bounds, so the distance up to the rate shows how loose that is. The lower bound cannot pass "
        f"{math.log2(min(1000, data['examples']['test'])):.1f} bits; values under 0.001 are drawn there.",
    )
    out.table(
        "betas",
        "Test figures for each β, with information in bits. The error is given for predictions from 12 samples of z, "
        "from one, and from the mean.",
        ["β", "12 samples", "1 sample", "Mean of z", "Rate", "I(Z;Y) ≥", "I(Z;X) ≥", "I(Z;X) ≤"],
        [
            [f"{value:g}"]
            + [percent(scores.of(rows, f"test_error{way}")) for way in ("", "_one_z", "_mean_z")]
            + [shown(scores.of(rows, "rate_bits"), 1), shown(scores.of(rows, "izy_bits"))]
            + [shown(scores.of(rows, name), 1) for name in ("izx_lower_bits", upper_bound(rows))]
            for value, rows in vib.groupby("beta")
        ],
    )
    claims.judge_sweep(out, scores, vib, unlearned)

    out.heading("Against other methods")
    if "trees" in settings.classical and "trees" not in classical:
        out.paragraph(f"Boosted trees are left out, as there are more than {MAX_TREE_CLASSES} classes.")
    methods = {words(name): rows for name, rows in picks.items()}
    if learned and pick["beta"].iloc[0] != picks["vib"]["beta"].iloc[0]:
        methods = {"VIB, recommended": pick} | methods
    steps = next(iter(tables.sweep["runs"].values()))["params"]["steps"]
    _methods(out, scores, methods, {words(name): rows for name, rows in classical.items()}, tables.main, steps)
    if about["own"]:
        _classes(out, scores, pick, classes)
    if len(attacked := tables["robustness"]):
        _robustness(out, scores, methods, attacked, settings, data["kind"])
    if len(picks) > 1:
        claims.judge_rivals(out, scores, picks, tables.main, settings.attacks.epsilons, unlearned)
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


def upper_bound(rows: pd.DataFrame) -> str:
    """The column that bounds I(Z;X) best from above."""
    return "rate_bits" if (rows["izx_upper_bits"] == rows["rate_bits"]).any() else "izx_upper_bits"


def _answer(scores: Scores, pick: pd.DataFrame, betas: Sequence[float], classical: claims.Picks, learned: bool) -> str:
    beta, error = pick["beta"].iloc[0], scores.of(pick, "test_error")
    others = {words(name): scores.of(rows, "test_error") for name, rows in classical.items()}
    if not learned:
        answer = f"{nothing_learned(scores, pick, 'test_error', 'VIB')} No β is recommended."
        if (information := scores.of(pick, "izy_bits")).interval.low > 0:  # as where one class is nearly all
            answer += f" Its probabilities do say something of the label: I(Z;Y) ≥ {shown(information, 3, 'bits')}."
        for name, rows in classical.items():
            if scores.beats_chance(rows, "test_error"):
                answer += f" The {words(name)} did learn: test error {percent(others[words(name)])}."
        return answer
    answer = (
        f"Use β = {beta:g}, which keeps {shown(scores.of(pick, 'rate_bits'), 1, 'bits')}. Test error {percent(error)}"
    )
    if scores.has_uneven_classes(pick):
        answer += f", balanced accuracy {percent(scores.balanced(pick, 1 - error))}"
    listed = others | {words("commonest"): 1 - scores.guess(pick, "test_error")}
    answer += "; " + ", ".join(f"{name} {percent(other)}" for name, other in listed.items()) + "."
    if better := [name for name, other in listed.items() if (error - other).interval.low > 0]:
        answer += f" VIB errs more than the {' and the '.join(better)}."
    if beta == max(betas):
        answer += " This β is the largest of its grid: add larger ones."
    elif beta == min(betas) > 0:
        answer += " This β is the smallest of its grid: add smaller ones."
    return answer


def _methods(
    out: Section, scores: Scores, networks: claims.Picks, classical: claims.Picks, table: pd.DataFrame, steps: int
) -> None:
    vib, methods = networks["VIB"], {**networks, **classical}
    accuracies = {name: scores.accuracy(rows, "test_error") for name, rows in methods.items()}
    accuracies[words("commonest")] = scores.guess(vib, "test_error")
    leads = {name: accuracies["VIB"] - other for name, other in accuracies.items() if name != "VIB"}
    out.figure(
        "methods",
        figures.methods({name: 1 - accuracies[name] for name in methods}, leads),
        "Test error, and how much more accurate VIB is, at its best β on validation, on the same examples and seeds. "
        "A difference whose interval crosses the line decides nothing.",
    )
    uneven, lines = scores.has_uneven_classes(vib), []
    for name, accuracy in accuracies.items():
        strength = ""
        probabilities: list[Any] = ["", ""]
        if name in networks:
            rows = networks[name]
            strength = f"{rows['strength'].iloc[0]:g}" + (" (edge)" if claims.is_strongest(rows, table) else "")
            probabilities = [shown(scores.of(rows, "test_nll")), percent(scores.of(rows, "test_ece"))]
        line = [name, strength, percent(1 - accuracy), signed(leads[name]) if name in leads else ""]
        if uneven:
            line.append(percent(scores.balanced(vib, accuracy)))
        line.append(percent(scores.of(methods[name], "train_error")) if name in methods else "")
        lines.append([*line, *probabilities])
    out.table(
        "methods",
        "Each method at the strength that validation chose; edge marks the last of a grid. All networks are the same "
        f"and take {steps:,} steps; another budget may rank them otherwise. NLL, in nats, and the expected "
        "calibration error (ECE) are lower for better probabilities, which for VIB are averaged over 12 samples of z.",
        [
            "Method",
            "Strength",
            "Test error",
            "VIB's lead",
            *(["Balanced accuracy"] if uneven else []),
            "Train error",
            "NLL",
            "ECE",
        ],
        lines,
        text_columns=2,
    )


def _classes(out: Section, scores: Scores, pick: pd.DataFrame, classes: pd.DataFrame) -> None:
    saved = pick.loc[[pick["val_error"].idxmin()]]
    errors = scores.by_class(saved, scores.of(saved, "test_error_mean_z"))
    worst = sorted(errors, key=lambda number: -errors[number].mean)[:WORST_CLASSES]
    rows = [[classes["class"][number], int(classes["examples"][number]), percent(errors[number])] for number in worst]
    out.table(
        "classes", "The classes that the saved model gets wrong most often.", ["Class", "Test examples", "Error"], rows
    )


def _robustness(
    out: Section, scores: Scores, methods: claims.Picks, attacked: pd.DataFrame, settings: Settings, kind: str
) -> None:
    out.heading("Under attack")
    unit = "pixel values from 0 to 1" if kind == "image" else "standard deviations of an input"
    out.figure(
        "robustness",
        figures.robustness(scores, methods, attacked[["attack", "epsilon", "radius"]].drop_duplicates()),
        f"Accuracy of the chosen models on up to {settings.attacks.examples:,} test examples, with the radius in "
        f"{unit}. PGD takes {settings.attacks.steps} steps, with gradients averaged over the noise in z. A curve "
        "further right is more robust; one that levels off above zero is a sign of a weak attack. These are upper "
        "bounds on robustness. Only VIB's interval is drawn.",
    )


def _autoencoder(out: Section, tables: Results, settings: Settings, kind: str) -> None:
    table = whole_settings(tables["vae"], ["beta"]).sort_values("beta", kind="stable")
    out.heading("Without labels: the β-VAE")
    caption = "What each bit of rate buys in reconstruction, on test data, labelled by β. "
    if settings.objective == "squared":
        caption += "β weighs the squared rate, so β = 1 is not the plain VAE. "
    if kind == "image":
        caption += (
            "Distortion is −log q(x|z), Bernoulli for pixels. Beside it: reconstructions, and samples from the prior."
        )
    else:
        caption += "Distortion is −log q(x|z), a unit normal without its constant."
    out.figure("vae", figures.autoencoder(tables.scores, table, tables.arrays("vae")), caption)
    claims.judge_autoencoder(out, tables.scores, table)
