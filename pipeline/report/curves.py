"""The curves by which experiments are compared, in `dvc plots` and in `infosweep compare`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pipeline.files import csv_bytes
from pipeline.report.terms import TERMS
from pipeline.results import Results
from pipeline.seeds import whole_settings
from pipeline.study import Plot


@dataclass(frozen=True)
class Curve:
    name: str  # that of a Plot, if DVC draws it
    title: str
    x_label: str
    y_label: str
    points: pd.DataFrame  # mean, low and high against the index
    log_x: bool = False
    is_share: bool = False

    def as_csv(self, plot: Plot) -> bytes:
        """DVC's plots have no logarithmic axis, so that is applied here."""
        points = self.points[self.points.index > 0].rename(index=np.log10) if self.log_x else self.points
        return csv_bytes(points.rename(columns={"mean": plot.y}).reset_index(names=plot.x).to_dict("records"))


def of_vib(results: Results) -> list[Curve]:
    if results.scores.task == "none":
        vae = whole_settings(results.main, ["beta"]).sort_values("beta")
        rate, distortion = (results.scores.along(vae, "beta", name) for name in ("rate_bits", "distortion_bits"))
        return [Curve("", "β-VAE", "rate (bits)", "distortion (bits)", distortion.set_axis(rate["mean"]))]
    table, scores = whole_settings(results.main, ["method", "strength"]).sort_values("strength"), results.scores
    vib, curves = table.query("method == 'vib'"), []
    if len(vib):  # a walk's β is not that of separate runs, so it gets panels of its own
        mark = ", annealed" if results.sweep["settings"].get("sweep") == "annealed" else ""
        error, rate = (scores.along(vib, "beta", name) for name in ("test_error", "rate_bits"))
        score = f"test {TERMS[scores.task].error}"
        curves.append(Curve("error", f"error{mark}", "β", score, error, log_x=True, is_share=True))
        curves.append(Curve("rate", f"rate{mark}", "β", "rate (bits)", rate, log_x=True))
    if len(rows := vib if len(vib) else table.query("method == 'vib_rate'")):
        rate, label = (scores.along(rows, "strength", name) for name in ("rate_bits", "izy_bits"))
        points = label.set_axis(rate["mean"])
        curves.append(Curve("plane", "information plane", "rate (bits)", "I(Z;Y) ≥ (bits)", points, log_x=True))
    return curves


def of_views(results: Results) -> list[Curve]:
    curves: list[Curve] = []
    if results.scores.task == "none":
        return curves
    score = f"probe {TERMS[results.scores.task].accuracy}"
    for family, rows in whole_settings(results.main, ["family", "setting"]).groupby("family", sort=False):
        shared, accuracy = (results.scores.along(rows, "setting", name) for name in ("mi_bits", "probe_accuracy"))
        points = accuracy.set_axis(shared["mean"]).sort_index()
        curves.append(Curve("" if curves else "u", family, "I(v1;v2) ≥ (bits)", score, points, is_share=True))
    return curves


def of_ei(results: Results) -> list[Curve]:
    if results.main.empty:
        return []
    table = whole_settings(results.main, ["network", "activation"])
    table = table[table.get("learned", True) & ~table["shuffled"] & (table["step"] > 0)]
    curves: list[Curve] = []
    for (network, activation), rows in table.groupby(["network", "activation"], sort=False):
        totals = rows.groupby(["step", "seed"], as_index=False)["ei"].sum(skipna=False)
        points = results.scores.along(totals, "step", "ei").dropna(subset="mean")
        name = "" if curves else "total"
        curves.append(Curve(name, f"{network}, {activation}", "updates", "EI of all layers (bits)", points, log_x=True))
    return curves
