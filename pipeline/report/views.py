"""The views section: its text, tables and claims."""

from typing import Any

import pandas as pd

from pipeline.report.document import Drawings, Section, label, percent, spread
from pipeline.report.verdicts import all_of, exceeds, peaks_inside
from pipeline.results import Results
from pipeline.seeds import whole_settings
from pipeline.views.settings import Settings

figures = Drawings("pipeline.report.views_figures")
SPLITS = {"colour": "colour channels", "series": "channels of a series"}
DATASETS = {
    "main": "the data",
    "coloured": "coloured digits",
    "regimes": "generated regimes",
    "mixtures": "generated mixtures",
}


def section(tables: Results, settings: Settings, about: dict[str, Any]) -> Section:
    out = Section("Contrastive views", "views", "Which views to train on?")
    table = whole_settings(tables.main, ["family", "setting"]).merge(tables["settings"], "left", ["family", "setting"])
    out.answer = _recommendation(tables["recommended"], tables["controls"])
    if table.empty:
        out.paragraph(out.answer)
        return out
    families = {name: _in_order(rows) for name, rows in table.groupby("family", sort=False)}
    data = {name: about["datasets"][rows["dataset"].iloc[0]] for name, rows in families.items()}
    chosen = tables["chosen"]
    best = dict(list(chosen[chosen["best_of"] == "family"].groupby("family", sort=False)))

    opening = (
        "Encoders learn by InfoNCE to match two views of an example, and are then frozen. A ridge probe on "
        f"{table['labels'].max():,.0f} labels measures what they kept, and I_NCE on held-out pairs bounds from "
        f"below what the views share. {out.answer}"
    )
    if not about["own"]:
        opening += " The series are generated, with known factors, and the coloured digits are digits laid over photos."
    out.paragraph(opening)
    if len(left_out := tables["left_out"]):
        needs = left_out.groupby("needs", sort=False)["family"].agg(", ".join)
        out.paragraph(
            "Families left out, with what they need: "
            + "; ".join(f"{names} ({need})" for need, names in needs.items())
            + "."
        )
    shapes = {name: described["shape"] for name, described in data.items()}
    pictures = tables.arrays("examples")
    out.figure(
        "examples",
        figures.examples([(name, rows["setting"].iloc[0]) for name, rows in best.items()], pictures, shapes),
        "Pairs of views at each family's best setting on validation. For images, the first view is above the second. "
        "For series and tables, one example's first view is blue and its second orange.",
    )
    out.table(
        "Each family at the setting that validation chose.",
        ["Family", "Setting", "On", "I_NCE (bits)", "Validation accuracy", "Test accuracy"],
        [
            [
                name,
                label(rows["setting"].iloc[0]),
                DATASETS[rows["dataset"].iloc[0]],
                spread(rows["mi_bits"]),
                percent(rows["val_accuracy"]),
                percent(rows["probe_accuracy"]),
            ]
            for name, rows in best.items()
        ],
        text_columns=3,
    )
    if ordered := {name: rows for name, rows in families.items() if rows["ordered"].all()}:
        out.heading("The inverted U")
        out.figure(
            "u",
            figures.inverted_u(ordered, best, {name: data[name]["entropy_bits"] for name in ordered}),
            "Test accuracy against what the views share, labelled by setting. Look for a peak between the ends. The "
            "sweet spot spans the settings that the chosen one does not exceed by the seeds' spread and by a "
            "point. The "
            "dotted line is H(y), which is I(x;y) if the example decides its label. Ringed points lie within 2 "
            "bits of log K, "
            "so their views may share far more.",
        )
        for name, rows in ordered.items():
            _u_claim(out, name, rows, best[name])
    if "known" in families:
        _known(out, families["known"], best["known"], data["known"]["entropy_bits"])
    probes = tables["probes"]
    if "scenes" in families:
        _scenes(out, probes[probes["family"] == "scenes"])
    if groups := {kind: rows for kind in SPLITS if len(rows := table[table["channels_of"] == kind])}:
        _splits(out, groups, about, pictures, shapes)
        for kind, rows in groups.items():
            _learning_claims(out, kind, rows)
    _label_counts(out, chosen[chosen["best_of"] == "dataset"], probes[probes["task"] == "class"], settings)
    return out


