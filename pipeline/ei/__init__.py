"""Effective information: how strongly and how distinctly a layer's inputs cause its outputs."""

from typing import TYPE_CHECKING

from pipeline.deferred import Code, on_demand
from pipeline.ei.settings import Settings
from pipeline.study import Comparison, Study

if TYPE_CHECKING:
    from pipeline.ei.layer import Measurement, measure
    from pipeline.ei.model import measure_model

__all__ = ["Measurement", "measure", "measure_model"]
__getattr__ = on_demand(Measurement="pipeline.ei.layer", measure="pipeline.ei.layer", measure_model="pipeline.ei.model")

STUDY = Study(
    "ei",
    "How does each layer's causal structure change in training?",
    Settings,
    plan=Code("pipeline.ei.study:plan"),
    compute=Code("pipeline.ei.runs:compute"),
    summarise=Code("pipeline.ei.study:summarise"),
    section=Code("pipeline.report.ei:section"),
    comparison=Comparison(
        "The networks, best trained first",
        "params.network LIKE '%'",
        ("network", "activation", "seed"),
        ("train_accuracy", "test_accuracy", "layer1_ei", "layer2_ei"),
    ),
    files=tuple(f"{name}.csv" for name in ("ablation", "convergence", "edge", "manifold", "networks", "peaks")),
    figures=(
        "edges",
        "manifold",
        "parts",
        "convergence",
        "ablation",
        *(f"{name}-{digits}" for name in ("training", "planes") for digits in ("[0-9]", "[0-9][0-9]")),
    ),
)
