"""The sections around the studies: the data, methods, provenance and references."""

from collections.abc import Mapping, Sequence
from typing import Any

from pipeline.data.prepared import task_in_words
from pipeline.data.source import listed
from pipeline.report import verdicts
from pipeline.report.document import Claim, Section
from pipeline.results import Results

PURPOSES = {
    "main": "the studies",
    "pictures": "views, before the frozen model",
    "small": "the paper's EI networks",
    "iris": "the paper's EI networks",
    "coloured": "colour views (generated)",
    "regimes": "windows (generated)",
    "mixtures": "channels (generated)",
}
REFERENCES = (
    "Alemi, Fischer, Dillon and Murphy (2017). Deep variational information bottleneck. ICLR.",
    "Cunningham, Hennig and Lacoste-Julien (2011). Gaussian probabilities and expectation propagation. "
    "arXiv:1111.6832.",
    "Fischer (2020). The conditional entropy bottleneck. Entropy 22(9):999.",
    "Garrido, Balestriero, Najman and LeCun (2023). RankMe. arXiv:2210.02885.",
    "Grassberger (2003). Entropy estimates from insufficient samplings. arXiv:physics/0307138.",
    "Jiang, Neyshabur, Mobahi, Krishnan and Bengio (2020). Fantastic generalization measures and where to find them. "
    "ICLR.",
    "Kolchinsky, Tracey and Van Kuyk (2019). Caveats for information bottleneck in deterministic scenarios. ICLR.",
    "Marrow, Michaud and Hoel (2020). Examining the causal structures of deep neural networks using "
    "information theory. Entropy 22(12):1429.",
    "Murphy and Bassett (2024). Information decomposition in complex systems via machine learning. arXiv:2307.04755.",
    "Poole, Ozair, van den Oord, Alemi and Tucker (2019). On variational bounds of mutual information. ICML.",
    "Saxe and others (2018). On the information bottleneck theory of deep learning. ICLR.",
    "Shwartz-Ziv and Tishby (2017). Opening the black box of deep neural networks via information. arXiv:1703.00810.",
    "Tian, Sun, Poole, Krishnan, Schmid and Isola (2020). What makes for good views for contrastive learning? NeurIPS.",
)
CREDITS = (
    "Data: MNIST by LeCun and Cortes (CC BY-SA 3.0); Iris by Fisher (1936); the two sample photos of "
    "scikit-learn, by danielbuechele and vultilion (CC BY 2.0)."
)
LISTED = 40  # classes or runs, at most


def data_section(about: Mapping[str, Any]) -> Section:
    out, main = Section("Data"), about["datasets"]["main"]
    rows, *shape = about["read_shape"]
    size = f"{shape[0]:,} input columns" if len(shape) == 1 else f"the shape {'×'.join(map(str, shape))}"
    labels = task_in_words(main) + (f" ({listed(main['classes'], LISTED)})" if main["classes"] else "")
    out.paragraph(
        f"Read from {about['source']}: {rows:,} examples with {size}, and {labels}. "
        f"{about['split']} All scaling is fitted on the training split, and "
        "data/prepared/splits.csv says where each example went."
    )
    if about["notes"]:
        out.bullets(about["notes"])
    out.table(
        "datasets",
        "The prepared datasets.",
        ["Name", "Used by", "Shape", "Classes", "Train", "Validation", "Test"],
        [
            [
                name,
                PURPOSES[name],
                "×".join(map(str, data["shape"])),
                len(data["classes"]) or "",
                *data["examples"].values(),
            ]
            for name, data in about["datasets"].items()
        ],
        text_columns=2,
    )
    return out


def claims_section(claims: Sequence[Claim]) -> Section:
    out = Section("Every claim")
    out.paragraph(
        f"{verdicts.RULE} The rules are this tool's reading of the papers' claims. The first page leaves out claims "
        "that hold almost by construction, those on generated series, and repeats of one claim on further data. "
        "reports/claims.json has every difference with its interval."
    )
    out.table(
        "claims",
        "What was measured, and why the verdict follows. A control is the same rule where the claim should not hold.",
        ["Claim", "Measured", "Verdict", "Reason"],
        [
            [
                claim.claim,
                claim.measured,
                claim.verdict,
                claim.reason + (f" Control, {claim.control}." if claim.control else ""),
            ]
            for claim in claims
        ],
        widths=(2, 3, 0, 3),
    )
    rules: dict[str, list[str]] = {}
    for claim in claims:
        rules.setdefault(claim.rule, []).append(claim.id)
    rows = [[", ".join(ids), rule] for rule, ids in rules.items()]
    out.table(
        "rules", "The rule behind each verdict, by its id in claims.json.", ["Claims", "Rule"], rows, widths=(2, 5)
    )
    return out


def methods_section(studies: Mapping[str, Results]) -> Section:
    out = Section("Methods")
    out.paragraph(
        "Every choice is made on validation data and reported on test data. Brackets hold 95% intervals. They cover "
        "both the seeds and the sampling of test examples, or of their groups where rows were kept together, and "
        "differences are paired by seed and by example. A network's EI and loss have intervals over seeds alone, and "
        "a single seed gives an interval over examples alone. All seeds share one split, so no interval covers the "
        "sampling of the training data. Information is in bits."
    )
    out.table(
        "settings",
        "The settings, as in params.yaml. Those that are auto or empty are left out.",
        ["Study", "Settings"],
        [[name, settings_text(tables.sweep["settings"])] for name, tables in studies.items()],
        widths=(0, 1),
    )
    return out


def provenance_section(studies: Mapping[str, Results], about: Mapping[str, Any]) -> Section:
    out, lines, diverged = Section("Provenance"), [], []
    for name, tables in studies.items():
        runs = tables["runs"]
        columns = (
            ", ".join(sorted(runs[column].unique()))
            for column in ("code", "device", "products", "python", "torch", "numpy")
        )
        lines.append([name, *columns, len(runs), int(runs["diverged"].sum())])
        diverged += [f"{name}: {run}" for run in runs.loc[runs["diverged"], "name"]]
    out.table(
        "provenance",
        "Where the results come from. results/<study>/runs.csv has the same for each run.",
        ["Study", "Code", "Device", "Products", "Python", "torch", "NumPy", "Runs", "Diverged"],
        lines,
        text_columns=7,
    )
    out.paragraph(
        "Data hashes: " + "; ".join(f"{name} {data['hash']}" for name, data in about["datasets"].items()) + "."
    )
    if diverged:
        out.paragraph(
            "These runs diverged. Their settings are left out of every mean and choice, with all their seeds: "
            f"{listed(diverged, LISTED)}."
        )
    return out


def references_section(about: Mapping[str, Any]) -> Section:
    out = Section("References")
    out.bullets(REFERENCES if about["own"] else [*REFERENCES, CREDITS])
    return out


def settings_text(value: Any) -> str:
    if isinstance(value, dict):
        parts = {
            name: settings_text(inner)
            for name, inner in value.items()
            if inner not in ([], {}, None, "auto") and name != "enabled"
        }
        return "; ".join(
            f"{name} ({text})" if isinstance(value[name], dict) else f"{name} {text}" for name, text in parts.items()
        )
    if isinstance(value, list):
        return listed([settings_text(item) for item in value], LISTED)
    return f"{value:g}" if isinstance(value, float) else str(value)
