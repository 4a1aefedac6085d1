"""Writes the default params and datasets where the benchmarks read them, so that a bare GPU box can take a copy."""

import contextlib
import shutil
from pathlib import Path

from benchmarks.timing import INPUTS
from pipeline import params
from pipeline.data.prepare import prepare
from pipeline.files import write_json
from pipeline.layout import TEMPLATE

INPUTS.mkdir(parents=True, exist_ok=True)
shutil.copy(TEMPLATE / "params.yaml", INPUTS)
with contextlib.chdir(INPUTS):
    write_json(Path("params.json"), params.load())
    prepare()
