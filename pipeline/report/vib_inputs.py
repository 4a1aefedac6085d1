"""Where the bits go: the distributed bottleneck, as a part of the VIB section."""

import pandas as pd

from pipeline.mi.intervals import Outcomes
from pipeline.report.document import Drawings, Section
from pipeline.report.numbers import percent, shown, signed
from pipeline.report.terms import LONGEST_NAME, TERMS
from pipeline.results import Results
from pipeline.seeds import whole_settings
from pipeline.vib.settings import CLOSING_BETA, USED_BITS

figures = Drawings("pipeline.report.vib_figures")
SPELLED, DRAWN, LISTED = 6, 7, 20  # inputs, at most: on page 1, in the figure and in the table


def named_in_words(tables: Results, pick: pd.DataFrame) -> str:
    """For page 1. `pick` is the recommended setting."""
    if tables["named"].empty:
        return ""
    names, total = [name[:LONGEST_NAME] for name in tables["named"]["input"]], tables["inputs"]["input"].nunique()
    listed = ", ".join(names[:SPELLED]) + (f" and {len(names) - SPELLED} more" if len(names) > SPELLED else "")
    if len(names) == total:
        return f" All {total} inputs keep bits, in this order: {listed}."
    text = f" Of {total} inputs, {len(names)} {'carry' if len(names) > 1 else 'carries'}"
    alone, scores = tables["vib_named"], tables.scores
    if alone.empty or alone["diverged"].any():
        return f"{text} bits of the label: {listed}."
    own, full = (scores.accuracy(rows, "test_error") for rows in (alone, pick))
    part = "only a part of " if (full - own).interval.low > 0 else ""
    score = f"R² is {percent(own)}" if scores.task == "regress" else f"error is {percent(1 - own)}"
    change, those = signed(own - full if scores.task == "regress" else full - own), "those" if names[1:] else "that"
    return f"{text} {part}the label: {listed}. With only {those}, the test {score}, a change of {change}."


def where_the_bits_go(out: Section, tables: Results, kind: str) -> None:
    walk, found, named = whole_settings(tables["vib_inputs"], ["beta"]), tables["inputs"], tables["named"]
    out.heading("Where the bits go")
    read = " A channel is read as its summary, its coarse course and its coarse spectrum." if kind == "series" else ""
    out.paragraph(
        "Here each input has a small encoder and a rate of its own, one decoder reads them all, and β is annealed (the "
        f"distributed bottleneck; Murphy and Bassett 2024).{read} An input's rate bounds what is kept of it. Of inputs "
        "that say the same, one is enough, so an input without bits may still go with the label."
    )
    beta, bits = CLOSING_BETA if named.empty else named["beta"].iloc[0], found.pivot_table("bits", "input", "beta")
    there = found[found["beta"] == beta].groupby("input")["bits"]
    most, chosen = there.max().sort_values(ascending=False), [] if named.empty else list(named["input"])
    used = list(dict.fromkeys([*chosen, *most.index[most >= USED_BITS]]))
    line = (
        f"The line marks the most compressed β, from {CLOSING_BETA} up, within a standard error of the best on "
        "validation."
    )
    out.figure(
        "inputs",
        figures.inputs(tables.scores, walk, bits, used[:DRAWN], beta if chosen else None),
        f"Each input's rate on test data, as a mean over seeds, and the {TERMS[tables.scores.task].error}. "
        + (line if chosen else "Validation shows too little of the label to name any input."),
    )
    if not chosen:
        return
    out.table(
        "inputs",
        f"The inputs that keep {USED_BITS} bits in some seed at β = {beta:g}, at most {LISTED}. Page 1 names those of "
        "the seed that fits validation best, with the score of the recommended network trained anew on them alone.",
        ["Input", "Named", "Bits", "Seeds that use it"],
        [
            [
                name,
                "yes" if name in chosen else "no",
                shown(Outcomes.of_seeds(seeds := there.get_group(name), (0.0, float("inf")))),
                f"{(seeds >= USED_BITS).sum()} of {len(seeds)}",
            ]
            for name in used[:LISTED]
        ],
        text_columns=2,
    )
