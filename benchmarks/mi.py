"""`estimate` with its defaults, on one core.

python -m benchmarks.mi [forms] [hard] [p_values] [sizes]
"""

import resource
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
from numpy.random import Generator

from benchmarks import closed_forms, hard_inputs
from benchmarks.hard_inputs import Case
from benchmarks.timing import DEVICE, one_core, timed
from pipeline.mi import estimate

SEEDS, NULL_DRAWS = (101, 102, 103), 100


def against_truth(cases: Mapping[str, Callable[[Generator], Case]]) -> None:
    for name, case in cases.items():
        drawn = [case(np.random.default_rng(seed)) for seed in SEEDS]
        seconds, found = zip(*(timed(estimate, **arguments, device=DEVICE) for arguments, _ in drawn))
        truth, bits = drawn[0][1], [each.bits for each in found]
        miss = "" if all(abs(each - truth) <= max(0.1, 0.05 * truth) for each in bits) else " (beyond 0.1 bit and 5%)"
        print(f"mi: {name:18} truth {truth:.2f}, found {min(bits):.2f} to {max(bits):.2f}, {max(seconds):.1f} s{miss}")


def paired(random: Generator, form: Callable[[Generator, int], closed_forms.Sample]) -> Case:
    x, y, bits = form(random, hard_inputs.PAIRS)
    return {"x": x, "y": y}, bits


def p_values() -> None:
    for name, case in hard_inputs.INDEPENDENT.items():
        found = [estimate(**case(np.random.default_rng(1000 + n)), device=DEVICE).p_value for n in range(NULL_DRAWS)]
        print(
            f"mi: {name:24} {sum(p < 0.05 for p in found)} of {NULL_DRAWS} p-values under 0.05, least {min(found):.3f}"
        )


def sized(random: Generator) -> Iterator[tuple[str, closed_forms.Sample]]:
    for rows in (10_000, 100_000, 1_000_000):
        yield f"{rows:,} × 10, folded", closed_forms.folded(random, rows, 10)
    x, y, bits = closed_forms.normal(random, 10_000, 768, 4.0, 8)
    turns = np.linalg.qr(random.normal(size=(2, 768, 768)))[0]
    yield "10,000 × 768, normal", (x @ turns[0], y @ turns[1], bits)
    labels = random.integers(10, size=len(x))
    yield "10,000 × 768, 10 classes", (x + 0.5 * random.normal(size=(10, 768))[labels], labels, np.log2(10))


def sizes() -> None:
    for name, (x, y, bits) in sized(np.random.default_rng(SEEDS[0])):
        seconds, found = timed(estimate, x, y, device=DEVICE)
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"mi: {name:25} truth {bits:.2f}, found {found.bits:.2f}, {seconds:.1f} s, peak {memory:.1f} GB")


PARTS: dict[str, Callable[[], None]] = {
    "sizes": sizes,
    "forms": partial(against_truth, {name: partial(paired, form=form) for name, form in closed_forms.CASES.items()}),
    "hard": partial(against_truth, hard_inputs.CASES),
    "p_values": p_values,
}

if __name__ == "__main__":
    one_core()
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
