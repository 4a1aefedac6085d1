"""`estimate` with its defaults on 10,000 pairs, against closed forms."""

import numpy as np

from benchmarks.closed_forms import CASES
from benchmarks.timing import DEVICE, one_core, timed
from pipeline.mi import estimate

one_core()
for name, case in CASES.items():
    found: list[float] = []
    seconds = 0.0
    for seed in (1, 2, 3):
        x, y, truth = case(np.random.default_rng(seed), 10_000)
        taken, result = timed(estimate, x, y, device=DEVICE)
        found, seconds = [*found, result.bits], max(seconds, taken)
    within = all(abs(bits - truth) <= max(0.1, 0.1 * truth) for bits in found)
    note = "" if within else "  (beyond 0.1 bit and 10%)"
    print(f"mi: {name:17} truth {truth:.2f}, found {min(found):.2f} to {max(found):.2f}, {seconds:.1f} s{note}")
