"""The EI section: its answer, text and tables."""

import math
from itertools import batched
from typing import Any

import pandas as pd

from pipeline.data.source import listed
from pipeline.ei.settings import Settings
from pipeline.mi.intervals import Outcomes
from pipeline.report import ei_claims as claims
from pipeline.report.document import Drawings, Section
from pipeline.report.ei_answer import answer, not_learned, watched_network
from pipeline.report.ei_information import add_plane, judge_compression
from pipeline.report.ei_measures import final, final_layers, resolved
from pipeline.report.ei_population import add_population
from pipeline.report.numbers import number, percent, shown
from pipeline.report.terms import LOSSES, OF_NUMBERS, TERMS
from pipeline.results import Results
from pipeline.scores import Scores
from pipeline.seeds import whole_settings

figures = Drawings("pipeline.report.ei_figures")
NETWORKS_A_FIGURE = 4
LISTED = 20


def section(tables: Results, settings: Settings, about: dict[str, Any]) -> Section:
    out = Section("Effective information", "ei", "What does training change?", "No network finished training.")
    opening = (
        "A layer's inputs are forced to be independent and uniform, and inputs and outputs are cut into "
        f"{settings.bins} bins. EI is the mutual information between the two vectors. EI_parts sums it over single "
        "edges, and sensitivity does so with the other inputs at 0; both are exact. Degeneracy is sensitivity less "
        "EI, and φ is EI less EI_parts. ReLU outputs past their range are "
        f"{'clipped' if settings.overflow == 'clip' else 'dropped'}. A small weight does not carry its output out of "
        "one bin, so an untrained layer's sensitivity near 0 shows the bins' limit, not the layer."
    )
    if about["own"] and "small" in set(tables["networks"].get("dataset", ())):
        opening += (
            f" The paper's networks read {about['datasets']['small']['shape'][0]} inputs, scaled to [0, 1]: the data's "
            "own, or its principal components if it has more than 25."
        )
    if tables.scores.task == "none":
        opening += (
            " There are no labels, so each network is an autoencoder, and its accuracy is the R² of what it rebuilds. "
            "On shuffled labels, it is to rebuild other examples."
        )
    elif tables.scores.task == "regress":
        opening += OF_NUMBERS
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
        table = table.merge(tables["networks"], "left", "network")
        out.answer = answer(tables.scores, table)
        _training(out, tables.scores, table, _methods(settings, table))
        # The paper's claims are about its sigmoids. Any other network stands in with its first activation.
        first = table.groupby("network")["activation"].transform("first")
        _claims_and_diagnostics(out, table[table["activation"] == first.mask(table["as_in_paper"], "sigmoid")], tables)
        judge_compression(out, table)
        _integration(out, tables, table)
    if len(population := tables["population"]):
        add_population(out, population, settings.population, TERMS[tables.scores.task].accuracy)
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
        "peaks",
        "The weight at which an edge's EI peaks. With few bins the curve ripples, and its top is that of a ripple.",
        ["Activation", "Claimed", "Fine bins", *(f"{bins} bins" for bins in peaks["bins"].unique())],
        [
            [
                activation,
                *(
                    f"{weight:.2f}"
                    for weight in (
                        claims.CLAIMED_PEAKS[activation],
                        rows["fine_peak_weight"].iloc[0],
                        *rows["peak_weight"],
                    )
                ),
            ]
            for activation, rows in peaks[peaks["overflow"] == "clip"].groupby("activation", sort=False)
        ],
    )
    claims.judge_peaks(out, peaks)


def _methods(settings: Settings, table: pd.DataFrame) -> str:
    """How the paper's networks train, and the others."""
    text, others, table = "", table[~table["as_in_paper"]], table[table["as_in_paper"]]
    for name, rows in others[others["role"] != "control"].groupby("network", sort=False):
        layers = final_layers(rows[rows["activation"] == rows["activation"].iloc[0]])
        named = [_layer_in_words(row) for row in layers.itertuples()]
        text += f" The {name} network learns by the {LOSSES[rows['loss'].iloc[0]]}: {listed(named, LISTED, '; ')}."
    if text:
        text += (
            " There, each input is uniform with the mean and variance that it has on training examples, and "
            "sensitivity "
            "is a mean over where the others rest. An unbounded output is binned over its own mean ± 2.5 standard "
            "deviations, from 0 after a rectifier. A convolution is measured as its kernel."
        )
    if table.empty:
        return text
    found = []
    if settings.relu_training == "alive" and (table["activation"] == "relu").any():
        found.append("ReLU units start switched on and learn at a tenth of the rate, as they otherwise die")
    for name, rows in table[table["role"] != "control"].groupby("network", sort=False):
        if (scale := rows["initial_scale"].iloc[0]) != 1:
            found.append(f"{name} starts from weights {scale:g} times as large")
        if rows["dataset"].iloc[0] == "small" and rows["role"].iloc[0] == "main" and rows["step"].max() != 250_000:
            found.append(f"{name} takes {rows['step'].max():,} updates, where the paper has 250,000")
    departures = f" Departures from the paper: {'; '.join(found)}." if found else ""
    return f"The paper's networks have no biases, and learn by plain SGD on the squared error.{departures}{text}"


