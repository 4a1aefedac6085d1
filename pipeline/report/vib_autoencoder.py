"""The β-VAE: a part of the VIB section, or all of it where there are no labels."""

import pandas as pd

from pipeline.mi.intervals import Outcomes
from pipeline.report import vib_claims as claims
from pipeline.report.document import Drawings, Section
from pipeline.report.numbers import shown
from pipeline.results import Results
from pipeline.scores import Scores
from pipeline.seeds import whole_settings
from pipeline.vib.settings import Settings

figures = Drawings("pipeline.report.vib_figures")


def encoder_in_words(tables: Results, settings: Settings) -> str:
    params = next(iter(tables.sweep["runs"].values()))["params"]
    layers = (
        f"hidden layers of {', '.join(map(str, params['hidden']))} units" if params["hidden"] else "no hidden layer"
    )
    encoder = {
        "mlp": f"An encoder with {layers}",
        "conv": f"An encoder with convolutions and {layers}",
        "own": f"The module of {settings.encoder}, under a linear head,",
    }[params.get("encoder", "mlp")]
    text = f"{encoder} maps each example to a normal distribution over {settings.bottleneck} dimensions."
    if params.get("keep") == "best":
        text += " Each network keeps the weights at which its loss on validation was lowest."
    return text


def autoencoder(out: Section, tables: Results, settings: Settings, kind: str) -> None:
    table = whole_settings(tables["vae"], ["beta"]).sort_values("beta", kind="stable")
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
    claims.judge_autoencoder(out, tables.scores, table, first_page=tables.scores.task == "none")


def without_labels(out: Section, tables: Results, settings: Settings, kind: str) -> Section:
    scores, pick = tables.scores, tables["chosen"]
    beta = pick["beta"].iloc[0]
    found = (
        f"keeps {shown(scores.of(pick, 'rate_bits'), 1, 'bits')}, which lower the distortion by "
        f"{shown(_bits_saved(scores, pick), 1, 'bits')} from that of the mean example"
    )
    if pick["choice"].iloc[0] == "recommended":
        out.answer = f"Use β = {beta:g} in a β-VAE. It {found}."
        if len(settings.betas_vae) > 1 and beta in (min(settings.betas_vae), max(settings.betas_vae)):
            out.answer += " This β is at the edge of its grid: add more to vib.betas_vae."
    else:
        out.answer = (
            f"No β is recommended, as no code clearly saves more bits than it costs. The best, {beta:g}, {found}."
        )
    out.paragraph(
        f"There are no labels, so z is to describe the example itself. {encoder_in_words(tables, settings)} The loss "
        f"is the distortion plus β times the rate. At β = {beta:g}, rate and distortion together are lowest on "
        "validation. The encoder of its best seed is saved in results/vib/model.safetensors."
    )
    autoencoder(out, tables, settings, kind)
    out.table(
        "betas",
        "Test figures for each β, in bits. A code pays where it saves more distortion than its rate.",
        ["β", "Rate", "Distortion", "Saved on the mean example"],
        [
            [
                f"{value:g}",
                *(shown(scores.of(rows, name), 1) for name in ("rate_bits", "distortion_bits")),
                shown(_bits_saved(scores, rows), 1),
            ]
            for value, rows in whole_settings(tables["vae"], ["beta"]).groupby("beta")
        ],
    )
    return out


def _bits_saved(scores: Scores, rows: pd.DataFrame) -> Outcomes:
    return scores.of(rows, "blind_distortion_bits") - scores.of(rows, "distortion_bits")
