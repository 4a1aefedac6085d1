"""How figures are drawn. Nothing here reaches a run."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pipeline.settings import between

TEXT_WIDTH = 6.93  # inches, of the report's page


@dataclass(frozen=True)
class ReportSettings:
    figure_width: Annotated[float, between(3, 20)] = TEXT_WIDTH
    font: str = "DejaVu Sans"
    font_size: Annotated[float, between(4, 24)] = 8.0
    format: Literal["pdf", "svg", "png"] = "pdf"
