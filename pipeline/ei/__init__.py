"""Effective information: how strongly and how distinctly a layer's inputs cause its outputs."""

from pipeline.ei.layer import Measurement, measure
from pipeline.ei.model import measure_model

__all__ = ["Measurement", "measure", "measure_model"]
