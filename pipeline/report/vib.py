"""The VIB section: its answer, text and tables."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from pipeline.report import vib_claims as claims
from pipeline.report.chance import NOT_LEARNED, nothing_learned
from pipeline.report.document import Drawings, Section
from pipeline.report.numbers import percent, shown, signed, words
from pipeline.report.terms import OF_NUMBERS, TERMS, rmse
from pipeline.report.vib_autoencoder import autoencoder, encoder_in_words, without_labels
from pipeline.report.vib_curve import PRIORS, curve, misses
from pipeline.report.vib_inputs import named_in_words, where_the_bits_go
from pipeline.results import Results
from pipeline.scores import Scores
from pipeline.seeds import whole_settings
from pipeline.vib.settings import MAX_TREE_CLASSES, Settings

figures = Drawings("pipeline.report.vib_figures")
WORST_CLASSES = 12


def section(tables: Results, settings: Settings, about: dict[str, Any]) -> Section:
    out = Section("Variational information bottleneck", "vib", "How hard to compress?")
    data, chosen, scores = about["datasets"]["main"], tables["chosen"], tables.scores
    if scores.task == "none" and len(chosen):
        return without_labels(out, tables, settings, data["kind"])
    if chosen.empty or not {"recommended", "unconfirmed"} & set(chosen["choice"]):
        out.answer = "Every β diverged, so none is recommended."
        out.paragraph(out.answer)
        return out
    table = whole_settings(tables.main, ["method", "strength"])
    picks = dict(list(chosen.groupby("choice", sort=False)))
    learned = "recommended" in picks
    pick, unlearned = picks.pop("recommended" if learned else "unconfirmed"), "" if learned else NOT_LEARNED
    walked = picks.pop("annealed", None)
    classical = {row["method"]: row.to_frame().T for _, row in tables["classical"].iterrows()}
    out.answer, is_steered = _answer(scores, pick, classical, learned), pick["method"].iloc[0] == "vib_rate"
    # The β that is recommended, or whose rate is.
    on_curve = None if is_steered and settings.rate_bits else walked if is_steered else pick
    if is_steered and on_curve is not None:
        out.answer += _confirmation(scores, on_curve, pick)
    beta = on_curve["beta"].iloc[0] if learned and on_curve is not None else None
    if beta is not None:
        out.answer += _at_edge(beta, table.loc[table["method"] == "vib", "beta"])
    if learned:
        out.answer += named_in_words(tables, pick)

    classes, saved = tables["classes"], pick.loc[[pick["val_error"].idxmin()]]
    misfit = "half the squared error of the standardised label" if scores.task == "regress" else "the cross-entropy"
    opening = (
        f"{encoder_in_words(tables, settings)} The loss is {misfit} plus β times the "
        f"{'squared rate' if settings.objective == 'squared' else 'rate'}.{PRIORS[settings.prior]} "
        f"{_choice(pick, on_curve)} "
        "Its seed of lowest validation error is saved in results/vib/model.safetensors, and predicts from the mean "
        "of z "
        "with a test error of "
        f"{percent(scores.of(saved, 'test_error_mean_z'))}."
    )
    if scores.task == "regress":
        opening += f"{OF_NUMBERS} Label smoothing, the confidence penalty and attacks need classes."
    elif settings.attacks.epsilons and tables["robustness"].empty:
        opening += " No gradient reaches the module's input, so no attack was run: it would only seem to fail."
    out.paragraph(opening)
    curve(out, scores, tables.main, beta, settings, data, unlearned)
    if len(tables["inputs"]):
        where_the_bits_go(out, tables, data["kind"])

    out.heading("Against other methods")
    if "trees" in settings.classical and "trees" not in classical:
        out.paragraph(f"Boosted trees are left out, as there are more than {MAX_TREE_CLASSES} classes.")
    methods = {words(name): picks[name] for name in dict.fromkeys(["vib", *picks])}
    if learned and set(pick["key"]) != set(picks["vib"]["key"]):
        methods = {"VIB, recommended": pick} | methods
    steps = next(iter(tables.sweep["runs"].values()))["params"]["steps"]
    _methods(out, scores, methods, {words(name): rows for name, rows in classical.items()}, tables.main, steps)
    if about["own"] and len(classes):
        _classes(out, scores, pick, classes)
    if len(attacked := tables["robustness"]):
        _robustness(out, scores, methods, attacked, settings, data["kind"])
    if len(picks) > 1:
        claims.judge_rivals(
            out, scores, picks, tables.main, settings.attacks.epsilons if len(attacked) else (), unlearned
        )
    if len(posteriors := tables["ellipses"]):
        out.heading("A two-dimensional bottleneck")
        out.figure(
            "ellipses",
            figures.ellipses(posteriors, data["classes"]),
            "95% ellipses of the posteriors of test examples, coloured by class, for the first seed. Where ellipses "
            "overlap, z no longer tells those examples apart. The axes differ in scale.",
        )
    if "vae.npz" in tables.files:
        out.heading("Without labels: the β-VAE")
        autoencoder(out, tables, settings, data["kind"])
    return out


def _choice(pick: pd.DataFrame, on_curve: pd.DataFrame | None) -> str:
    strength, best = pick["strength"].iloc[0], "within a standard error of the best on validation"
    if pick["method"].iloc[0] == "vib":
        return f"β = {strength:g} is the most compressed setting {best}."
    if on_curve is None:
        return f"Of the target rates, {strength:g} bits is the lowest {best}."
    return f"The lowest rate of the annealed curve {best} is {strength:g} bits, and was trained again as a target."


def _at_edge(beta: float, betas: pd.Series) -> str:
    if beta == betas.max():
        return " This β is the largest of its grid: add larger ones."
    return " This β is the smallest of its grid: add smaller ones." if beta == betas.min() > 0 else ""


def _confirmation(scores: Scores, walked: pd.DataFrame, pick: pd.DataFrame) -> str:
    """Whether separate runs at the rate that the walk recommends do as well as it did."""
    excess = scores.of(pick, "val_error") - scores.of(walked, "val_error")
    if excess.interval.low > 0:
        return (
            " These are separate runs at the annealed curve's rate, and do not confirm it: they err more on "
            f"validation, by {signed(excess)}. Set vib.sweep to separate."
        )
    return (
        f" These are separate runs at the annealed curve's rate. On validation their error differs by {signed(excess)}."
    )


def _answer(scores: Scores, pick: pd.DataFrame, classical: claims.Picks, learned: bool) -> str:
    beta, error = pick["beta"].iloc[0], scores.of(pick, "test_error")
    terms = TERMS[scores.task]
    others = {words(name): scores.of(rows, "test_error") for name, rows in classical.items()}
    if not learned:
        answer = f"{nothing_learned(scores, pick, 'test_error', 'VIB')} No β is recommended."
        if (information := scores.of(pick, "izy_bits")).interval.low > 0:  # as where one class is nearly all
            answer += f" Its probabilities do say something of the label: I(Z;Y) ≥ {shown(information, 3, 'bits')}."
        for name, rows in classical.items():
            if scores.beats_chance(rows, "test_error"):
                other = others[words(name)]
                score = f"R² {percent(1 - other)}" if scores.task == "regress" else f"error {percent(other)}"
                answer += f" The {words(name)} did learn: test {score}."
        return answer
    rate, is_steered = shown(scores.of(pick, "rate_bits"), 1, "bits"), pick["method"].iloc[0] == "vib_rate"
    answer = f"Use β = {beta:g}, which keeps {rate}."
    if is_steered:
        answer = f"Use a rate of {pick['strength'].iloc[0]:g} bits. β ≈ {pick['beta'].median():.2g} steers it to {rate}"
        answer += {
            -1: ", and training finds no use for more.",
            0: ".",
            1: ", which is too high: add steps, or raise the target.",
        }[misses(scores, pick)]
    listed = others | {terms.guess: 1 - scores.guess(pick, "test_error")}
    if scores.task == "regress":
        answer += f" Test RMSE {rmse(scores.of(pick, 'test_squared_error'))} and R² {percent(1 - error)}"
        answer += "".join(f"; R² of the {name} {percent(1 - other)}" for name, other in others.items()) + "."
    else:
        answer += f" Test error {percent(error)}"
        if scores.has_uneven_classes(pick):
            answer += f", balanced accuracy {percent(scores.balanced(pick, 1 - error))}"
        answer += "; " + ", ".join(f"{name} {percent(other)}" for name, other in listed.items()) + "."
    if better := [name for name, other in listed.items() if (error - other).interval.low > 0]:
        answer += f" VIB errs more than the {' and the '.join(better)}."
    return answer


def _methods(
    out: Section, scores: Scores, networks: claims.Picks, classical: claims.Picks, table: pd.DataFrame, steps: int
) -> None:
    vib, methods = networks["VIB"], {**networks, **classical}
    accuracies = {name: scores.accuracy(rows, "test_error") for name, rows in methods.items()}
    accuracies[TERMS[scores.task].guess] = scores.guess(vib, "test_error")
    leads = {name: accuracies["VIB"] - other for name, other in accuracies.items() if name != "VIB"}
    out.figure(
        "methods",
        figures.methods({name: 1 - accuracies[name] for name in methods}, leads, TERMS[scores.task]),
        "Test error, and how much more accurate VIB is, at its best setting on validation, on the same examples and "
        "seeds. "
        "A difference whose interval crosses the line decides nothing.",
    )
    of_classes = scores.task == "classify"

    def column(figure: Callable[[pd.DataFrame], Any], among: claims.Picks) -> list[Any]:
        return [figure(among[name]) if name in among else "" for name in accuracies]

    def strength(rows: pd.DataFrame) -> str:
        unit = " bits" if rows["method"].iloc[0] == "vib_rate" else ""
        return f"{rows['strength'].iloc[0]:g}{unit}" + (" (edge)" if claims.is_strongest(rows, table) else "")

    columns = {"Method": list(accuracies), "Strength": column(strength, networks)}
    if of_classes:
        columns["Test error"] = [percent(1 - accuracy) for accuracy in accuracies.values()]
    else:
        columns["Test RMSE"] = column(lambda rows: rmse(scores.of(rows, "test_squared_error")), methods)
        columns["Test R²"] = list(map(percent, accuracies.values()))
    columns["VIB's lead"] = [signed(leads[name]) if name in leads else "" for name in accuracies]
    if scores.has_uneven_classes(vib):
        columns["Balanced accuracy"] = [percent(scores.balanced(vib, accuracy)) for accuracy in accuracies.values()]
    columns["Train error"] = column(lambda rows: percent(scores.of(rows, "train_error")), methods)
    columns["NLL"] = column(lambda rows: shown(scores.of(rows, "test_nll")), networks)
    if of_classes:
        columns["ECE"] = column(lambda rows: percent(scores.of(rows, "test_ece")), networks)
    out.table(
        "methods",
        "Each method at the strength that validation chose; edge marks the last of a grid. All networks are the same "
        f"and take {steps:,} steps; another budget may rank them otherwise. NLL, in nats, "
        f"{'and the expected calibration error (ECE) are' if of_classes else 'is'} lower for better probabilities, "
        "which for VIB are averaged over 12 samples of z.",
        list(columns),
        zip(*columns.values()),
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
