"""Every layer of three pretrained models: the time, and how well two disjoint examples agree.

python -m benchmarks.ei_pretrained PICTURES TEXTS: a folder of 256 pictures, and a .txt file of 256 lines.
"""

import sys
from pathlib import Path

from benchmarks.timing import DEVICE, timed
from pipeline.ei import measure_model
from pipeline.ei.pretrained import model_on

EXAMPLES = 128


def compare(name: str, data: Path) -> None:
    model, batches, _ = model_on(name, data, None, 2 * EXAMPLES)
    both = list(batches)
    seconds, first = timed(measure_model, model.to(DEVICE), iter(both[::2]), progress=False)
    second = measure_model(model, iter(both[1::2]), progress=False, shuffled=False, seed=1)
    gaps = {column: (second[column] / first[column] - 1).abs() for column in ("ei", "ei_parts", "sensitivity")}
    errors = first["ei_stderr"] / first["ei"]
    print(
        f"ei: {name}: {first['ei'].notna().sum()} of {len(first)} layers in {seconds:.0f} s, with a median error of "
        f"{errors.median():.1%} and at most {errors.max():.1%}; {(first['ei'] < first['ei_shuffled']).sum()} lie under "
        "their null. Within 5% on another example and seed: "
        + ", ".join(f"{column} {(gap < 0.05).sum()} (at most {gap.max():.1%})" for column, gap in gaps.items()),
        flush=True,
    )


if __name__ == "__main__":
    pictures, texts = map(Path, sys.argv[1:])
    compare("microsoft/resnet-18", pictures)
    compare("sentence-transformers/all-MiniLM-L6-v2", texts)
    compare("distilbert/distilgpt2", texts)
