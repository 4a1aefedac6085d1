"""The variational information bottleneck (Alemi et al. 2017)."""

from typing import TYPE_CHECKING

from pipeline.deferred import Code, on_demand
from pipeline.study import Comparison, Plot, Study
from pipeline.vib.settings import Settings

if TYPE_CHECKING:
    from pipeline.vib.bottleneck import Bottleneck, vib_loss
    from pipeline.vib.predictor import load

__all__ = ["Bottleneck", "load", "vib_loss"]
__getattr__ = on_demand(
    Bottleneck="pipeline.vib.bottleneck", vib_loss="pipeline.vib.bottleneck", load="pipeline.vib.predictor"
)

STUDY = Study(
    "vib",
    "How hard should a representation be compressed?",
    Settings,
    plan=Code("pipeline.vib.plan:plan"),
    follow_up=Code("pipeline.vib.follow_up:follow_up"),
    compute=Code("pipeline.vib.runs:compute"),
    summarise=Code("pipeline.vib.study:summarise"),
    section=Code("pipeline.report.vib:section"),
    comparison=Comparison(
        "The β sweep, best on validation first",
        "params.method = 'vib'",
        ("beta", "seed"),
        ("val_error", "test_error", "rate_bits", "izy_bits"),
        lowest_first=True,
    ),
    files=(
        *(f"{name}.csv" for name in ("chosen", "classes", "classical", "ellipses", "robustness", "vib_2d", "vae")),
        *(f"{name}.csv" for name in ("inputs", "named", "vib_inputs", "vib_named")),
        "vae.npz",
        "outcomes.npz",
        "model.safetensors",
    ),
    figures=("sweep", "plane", "methods", "robustness", "ellipses", "vae", "inputs"),
    tables=("betas", "rates", "inputs", "methods", "classes"),
    curves=Code("pipeline.report.curves:of_vib"),
    plots=(
        Plot("error", "VIB: test error against β", "log10_beta", "test_error"),
        Plot("plane", "VIB: the information plane", "log10_rate_bits", "izy_bits"),
    ),
)
