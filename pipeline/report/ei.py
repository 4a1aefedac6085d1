"""The EI section: its text and tables."""

import math
from typing import Any

import pandas as pd

from pipeline.ei.settings import Settings
from pipeline.report import ei_claims as claims
from pipeline.report.document import Drawings, Section, number, percent, spread
from pipeline.results import Results
from pipeline.seeds import whole_settings

figures = Drawings("pipeline.report.ei_figures")
PLANES_A_FIGURE = 9


def section(tables: Results, settings: Settings, about: dict[str, Any]) -> Section:
    out = Section("Effective information", "ei", "What does training change?", "No network finished training.")
    opening = (
        "A layer's inputs are forced to be independent and uniform, and inputs and outputs are cut into "
        f"{settings.bins} bins. EI is the mutual information between the two vectors. EI_parts sums it over single "
        "edges, and sensitivity does so with the other inputs at 0; both are exact. Degeneracy is sensitivity less EI, "
        f"and φ is EI less EI_parts. ReLU outputs past 1 are {'clipped' if settings.overflow == 'clip' else 'dropped'}."
    )
    if about["own"]:
        opening += (
            f" The networks read {about['datasets']['small']['shape'][0]} inputs, scaled to [0, 1]: the data's "
            "own, or its principal components if it has more than 25."
        )
    out.paragraph(opening)
    if len(peaks := tables["peaks"]):
        _edges(out, tables["edge"], peaks)
    if len(grid := tables["manifold"]):
        caption = (
            f"One sigmoid unit with two inputs, at {settings.manifold.bins} bins. Degeneracy is high where "
            "each input alone says much more than the two do together."
        )
        out.figure("manifold", figures.manifold(grid), caption)
    table = whole_settings(tables.main, ["network", "activation"]) if len(tables.main) else tables.main
    if len(table):
        _networks(
            out,
            table.merge(tables["networks"], "left", "network"),
            tables,
            about["datasets"]["small"] if about["own"] else None,
        )
    return out


def _edges(out: Section, curves: pd.DataFrame, peaks: pd.DataFrame) -> None:
    out.heading("One edge, and two")
    out.figure(
        "edges",
        figures.edges(curves, claims.CLAIMED_PEAKS),
        "Exact EI of a single edge. Compare each peak with the dotted line. Past weight 1, a ReLU's EI depends on "
        "whether overflow is clipped, or dropped as in the paper's code.",
    )
    out.table(
        "The weight at which an edge's EI peaks, with that EI in bits.",
        ["Activation", "Overflow", "Claimed", *(f"{bins} bins" for bins in peaks["bins"].unique())],
        [
            [activation, overflow, number(claims.CLAIMED_PEAKS[activation])]
            + [f"{row.peak_weight:.2f} ({row.peak_ei:.2f})" for row in rows.itertuples()]
            for (activation, overflow), rows in peaks.groupby(["activation", "overflow"], sort=False)
        ],
        text_columns=2,
    )
    claims.judge_peaks(out, peaks)


