"""How much two contrastive views should share (Tian et al. 2020)."""

from pipeline.deferred import Code
from pipeline.study import Comparison, Study
from pipeline.views.settings import Settings

STUDY = Study(
    "views",
    "How much should two contrastive views share?",
    Settings,
    plan=Code("pipeline.views.study:plan"),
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
    ),
    figures=("examples", "u", "known", "tasks", "splits", "learned", "labels"),
    user_code=lambda settings: {f"custom.{name}.function": own.function for name, own in settings.custom.items()},
)
