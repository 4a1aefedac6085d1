"""How much two contrastive views should share (Tian et al. 2020)."""

from typing import TYPE_CHECKING

from pipeline.deferred import Code, on_demand
from pipeline.study import Comparison, Plot, Study
from pipeline.views.settings import Settings

if TYPE_CHECKING:
    from pipeline.views.saved import load

__all__ = ["load"]
__getattr__ = on_demand(load="pipeline.views.saved")

STUDY = Study(
    "views",
    "How much should two contrastive views share?",
    Settings,
    plan=Code("pipeline.views.plan:plan"),
    compute=Code("pipeline.views.runs:compute"),
    summarise=Code("pipeline.views.study:summarise"),
    section=Code("pipeline.report.views:section"),
    comparison=Comparison(
        "The views of your data, best on validation first",
        "params.dataset = 'main' AND params.family != 'known' AND params.family != 'scenes' "
        "AND params.family != 'control'",
        ("family", "setting", "seed"),
        ("val_accuracy", "probe_accuracy", "mi_bits"),
    ),
    files=(
        *(f"{name}.csv" for name in ("chosen", "controls", "left_out", "probes", "recommended", "settings")),
        "examples.npz",
        "outcomes.npz",
        "model.safetensors",
    ),
    figures=("examples", "u", "information", "known", "tasks", "splits", "learned", "labels", "score"),
    tables=("families", "final"),
    follow_up=Code("pipeline.views.study:follow_up"),
    curves=Code("pipeline.report.curves:of_views"),
    plots=(Plot("u", "The inverted U of the first family", "mi_bits", "probe_accuracy"),),
)