def _layer_in_words(row: Any) -> str:
    follows = {"none": "", "gates": ", recurrent"}.get(row.follows, f", then {row.follows}")
    return f"layer {row.layer} is {row.name.removeprefix('body.')}{follows}"


def _by_network(table: pd.DataFrame, role: str) -> claims.Cases:
    return dict(list(table[table["role"] == role].groupby("network", sort=False)))


def _training(out: Section, scores: Scores, table: pd.DataFrame, text: str) -> None:
    kept, watched = table["learned"] | table["shuffled"], watched_network(table)
    out.heading("Through training")
    if failed := not_learned(table):
        text += f" These did not learn, and are in no mean, table or figure: {listed(failed, LISTED)}."
    out.paragraph(f"{text} results/ei/networks.safetensors has every trained network.".strip())

    # Each main network beside its control, and then the other depths.
    groups: dict[str, claims.Cases] = {}
    for (network, activation), rows in table[kept].groupby(["network", "activation"], sort=False):
        group = network.removesuffix("-shuffled") if rows["role"].iloc[0] in ("main", "control") else ""
        groups.setdefault(group, {})[f"{network}, {activation}"] = rows
    parts = [
        dict(some)
        for _, cases in sorted(groups.items(), key=lambda group: (group[0] != watched["network"].iloc[0], not group[0]))
        for some in batched(cases.items(), NETWORKS_A_FIGURE)
    ]
    for count, cases in enumerate(parts, 1):
        caption = "Loss and EI, from the first checkpoint on."
        if count == 1:
            caption += (
                " Compare where the loss falls with where each layer's EI moves; what EI does on shuffled labels owes "
                "nothing to the task. In this study, bands are 95% intervals over seeds."
            )
        if any(rows["ei"].isna().any() for rows in cases.values()):
            caption += (
                " A layer whose whole EI cannot be resolved is left out. If that is every layer, EI_parts is drawn."
            )
        out.figure(f"training-{count}", figures.training(scores, cases), caption)
    for count, cases in enumerate(parts, 1):
        _causal_plane(out, {title: rows for title, rows in cases.items() if len(resolved(rows))}, count)
        add_plane(out, cases, count)
    if parts:
        _final_table(out, scores, {title: rows for cases in parts for title, rows in cases.items()}, table[kept])


def _causal_plane(out: Section, cases: claims.Cases, count: int) -> None:
    caption = "The causal plane, as it is and turned by 45°."
    if count == 1:
        caption += (
            " Paths lie close to the line EI = 0, so turning that line flat shows how they leave it. Each path is "
            "one layer of one seed, and its mark is the end of training."
        )
    if cases:
        out.figure(f"planes-{count}", figures.causal_planes(cases), caption)


def _claims_and_diagnostics(out: Section, sigmoid: pd.DataFrame, tables: Results) -> None:
    if not (main := _by_network(sigmoid, "main")):
        return
    controls = {name.removesuffix("-shuffled"): rows for name, rows in _by_network(sigmoid, "control").items()}
    narrowed = dict(main)
    for name, rows in main.items():  # to the layers that are resolved, in the control too
        if layers := set(resolved(pd.concat([rows, controls.get(name)]))["layer"]):
            narrowed[name] = rows[rows["layer"].isin(layers)]
            if name in controls:
                controls[name] = controls[name][controls[name]["layer"].isin(layers)]
    claims.judge_moves(out, narrowed, controls)
    claims.judge_flat(out, narrowed)
    first_on = {rows["dataset"].iloc[0]: name for name, rows in reversed(main.items())}
    if {"iris", "small"} <= first_on.keys():
        claims.judge_apart(out, {first_on[dataset]: main[first_on[dataset]] for dataset in ("small", "iris")})
    pair = dict(case for role in ("deeper", "shallower") for case in list(_by_network(sigmoid, role).items())[:1])
    if len(pair) == 2 and len({rows["dataset"].iloc[0] for rows in pair.values()}) == 1:
        claims.judge_redundant(out, pair)
    if learned := {name: rows[rows["learned"]] for name, rows in main.items() if rows["learned"].any()}:
        _diagnostics(out, learned, tables)
    if of_paper := {name: rows for name, rows in main.items() if rows["as_in_paper"].all()}:
        claims.judge_ablation(out, tables.scores, of_paper)


