"""Mutual information estimators, and the statistics of comparisons."""

from typing import TYPE_CHECKING

from pipeline.deferred import on_demand

if TYPE_CHECKING:
    from pipeline.mi.paired import Estimate, estimate
    from pipeline.mi.plane import information_plane

__all__ = ["Estimate", "estimate", "information_plane"]
__getattr__ = on_demand(
    Estimate="pipeline.mi.paired", estimate="pipeline.mi.paired", information_plane="pipeline.mi.plane"
)
