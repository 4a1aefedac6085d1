"""A fourth study, which the tests copy into the package: how many examples does a nearest-centroid rule need?"""

from dataclasses import dataclass

from pipeline.deferred import Code
from pipeline.settings import Count, Grid
from pipeline.study import Comparison, Study


@dataclass(frozen=True)
class Settings:
    enabled: bool = True
    sizes: Grid[Count] = (3, 90)


STUDY = Study(
    "centroids",
    "How many examples are enough?",
    Settings,
    plan=Code("pipeline.centroids.study:plan"),
    compute=Code("pipeline.centroids.study:compute"),
    summarise=Code("pipeline.centroids.study:summarise"),
    section=Code("pipeline.centroids.study:section"),
    comparison=Comparison("Every size", "params.size LIKE '%'", ("size",), ("accuracy",)),
    files=("outcomes.npz",),
    figures=("curve",),
)
