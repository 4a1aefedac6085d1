"""The VIB paper's claims, each as paired differences. A setting is its rows of a results table."""

from collections.abc import Callable, Mapping, Sequence

import pandas as pd

from pipeline.mi.intervals import Outcomes
from pipeline.report.document import Section
from pipeline.report.numbers import percent, shown, words
from pipeline.report.verdicts import Gap, falls, judge
from pipeline.scores import Scores
from pipeline.seeds import best_setting
from pipeline.vib.settings import ATTACKS, COLLAPSED, attack_outcome

Picks = Mapping[str, pd.DataFrame]  # each method at the strength that validation chose
PUBLISHED_ATTACKS = {"fgsm": "more robust", "pgd": "not tried", "l2": "more robust, to another L2 attack"}


def _levels(scores: Scores, sweep: pd.DataFrame, name: str) -> dict[str, Outcomes]:
    return {f"β = {beta:.10g}": scores.of(rows, name) for beta, rows in sweep.groupby("beta")}


def _too_short(sweep: pd.DataFrame, least: int, key: str) -> str:
    return f"It takes at least {least} values in {key} that do not diverge." if sweep["beta"].nunique() < least else ""


def judge_sweep(out: Section, scores: Scores, vib: pd.DataFrame, unlearned: str, obstacle: str = "") -> None:
    """An `obstacle` keeps these runs from deciding any of the claims."""
    betas = sorted(vib["beta"].unique())
    first, last = (vib[vib["beta"] == beta] for beta in (betas[0], betas[-1]))
    rates = _levels(scores, vib, "rate_bits")
    out.claim(
        "rate",
        "The rate falls as β grows",
        judge(falls(rates, "the rate", "bits"), obstacle or _too_short(vib, 2, "vib.betas")),
        published="it falls",
        measured=f"{shown(scores.of(first, 'rate_bits'), 1, 'bits')} at β = {betas[0]:g}, "
        f"{shown(scores.of(last, 'rate_bits'))} at β = {betas[-1]:g}",
        rule="The rate at the first β lies above that at the last, and none lies below the next.",
        figure="sweep",
        first_page=False,
    )

    inner = vib[vib["beta"].isin(betas[1:-1])]
    middle = best_setting(inner if len(inner) else vib, "beta", "val_error")
    beta, (error, *ends) = middle["beta"].iloc[0], [scores.of(rows, "test_error") for rows in (middle, first, last)]
    lower, higher = "The grid stops short: add 0 to vib.betas.", "The grid stops short: add larger values to vib.betas."
    excuses = lower if betas[0] > 0 else "", higher if betas[-1] < 1 else ""
    gaps = [
        Gap(f"error at β = {end:g} less that at {beta:g}", end_error - error, excuse=excuse)
        for end, end_error, excuse in zip((betas[0], betas[-1]), ends, excuses)
    ]
    out.claim(
        "middle",
        "Error is lowest at a middle β",
        judge(gaps, obstacle or unlearned or _too_short(vib, 3, "vib.betas")),
        published="1.13% at β = 0.001",
        measured=f"{percent(error)} at β = {beta:g}; ends {percent(ends[0])} and {percent(ends[1])}",
        rule="The test error at both ends of the grid lies above that of the inner β which validation chose. An end "
        "refutes this only at β = 0, or from β = 1 on.",
        figure="sweep",
    )

    best = best_setting(vib[vib["beta"] < betas[-1]] if len(betas) > 1 else vib, "beta", "val_error")
    kept, left = scores.of(best, "izy_bits"), scores.of(last, "izy_bits")
    gaps = [
        Gap("a quarter of the best I(Z;Y) less the last", kept * COLLAPSED - left, "bits", excuse=excuses[1]),
        Gap("the last error less the best", ends[1] - scores.of(best, "test_error"), excuse=excuses[1]),
    ]
    out.claim(
        "collapse",
        "Accuracy collapses at large β",
        judge(gaps, obstacle or unlearned or _too_short(vib, 2, "vib.betas")),
        published="it collapses",
        measured=f"I(Z;Y) ≥ {shown(left, 2, 'bits')} at β = {betas[-1]:g}, from {shown(kept)}",
        rule="At the largest β the error lies above that of the best smaller one, and the bound on I(Z;Y) under a "
        "quarter of its. Only a β of 1 or more can refute this.",
        figure="plane",
        first_page=False,
    )


