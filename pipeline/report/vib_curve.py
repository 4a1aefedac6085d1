"""The information curve in the VIB section: of separate runs or of a walk, and the runs at a target rate."""

import math
from typing import Any

import pandas as pd

from pipeline.report import vib_claims as claims
from pipeline.report.document import Drawings, Section
from pipeline.report.numbers import number, percent, shown
from pipeline.scores import Scores
from pipeline.seeds import whole_settings
from pipeline.vib.settings import Settings

figures = Drawings("pipeline.report.vib_figures")
NEAR = 0.05  # the share by which a rate may miss its target
PRIORS = {
    "standard": "",
    "learned": " The prior is a learned mixture of normals.",
    "class": " The prior is one learned normal for each class, so β weighs only what z holds beyond the label (Fischer "
    "2020). The rates shown are against the mixture of those normals, and bound I(Z;X).",
}


def curve(
    out: Section,
    scores: Scores,
    every: pd.DataFrame,
    beta: float | None,
    settings: Settings,
    data: dict[str, Any],
    unlearned: str,
) -> None:
    """`beta` is the recommended one, if there is any."""
    table = whole_settings(every, ["method", "strength"])
    if settings.sweep == "annealed" and len(lost := every.query("method == 'vib' and diverged")):
        out.paragraph(f"An annealed run diverged at β = {lost['beta'].min():g}. Each β at which one did is left out.")
    vib, targets = (
        table[table["method"] == name].sort_values("strength", kind="stable") for name in ("vib", "vib_rate")
    )
    if len(vib):
        _along_beta(out, scores, vib, table[table["method"] == "none"], targets, beta, settings, data)
        if settings.sweep == "annealed":
            obstacle = "It is judged only on separate runs: set vib.sweep to separate."
        elif settings.prior == "class":
            obstacle = "It is of a penalty on I(Z;X), which a prior for each class does not make."
        else:
            obstacle = ""
        claims.judge_sweep(out, scores, vib, unlearned, obstacle)
    if len(targets):
        _at_targets(out, scores, targets)


def misses(scores: Scores, rows: pd.DataFrame) -> int:
    """The sign of the rate's miss, or 0 if its interval comes near the target."""
    rate, target = scores.of(rows, "rate_bits").interval, rows["strength"].iloc[0]
    return int(rate.low > (1 + NEAR) * target) - int(rate.high < (1 - NEAR) * target)


def _at_targets(out: Section, scores: Scores, targets: pd.DataFrame) -> None:
    out.table(
        "rates",
        "Separate runs in which β is steered until the rate on validation meets a target, with their figures on test "
        "data. Their penalty is linear, and their noise is trimmed at last to meet the target. Only states at or under "
        "it are kept, if there are any. β is where each seed stood then. Information is in bits.",
        ["Target", "Rate", "Miss", "β", "Error", "I(Z;Y) ≥"],
        [
            [
                f"{bits:g}",
                shown(scores.of(rows, "rate_bits")),
                f"{number(100 * (rows['rate_bits'].mean() / bits - 1), 1, '+')}%",
                " to ".join(dict.fromkeys(f"{end:.2g}" for end in rows["beta"].agg(["min", "max"]))),
                percent(scores.of(rows, "test_error")),
                shown(scores.of(rows, "izy_bits")),
            ]
            for bits, rows in targets.groupby("strength")
        ],
    )


def _along_beta(
    out: Section,
    scores: Scores,
    vib: pd.DataFrame,
    baseline: pd.DataFrame,
    targets: pd.DataFrame,
    beta: float | None,
    settings: Settings,
    data: dict[str, Any],
) -> None:
    mark = ", annealed" if settings.sweep == "annealed" else ""
    if mark:
        out.paragraph(
            "The curve is annealed: one network for each seed was trained at each β in turn, from the smallest. Its "
            "rate lags behind β, so compare it with separate runs at equal rates, and not at equal β."
        )
    if added := sorted(set(vib["beta"]) - set(settings.betas)):
        out.paragraph(
            "On validation, the grid hid the curve's knee or its collapse, so β = "
            f"{', '.join(f'{b:g}' for b in added)} "
            f"{'were' if len(added) > 1 else 'was'} added."
        )
    out.figure(
        "sweep",
        figures.sweep(scores, vib, baseline, beta, mark),
        f"Error and rate against β{mark}. Look for the last β before the error rises. Here and below, bands and bars "
        "are 95% "
        "intervals.",
    )
    out.figure(
        "plane",
        figures.plane(scores, vib, targets, data["entropy_bits"], mark),
        f"The information plane{mark}, labelled by β, and bounds on I(Z;X). No representation lies above the grey "
        "region, "
        f"where I(Z;Y) is at most I(Z;X){' and H(Y)' if data['classes'] else ''}; the gap between train and test is "
        "overfitting. The true I(Z;X) lies "
        "between its two bounds, so the distance up to the rate shows how loose that is. The lower bound cannot pass "
        f"{math.log2(min(1000, data['examples']['test'])):.1f} bits; values under 0.001 are drawn there.",
    )
    out.table(
        "betas",
        f"Test figures for each β{mark}, with information in bits. The error is given for predictions from 12 samples "
        "of z, "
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


def upper_bound(rows: pd.DataFrame) -> str:
    """The column that bounds I(Z;X) best from above."""
    return "rate_bits" if (rows["izx_upper_bits"] == rows["rate_bits"]).any() else "izx_upper_bits"