def _in_order(rows: pd.DataFrame) -> pd.DataFrame:
    """By setting if those are numbers, else by what the views share on validation."""
    key = pd.to_numeric(rows["setting"], errors="coerce")
    key = key if key.notna().all() else rows.groupby("setting")["val_mi_bits"].transform("mean")
    return rows.loc[key.sort_values(kind="stable").index]


def _recommendation(pick: pd.DataFrame, controls: pd.DataFrame) -> str:
    if pick.empty:
        return "No family that could be recommended finished on the main data."
    accuracy = pick["probe_accuracy"]
    interval = ""
    if len(pick) > 1:
        from scipy.special import stdtrit

        half = stdtrit(len(pick) - 1, 0.975) * accuracy.sem()
        interval = (
            f" (95% interval over seeds {max(0, accuracy.mean() - half):.1%} to {min(1, accuracy.mean() + half):.1%})"
        )
    raw = controls.query("dataset == 'main' and setting == 'raw'")["probe_accuracy"].mean()
    return (
        f"Use {pick['family'].iloc[0]} at {label(pick['setting'].iloc[0])}, the best on validation: test accuracy "
        f"{accuracy.mean():.1%}{interval}, with I_NCE at {spread(pick['mi_bits'], 1)} bits. A probe on the raw "
        f"input gets {raw:.1%}" + (", so these views do not help." if raw >= accuracy.mean() else ".")
    )


def _u_claim(out: Section, family: str, rows: pd.DataFrame, best: pd.DataFrame) -> None:
    settings, levels = zip(*rows.groupby("setting", sort=False)["probe_accuracy"])
    chosen = best["setting"].iloc[0]
    out.claim(
        f"u-{family}",
        f"Accuracy is an inverted U: {family}",
        f"{percent(best['probe_accuracy'])} at {label(chosen)}; ends {percent(levels[0])} and {percent(levels[-1])}",
        peaks_inside(list(levels), settings.index(chosen)),
        "The setting chosen on validation is an inner one, and its test accuracy exceeds that at both ends.",
    )


def _known(out: Section, rows: pd.DataFrame, best: pd.DataFrame, entropy: float) -> None:
    out.heading("Views of known information")
    out.figure(
        "known",
        figures.known(rows, entropy),
        "Two examples share their class with some probability, and beyond that some random bits. These views pair by "
        "label: they are an instrument, not a method. Left: how far I_NCE falls short. Right: the U on the true axis.",
    )
    distance = (rows["true_bits"] - entropy).abs()
    at = rows[distance == distance.min()]
    settings, levels = zip(*rows.groupby("setting", sort=False)["probe_accuracy"])
    beaten = exceeds(best["probe_accuracy"], at["probe_accuracy"]) == "supported"
    verdict = "not supported" if beaten else peaks_inside(list(levels), settings.index(at["setting"].iloc[0]))
    out.claim(
        "sweet-spot",
        "The sweet spot is at I(v1;v2) = I(x;y)",
        f"{percent(at['probe_accuracy'])} at {at['true_bits'].iloc[0]:.1f} bits; chosen, "
        f"{percent(best['probe_accuracy'])} at {best['true_bits'].iloc[0]:.1f}",
        verdict if distance.min() <= 0.5 else "inconclusive",
        "Among known views, the setting within half a bit of H(y) exceeds both ends, and the one chosen on "
        "validation does not exceed it.",
    )


def _scenes(out: Section, probes: pd.DataFrame) -> None:
    probes = probes[probes["labels"] == probes["labels"].max()].replace({"task": {"class": "digit"}})
    out.heading("The best views depend on the task")
    out.figure(
        "tasks",
        figures.tasks(probes),
        "Test accuracy on scenes of a digit at a position on a background. Read down a column to see which shared "
        "factors serve that task, and along a row to see what one factor crowds out.",
    )
    alone = probes[probes["setting"].isin(probes["task"])]
    scores, factors = (alone.set_index(["task", "setting"]).sort_index()["probe_accuracy"], alone["setting"].unique())
    if len(factors) > 1:
        others = {task: [scores[task, shared] for shared in factors if shared != task] for task in factors}
        out.claim(
            "task",
            "The best views depend on the task",
            "; ".join(
                f"{task} {scores[task, task].mean():.0%} if shared, else ≤ {max(s.mean() for s in others[task]):.0%}"
                for task in factors
            ),
            all_of(exceeds(scores[task, task], other) for task in factors for other in others[task]),
            "For each factor, views that share it alone exceed, on its task, views that share another factor alone.",
        )


