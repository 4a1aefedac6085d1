"""Writes the default datasets where the benchmarks read them, so that a bare GPU box can take a copy."""

import contextlib
from pathlib import Path

from benchmarks.timing import INPUTS
from pipeline.data.prepare import prepare

INPUTS.mkdir(parents=True, exist_ok=True)
with contextlib.chdir(INPUTS):
    Path("params.yaml").write_text("")
    prepare()
