"""All that only a GPU can show, as a table for the docs. It fails if a target is missed.

python -m benchmarks.gpu [speed] [vib] [views] [ei]

The CPU's runs are kept beside the inputs. `python -m benchmarks.gpu cpu` computes them in advance, on any machine.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest import mock

import torch

from benchmarks import ei_wide, vib, views
from benchmarks.timing import DEVICE, INPUTS, bundled_digits, one_core, timed
from pipeline import run_study
from pipeline.studies import STUDIES
from pipeline.sweep.settings import Cluster

VIB_RATIO, VIEWS_RATIO, EI_SECONDS = 30, 10, 5


@dataclass(frozen=True)
class Check:
    what: str
    measured: str
    target: str
    is_met: bool


def speed() -> Iterator[Check]:
    threads = torch.get_num_threads()
    one_core()
    for name, ratio, least in (("VIB", vib.compare("auto"), VIB_RATIO), ("Views", views.compare("auto"), VIEWS_RATIO)):
        yield Check(f"{name} against a plain loop", f"{ratio:.1f} times", f"{least} times", ratio >= least)
    torch.set_num_threads(threads)
    ei_wide.timed_layer(196, 256)  # starts the libraries
    seconds, found = ei_wide.timed_layer(4096, 4096)
    measured = f"{seconds:.1f} s, to {found.ei_stderr / found.ei:.1%}"
    yield Check("Whole EI of 4096-4096", measured, f"{EI_SECONDS} s", seconds <= EI_SECONDS and found.ei > 0)


def overlaps(first: Sequence[dict[str, Any]], second: Sequence[dict[str, Any]]) -> list[bool]:
    """For each difference on which claims of both lists turn, whether its two intervals meet."""

    def intervals(claims: Sequence[dict[str, Any]]) -> dict[tuple, tuple[float, float]]:
        gaps = {(claim["id"], gap["what"]): (gap["low"], gap["high"]) for claim in claims for gap in claim["gaps"]}
        return {name: ends for name, ends in gaps.items() if None not in ends}

    one, two = intervals(first), intervals(second)
    return [one[name][0] <= two[name][1] and two[name][0] <= one[name][1] for name in one.keys() & two.keys()]


def agreement(study: str) -> Iterator[Check]:
    command = [sys.executable, "-m", "benchmarks.gpu", "cpu", study]
    subprocess.run(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, check=True)
    # Left to itself, it would keep nearly all of the EI study on the CPU.
    with mock.patch("pipeline.sweep.local.Cluster", partial(Cluster, gpus_per_pack=int(DEVICE.type == "cuda"))):
        seconds, found = timed(run_study, study, *bundled_digits())
    met, runs = overlaps(found.claims, json.loads((INPUTS / f"{study}.json").read_text())), found.tables["runs"]
    measured = f"{sum(met)} of {len(met)} intervals meet the CPU's. {len(runs)} runs in {seconds:.0f} s, "
    measured += f"{runs['graphed'].sum()} of them from graphs"
    is_met = bool(met) and all(met) and (runs["device"] != "cpu").all()
    yield Check(f'`run_study("{study}")` on the GPU', measured, "all meet", is_met)


def main(parts: Sequence[str]) -> None:
    checks = [check for part in parts for check in (speed() if part == "speed" else agreement(part))]
    device = torch.cuda.get_device_name() if DEVICE.type == "cuda" else "a CPU"
    print(f"\n| On {device}, with torch {torch.__version__} | Measured | Target | Met |\n|---|---|---|---|")
    for check in checks:
        print(f"| {check.what} | {check.measured} | {check.target} | {'yes' if check.is_met else '**no**'} |")
    sys.exit(not all(check.is_met for check in checks))


if __name__ == "__main__":
    if sys.argv[1:2] == ["cpu"]:
        if DEVICE.type == "cuda":
            sys.exit("Hide the GPU from these runs, with CUDA_VISIBLE_DEVICES=")
        for name in sys.argv[2:] or STUDIES:
            (INPUTS / f"{name}.json").write_text(
                json.dumps(run_study(name, *bundled_digits(), folder=INPUTS / "cpu").claims)
            )
    elif DEVICE.type == "cuda":
        main(sys.argv[1:] or ["speed", *STUDIES])
    else:
        sys.exit("torch sees no GPU")