def _splits(out: Section, groups: dict[str, pd.DataFrame], about: dict[str, Any], pictures: dict, shapes: dict) -> None:
    out.heading("Fixed and learned splits of channels")
    groups = {SPLITS[kind]: rows for kind, rows in groups.items()}
    entropies = {title: about["datasets"][rows["dataset"].iloc[0]]["entropy_bits"] for title, rows in groups.items()}
    out.figure(
        "splits",
        figures.splits(groups, entropies),
        "Channel 1 against the rest, labelled by the space that the split or its generator starts from. Fresh encoders "
        "are trained on the frozen views, so a learned point left of its fixed one has really lowered what they share. "
        "The generator ends in a whitening: the whitened split shows what that does alone.",
    )
    cases = list(pd.concat(groups.values())[["family", "setting"]].drop_duplicates().itertuples(index=False))
    out.figure(
        "learned",
        figures.examples(cases, pictures, shapes),
        "The views of each fixed and learned split, for the first seed.",
    )


def _learning_claims(out: Section, kind: str, rows: pd.DataFrame) -> None:
    cases = dict(list(rows.groupby(["space", "objective"], sort=False)))
    spaces = [space for space, objective in cases if objective == "fixed" and (space, "unsupervised") in cases]

    def claim(name: str, text: str, column: str, higher: str, rule: str) -> None:
        """That the views of the objective `higher` exceed the unsupervised ones."""
        pairs = {
            s: (cases[s, higher][column], cases[s, "unsupervised"][column]) for s in spaces if (s, higher) in cases
        }
        write = "{:.1f} bits".format if column == "mi_bits" else "{:.1%}".format
        steps = []
        for space, (high, low) in pairs.items():
            before, after = (high, low) if higher == "fixed" else (low, high)
            steps.append(f"{space}: {write(before.mean())} to {write(after.mean())}")
        if pairs:
            verdict = all_of(exceeds(*pair) for pair in pairs.values())
            out.claim(f"{name}-{kind}", f"{text}: {kind}", "; ".join(steps), verdict, rule)

    rule = "I_NCE of each input split exceeds that of the views learned from it."
    claim("game", "The unsupervised generator lowers I_NCE", "mi_bits", "fixed", rule)
    rule = "The accuracy of each input split exceeds that of the views learned from it without labels."
    claim("unsupervised", "Learning views without labels loses task information", "probe_accuracy", "fixed", rule)
    rule = "From each input, the semi-supervised views' accuracy exceeds the unsupervised views'."
    claim("semi", "A few labels mend learned views", "probe_accuracy", "semi", rule)


def _label_counts(out: Section, chosen: pd.DataFrame, probes: pd.DataFrame, settings: Settings) -> None:
    groups = {}
    for dataset, rows in chosen.groupby("dataset", sort=False):
        best, here = rows.iloc[0], probes[probes["dataset"] == dataset]
        named = {
            "best views": (best["family"], best["setting"]),
            "raw input": ("control", "raw"),
            "untrained encoder": ("control", "untrained"),
        }
        groups[f"{DATASETS[dataset]}\n{best['family']} {label(best['setting'])}"] = {
            name: here[(here["family"] == f) & (here["setting"] == s)] for name, (f, s) in named.items()
        }
    if groups:
        out.heading("Few labels, and controls")
        out.figure(
            "labels",
            figures.label_counts(groups),
            "The best views of each dataset at several label counts. Training has helped only where they beat "
            "both controls. "
            f"Every choice saw at most {settings.validation_labels:,} validation labels, and a supervised "
            f"generator {settings.labels:,} training labels at every count.",
        )
