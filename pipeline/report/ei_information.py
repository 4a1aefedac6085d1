"""The information plane of the EI study's networks, and whether their layers compress."""

from functools import partial

import pandas as pd

from pipeline.mi.noise import NOISE
from pipeline.report.document import Drawings, Section
from pipeline.report.ei_claims import Cases, if_learned, obstacle_of
from pipeline.report.ei_measures import per_seed
from pipeline.report.numbers import percent
from pipeline.report.verdicts import Gap, judge

figures = Drawings("pipeline.report.ei_figures")
ENDS = {"ixt_lower": "lower", "ixt_upper": "upper"}
COMPRESSION = 0.1  # share of its peak that a layer must lose
ACTIVATIONS = {"tanh": "tanh", "relu": "ReLU"}


def placed(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows of the layers that have a place in every seed and at every checkpoint."""
    has_place = rows.reindex(columns=["ixt_lower"])["ixt_lower"].notna()
    return rows[has_place.groupby(rows["layer"]).transform("all")]


def add_plane(out: Section, cases: Cases, count: int) -> None:
    if not (cases := {title: found for title, rows in cases.items() if len(found := placed(rows))}):
        return
    caption = "The information plane of the same networks, and I(X;T) through training."
    if count == 1:
        caption += (
            f" T is a layer's output plus normal noise of standard deviation {NOISE}. Lines are lower bounds, as means "
            "over seeds, and shading reaches to the upper bound. A layer that compresses turns left."
        )
    out.figure(f"information-{count}", figures.information_planes(cases), caption)


def _lost_share(run: pd.DataFrame, end: str) -> float:
    """Of the last hidden layer."""
    bits = run[run["layer"] == run["layer"].max() - 1].sort_values("step")[end]
    return 1 - bits.iloc[-1] / bits.max() if bits.max() > 0 else 0.0


def _while_fitting(run: pd.DataFrame) -> pd.DataFrame:
    """Up to the checkpoint by which the train loss has made half of its fall."""
    loss = run.groupby("step")["train_loss"].first()
    return run[run["step"] <= (loss <= (loss.iloc[0] + loss.min()) / 2).idxmax()]


def _gaps(networks: Cases) -> list[Gap]:
    gaps = []
    for name, rows in networks.items():
        beyond = {end: per_seed(rows, partial(_lost_share, end=end), most=1) - COMPRESSION for end in ENDS}
        disagree = len({each.mean > 0 for each in beyond.values()}) > 1
        excuse = f"The two bounds on {name}'s I(X;T) disagree." if disagree else ""
        gaps += [
            Gap(f"the share that {name}'s {ENDS[end]} bound loses, less a tenth", beyond[end], excuse=excuse)
            for end in ENDS
        ]
    return gaps


def judge_compression(out: Section, table: pd.DataFrame) -> None:
    for activation, word in ACTIVATIONS.items():
        rows = table[(table["role"] == "main") & (table["activation"] == activation)]
        networks = {
            name: rows
            for name, rows in rows.groupby("network", sort=False)
            if rows["layer"].max() - 1 in set(placed(rows)["layer"])
        }
        if not networks:
            continue
        early = {
            name: pd.concat(_while_fitting(run) for _, run in rows.groupby("seed")) for name, rows in networks.items()
        }
        lost = {
            name: percent(per_seed(rows, lambda run: _lost_share(run, "ixt_lower"), most=1), 0)
            for name, rows in networks.items()
        }
        out.claim(
            f"compress-{activation}",
            f"{word} layers compress their input late in training",
            judge(_gaps(networks), obstacle_of(networks, needs_ei=False)),
            published="they do (Shwartz-Ziv and Tishby 2017)"
            if activation == "tanh"
            else "they do not (Saxe et al. 2018)",
            measured=if_learned(networks, "; ".join(f"{name} loses {share}" for name, share in lost.items())),
            rule=f"In each main {word} network, both bounds on the last hidden layer's I(X;T) end more than a tenth "
            "below their peaks.",
            figure="information-1",
            control=("training only until the loss has made half of its fall", judge(_gaps(early))),
        )