def _networks(out: Section, table: pd.DataFrame, tables: Results, own_data: dict[str, Any] | None) -> None:
    cases = {
        f"{network}, {activation}": rows
        for (network, activation), rows in table.groupby(["network", "activation"], sort=False)
    }
    sigmoid = table[table["activation"] == "sigmoid"]
    main = dict(list(sigmoid[sigmoid["role"] == "main"].groupby("network", sort=False)))
    watched = list(main.values())[-1] if main else next(iter(cases.values()))
    out.answer = (own_data and _failure_to_learn(watched, own_data)) or _largest_change(watched)

    out.heading("Through training")
    out.paragraph(out.answer)
    # A figure for each main network, and one for all the others.
    groups: dict[str, claims.Cases] = {}
    for title, rows in cases.items():
        groups.setdefault(rows["network"].iloc[0] if rows["role"].iloc[0] == "main" else "", {})[title] = rows
    for count, (network, shown) in enumerate(groups.items(), 1):
        caption = (
            "Loss above EI. Other depths, and a control on shuffled labels: what EI does there owes nothing to the "
            "task."
        )
        if network:
            caption = f"Loss above EI, for {network}. Compare where the loss falls with where each layer's EI moves."
        out.figure(f"training-{count}", figures.training(shown), caption)
    titles = list(cases)
    for start in range(0, len(titles), PLANES_A_FIGURE):
        out.figure(
            f"planes-{start // PLANES_A_FIGURE + 1}",
            figures.causal_planes({title: cases[title] for title in titles[start : start + PLANES_A_FIGURE]}),
            "The causal plane of degeneracy and sensitivity, turned by 45° so that the line EI = 0 lies flat. "
            "Each path is "
            "one layer of one seed, and its mark is the end of training. Look for layers that part ways.",
        )
    _final_table(out, cases, table)
    if not main:
        return
    claims.judge_training(out, sigmoid)
    out.heading("The whole and its parts")
    out.figure(
        "parts",
        figures.parts(main),
        "Where φ is positive, a layer's inputs act jointly beyond what its edges carry one by one. Where it is "
        "negative, edges repeat each other.",
    )

    def of_main(name: str) -> claims.Cases:
        return {
            network: rows
            for network, rows in tables[name].query("activation == 'sigmoid'").groupby("network", sort=False)
            if network in main
        }

    if resolved := {name: rows for name, rows in of_main("convergence").items() if rows["ei"].notna().all()}:
        out.figure(
            "convergence",
            figures.convergence(resolved),
            "Plain counting on a trained layer, less the EI from nested sampling. Counting stays high until the "
            "samples far "
            "outnumber the input cells. The paper's extrapolation, A/s^α + C, is fitted to the last three counts.",
        )
    out.heading("Which edges matter")
    out.figure(
        "ablation",
        figures.ablation(of_main("ablation")),
        "Edges are cut in falling order of each ranking. The ranking whose curve drops first finds the edges "
        "that matter.",
    )
    claims.judge_ablation(out, of_main("ablation"))


def _failure_to_learn(rows: pd.DataFrame, data: dict[str, Any]) -> str | None:
    """Unless the network beats the commonest class by two standard errors of the test split."""
    accuracy = rows.loc[(rows["step"] == rows["step"].max()) & (rows["layer"] == 1), "test_accuracy"]
    guess = data["commonest_share"]
    if accuracy.mean() > guess + 2 * math.sqrt(guess * (1 - guess) / data["examples"]["test"]):
        return None
    return (
        f"The {rows['network'].iloc[0]} network did not learn: {percent(accuracy)} test accuracy from its "
        f"{data['shape'][0]} inputs, where always guessing the commonest class gives {guess:.1%}. So its EI says "
        "nothing about this task."
    )


def _largest_change(rows: pd.DataFrame) -> str:
    start, end = (rows[rows["step"] == step].set_index(["layer", "seed"]) for step in (0, rows["step"].max()))
    change = (end["ei"] - start["ei"]).groupby("layer").mean(skipna=False).dropna()
    network = (
        f"{rows['network'].iloc[0]} network ({rows['activation'].iloc[0]}, {percent(end.loc[1, 'test_accuracy'])} "
        "test accuracy)"
    )
    if change.empty:
        return f"Whole EI cannot be resolved for the {network}; its exact measures are in the tables."
    layer = change.abs().idxmax()
    return (
        f"Watch layer {layer} of the {network}. Its EI moves most, from {spread(start.loc[layer, 'ei'], 1)} to "
        f"{spread(end.loc[layer, 'ei'], 1)} bits, and its sensitivity from "
        f"{spread(start.loc[layer, 'sensitivity'], 0)} to {spread(end.loc[layer, 'sensitivity'], 0)}."
    )


def _final_table(out: Section, cases: claims.Cases, table: pd.DataFrame) -> None:
    lines = []
    for title, rows in cases.items():
        for layer, last in rows[rows["step"] == rows["step"].max()].groupby("layer"):
            names = [title, percent(last["test_accuracy"])] if layer == 1 else ["", ""]
            shape = f"{layer}: {last['inputs'].iloc[0]}→{last['outputs'].iloc[0]}"
            measures = [spread(last[name]) for name in ("ei_parts", "sensitivity", "degeneracy")]
            lines.append([*names, shape, spread(last["ei"]), number(last["ei_stderr"].max(), 3), *measures])
    out.table(
        "Every layer after training, in bits. ± is the spread over seeds; SE is the largest standard error of "
        "one seed's EI.",
        ["Network", "Test accuracy", "Layer", "EI", "SE", "EI_parts", "Sensitivity", "Degeneracy"],
        lines,
        text_columns=3,
    )
    if len(missing := table["missing"].dropna()):
        out.paragraph(
            f"Whole EI is missing for {len(missing):,} of {len(table):,} measurements, and is not drawn there. "
            f"results/ei.csv gives each reason. The first: {missing.iloc[0]}."
        )
