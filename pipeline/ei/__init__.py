"""Effective information: how strongly and how distinctly a layer's inputs cause its outputs."""

from typing import TYPE_CHECKING

from pipeline.deferred import Code, on_demand
from pipeline.ei.settings import Settings
from pipeline.study import Comparison, Plot, Study

if TYPE_CHECKING:
    from pipeline.ei.integration import Integration, integrated_information
    from pipeline.ei.layer import measure
    from pipeline.ei.measurement import Measurement
    from pipeline.ei.model import measure_model
    from pipeline.ei.saved import load
    from pipeline.ei.tracker import Tracker

__all__ = ["Integration", "Measurement", "Tracker", "integrated_information", "load", "measure", "measure_model"]
__getattr__ = on_demand(
    Integration="pipeline.ei.integration",
    Measurement="pipeline.ei.measurement",
    Tracker="pipeline.ei.tracker",
    integrated_information="pipeline.ei.integration",
    measure="pipeline.ei.layer",
    measure_model="pipeline.ei.model",
    load="pipeline.ei.saved",
)

STUDY = Study(
    "ei",
    "How does each layer's causal structure change in training?",
    Settings,
    plan=Code("pipeline.ei.plan:plan"),
    compute=Code("pipeline.ei.runs:compute"),
    summarise=Code("pipeline.ei.study:summarise"),
    section=Code("pipeline.report.ei:section"),
    comparison=Comparison(
        "The networks, best trained first",
        "params.network LIKE '%'",
        ("network", "activation", "seed"),
        ("train_accuracy", "test_accuracy", "layer1_ei", "layer2_ei"),
    ),
    files=(
        *(f"{name}.csv" for name in ("ablation", "convergence", "edge", "manifold", "networks", "peaks")),
        *("integration.csv", "population.csv"),
        "outcomes.npz",
        "networks.safetensors",
    ),
    figures=(
        *("edges", "manifold", "parts", "convergence", "ablation", "population"),
        *(f"{name}-{digits}" for name in ("training", "planes", "information") for digits in ("[0-9]", "[0-9][0-9]")),
    ),
    tables=("peaks", "layers", "integration", "population"),
    curves=Code("pipeline.report.curves:of_ei"),
    plots=(Plot("total", "EI of the first network, summed over layers", "log10_step", "ei"),),
)