def _diagnostics(out: Section, learned: claims.Cases, tables: Results) -> None:
    out.heading("The whole, its parts and its edges")
    out.figure(
        "parts",
        figures.parts(tables.scores, learned),
        "Where φ is positive, a layer's inputs act jointly beyond what its edges carry one by one. Where it is "
        "negative, edges repeat each other.",
    )
    if not (learned := {name: rows for name, rows in learned.items() if rows["as_in_paper"].all()}):
        return
    counts = {
        name: final(rows)[["network", "activation", "seed"]].merge(tables["convergence"])
        for name, rows in learned.items()
    }
    if whole := {name: rows for name, rows in counts.items() if rows["ei"].notna().all()}:
        out.figure(
            "convergence",
            figures.convergence(tables.scores, whole),
            "Plain counting on a trained layer, less the EI from nested sampling. Counting stays high until the "
            "samples far outnumber the input cells. The paper's extrapolation, A/s^α + C, is fitted to the last three "
            "counts.",
        )
    out.figure(
        "ablation",
        figures.ablation(tables.scores, {name: final(rows) for name, rows in learned.items()}, tables["ablation"]),
        "Accuracy once the top edges of each ranking are cut: one at a time from each layer's top tenth, which the "
        "verdict uses, and together, which soon leaves nothing to compare. The lowest ranking finds the edges that "
        "matter.",
    )


def _integration(out: Section, tables: Results, table: pd.DataFrame) -> None:
    if not len(found := tables["integration"]):
        return
    found = table.loc[table["learned"], ["network", "activation", "seed"]].drop_duplicates().merge(found)
    lines = []
    for (network, layer), rows in found.groupby(["network", "layer"], sort=False):
        size = f"{layer}: {rows['inputs'].iloc[0]}→{rows['outputs'].iloc[0]}"
        bits = (shown(Outcomes.of_seeds(rows[name], (0, math.inf))) for name in ("ei", "integration"))
        lines.append([network, size, *bits])
    if lines:
        out.table(
            "integration",
            "Integrated information of the small sigmoid layers after training, in bits: the EI that is lost when a "
            "layer is cut in two at its minimum partition. It is 0 for a layer of two independent parts. "
            "results/ei/integration.csv names each partition.",
            ["Network", "Layer", "EI", "Integrated information"],
            lines,
            text_columns=2,
        )


def _final_table(out: Section, scores: Scores, cases: claims.Cases, table: pd.DataFrame) -> None:
    lines = []
    for title, rows in cases.items():
        for layer in rows["layer"].unique():
            last = final(rows, layer)
            accuracy = percent(scores.of(last, "test_accuracy"), 0) if layer == 1 else ""
            shape = f"{layer}: {last['inputs'].iloc[0]}→{last['outputs'].iloc[0]}"
            ei, *others = (shown(scores.of(last, name), 1) for name in ("ei", "ei_parts", "sensitivity", "degeneracy"))
            lines.append([title, shape, accuracy, ei, number(last["ei_stderr"].max(), 3), *others])
    out.table(
        "layers",
        "Every layer after training, in bits. SE is the largest standard error of one seed's EI.",
        [
            "Network",
            "Layer",
            f"Test {TERMS[scores.task].accuracy}",
            "EI",
            "SE",
            "EI_parts",
            "Sensitivity",
            "Degeneracy",
        ],
        lines,
        text_columns=2,
    )
    if len(missing := table["missing"].dropna()):
        out.paragraph(
            f"Whole EI is missing for {len(missing):,} of {len(table):,} measurements, and is not drawn there. "
            f"results/ei.csv gives each reason. The first: {missing.iloc[0]}."
        )
