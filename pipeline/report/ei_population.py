"""Whether causal structure predicts generalisation, from results/ei/population.csv."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from pipeline.ei.settings import FACTORS, Population
from pipeline.mi.intervals import Outcomes
from pipeline.report.document import Drawings, Section
from pipeline.report.numbers import shown, words
from pipeline.report.verdicts import Gap, Judgement, judge

figures = Drawings("pipeline.report.ei_figures")
CAUSAL = {"ei": "EI", "sensitivity": "sensitivity", "degeneracy": "degeneracy"}
RIVALS = {"frobenius_norm": "Frobenius norm", "spectral_norm": "spectral norm", "parameters": "parameter count"}
NAMES = CAUSAL | RIVALS
UNIT = "in τ"


def kendall(networks: pd.DataFrame, measure: str, gap: str, factor: str | None = None) -> float:
    """Concordant less discordant pairs, as a share of all pairs, or of those that differ in this factor alone."""
    differ = {name: networks[name].to_numpy()[:, None] != networks[name].to_numpy() for name in FACTORS}
    differences = np.sum(list(differ.values()), 0)
    pairs = differences > 0 if factor is None else differ[factor] & (differences == 1)
    first, second = (np.sign(networks[name].to_numpy()[:, None] - networks[name].to_numpy()) for name in (measure, gap))
    return float((first * second)[pairs].mean()) if pairs.any() else math.nan


def correlation(table: pd.DataFrame, measure: str, factors: Sequence[str | None], gap: str = "test_gap") -> Outcomes:
    """The mean over the factors, in each seed's own population."""
    each = [np.mean([kendall(rows, measure, gap, factor) for factor in factors]) for _, rows in table.groupby("seed")]
    return Outcomes.of_seeds(each, (-1, 1))


def add_population(out: Section, table: pd.DataFrame, settings: Population, accuracy: str) -> None:
    trained, table = len(table), table.reindex(columns=[*FACTORS, "seed", "val_gap", "test_gap", *NAMES])
    table = table[np.isfinite(table).all(axis=1)]
    factors = [factor for factor in FACTORS if table[factor].nunique() > 1]
    if not factors:
        return
    out.heading("Does causal structure predict generalisation?")
    grid = "; ".join(
        f"{words(name)} {', '.join(f'{value:g}' for value in sorted(set(table[name])))}" for name in FACTORS
    )
    out.paragraph(
        f"{trained:,} ReLU networks train for {settings.steps:,} updates of AdamW on at most {settings.examples:,} "
        f"examples: one for each seed and each combination of {grid}. The gap is train less test {accuracy}, with the "
        "same label noise in both. Each measure is summed over the layers, with every unit in its own range, and each "
        "norm is a product over them. Intervals are over seeds, on one test split."
        + (f" {trained - len(table):,} diverged or lack a figure, and are left out." if trained > len(table) else "")
    )
    out.figure(
        "population",
        figures.population(table, NAMES),
        "Each mark is one network. A measure that predicts the gap would order the marks from left to right.",
    )
    scopes: dict[str, Sequence[str | None]] = {"all pairs": [None]}
    scopes |= {words(factor): [factor] for factor in factors} | {"mean of factors": factors}
    out.table(
        "population",
        "Kendall's τ of each measure with the gap: over all pairs of networks, and over those that differ in one "
        "factor "
        "alone (Jiang et al. 2020). A tie counts as 0.",
        ["Pairs", *(name[0].upper() + name[1:] for name in NAMES.values())],
        [
            [scope, *(shown(correlation(table, measure, varied), 2) for measure in NAMES)]
            for scope, varied in scopes.items()
        ],
    )
    _judge(out, table, factors)


def _best(table: pd.DataFrame, measures: Sequence[str], factors: Sequence[str]) -> tuple[str, int]:
    """The measure and its sign, on validation data."""
    found = {measure: correlation(table, measure, factors, "val_gap").mean for measure in measures}
    best = max(found, key=lambda measure: abs(found[measure]))
    return best, -1 if found[best] < 0 else 1


def _judge(out: Section, table: pd.DataFrame, factors: Sequence[str]) -> None:
    (measure, sign), (rival, rival_sign) = (_best(table, list(measures), factors) for measures in (CAUSAL, RIVALS))
    name = f"{'more' if sign > 0 else 'less'} {NAMES[measure]}"
    of_rival = correlation(table, rival, factors) * rival_sign
    mixed = table.assign(**{measure: np.random.default_rng(0).permutation(table[measure].to_numpy())})

    def in_every_factor(rows: pd.DataFrame) -> Judgement:
        each = {factor: correlation(rows, measure, [factor]) * sign for factor in factors}
        return judge(
            [Gap(f"{name} with a wider gap, as {words(factor)} varies", tau, UNIT) for factor, tau in each.items()]
        )

    def beyond_rival(rows: pd.DataFrame) -> Judgement:
        lead = correlation(rows, measure, factors) * sign - of_rival
        return judge([Gap(f"{NAMES[measure]} over the {NAMES[rival]}", lead, UNIT)])

    control = "the measure shuffled among the networks"
    mean = shown(correlation(table, measure, factors) * sign, 2)
    out.claim(
        "generalisation",
        "Causal structure predicts generalisation, whichever factor varies",
        in_every_factor(table),
        published="a hypothesis",
        measured=f"{name} goes with a wider gap at τ = {mean}, as the mean over factors",
        rule="Of EI, sensitivity and degeneracy, the one that best predicts the gap to validation data is chosen, with "
        "its sign. Its τ with the gap to test data has that sign within every factor.",
        figure="population",
        control=(control, in_every_factor(mixed)),
    )
    out.claim(
        "beyond-norms",
        "It predicts generalisation better than weight norms and size do",
        beyond_rival(table),
        published="not tested",
        measured=f"τ = {mean} for {NAMES[measure]}, and {shown(of_rival, 2)} for the {NAMES[rival]}",
        rule="That measure's mean τ over the factors exceeds that of the best rival, which is chosen in the same way.",
        figure="population",
        control=(control, beyond_rival(mixed)),
        first_page=False,
    )
