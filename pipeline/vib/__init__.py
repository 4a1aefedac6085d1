"""The variational information bottleneck (Alemi et al. 2017)."""

from pipeline.vib.bottleneck import Bottleneck, vib_loss
from pipeline.vib.predictor import load

__all__ = ["Bottleneck", "load", "vib_loss"]
