"""Mutual information estimators."""

from pipeline.mi.paired import Estimate, estimate

__all__ = ["Estimate", "estimate"]