def is_strongest(pick: pd.DataFrame, table: pd.DataFrame) -> bool:
    """Whether a method's chosen strength is the last of its grid."""
    method = pick["method"].iloc[0]
    return (
        method not in ("none", "vib_rate")
        and pick["strength"].iloc[0] == table.loc[table["method"] == method, "strength"].max()
    )


def judge_rivals(
    out: Section, scores: Scores, picks: Picks, table: pd.DataFrame, epsilons: Sequence[float], unlearned: str
) -> None:
    """`picks` has VIB and the other regularisers."""
    short = {
        method: f"The grid stops short: validation chose the last value of vib.{key}. Add larger ones."
        for method, pick in picks.items()
        if is_strongest(pick, table)
        for key in ["betas" if method == "vib" else f"baselines.{method}"]
    }

    def claim(name: str, text: str, accuracy: Callable[[pd.DataFrame], Outcomes], **details: str) -> None:
        found = {method: accuracy(rows) for method, rows in picks.items()}

        def leads(method: str) -> list[Gap]:
            return [
                Gap(
                    f"{words(method)} over {words(rival)}",
                    found[method] - found[rival],
                    excuse=short.get(method, ""),
                    doubt=short.get(rival, ""),
                )
                for rival in found
                if rival != method
            ]

        rival = max((method for method in found if method != "vib"), key=lambda method: found[method].mean)
        control = None
        if "none" in found:
            control = "no regulariser in VIB's place", judge(leads("none"), unlearned)
        measured = f"accuracy {percent(found['vib'])}; best rival, {words(rival)}, {percent(found[rival])}"
        out.claim(name, text, judge(leads("vib"), unlearned), measured=measured, control=control, **details)  # type: ignore[arg-type]

    claim(
        "generalises",
        "VIB generalises better than other regularisers",
        lambda rows: scores.accuracy(rows, "test_error"),
        published="1.13% error against 1.17 to 1.38%",
        rule="VIB's test accuracy lies above each other regulariser's, all at the strength that validation chose.",
        figure="methods",
    )
    for attack, title in ATTACKS.items() if epsilons else ():

        def under_attack(rows: pd.DataFrame, attack: str = attack) -> Outcomes:
            first, *others = (scores.of(rows, attack_outcome(attack, epsilon)) for epsilon in epsilons)
            return sum(others, first) * (1 / len(epsilons))

        claim(
            "robust" if attack == "pgd" else f"robust-{attack}",
            f"VIB resists {title} better",
            under_attack,
            published=PUBLISHED_ATTACKS[attack],
            rule="VIB's accuracy under the attack, averaged over the positive radii, lies above each other "
            "regulariser's. All are chosen on clean validation data.",
            figure="robustness",
        )


def judge_autoencoder(out: Section, scores: Scores, table: pd.DataFrame, first_page: bool = False) -> None:
    rates, distortions = (_levels(scores, table, name) for name in ("rate_bits", "distortion_bits"))
    names = list(rates)
    gaps = falls(rates, "the rate", "bits") + falls(dict(reversed(distortions.items())), "the distortion", "bits")
    out.claim(
        "vae",
        "The β-VAE trades rate for distortion",
        judge(gaps, _too_short(table, 2, "vib.betas_vae")),
        published="it does",
        measured="; ".join(
            f"rate {shown(rates[name], 1)} at distortion {shown(distortions[name], 1, 'bits')}"
            for name in dict.fromkeys([names[0], names[-1]])
        ),
        rule="From the first β to the last the rate falls and the distortion rises, and neither ever does the reverse.",
        figure="vae",
        first_page=first_page,
    )
