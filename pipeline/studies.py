"""The registry: every package here has a `STUDY`."""

import importlib

from pipeline.study import Study

PACKAGES = [
    "pipeline.vib",
    "pipeline.views",
    "pipeline.ei",
]  # fmt: skip
STUDIES: dict[str, Study] = {study.name: study for study in (importlib.import_module(name).STUDY for name in PACKAGES)}
