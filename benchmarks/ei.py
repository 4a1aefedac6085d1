"""EI against deep-ei, the paper's own package, and training in a pack."""

import importlib.util
import itertools
import statistics
from pathlib import Path

import torch
from torch import nn

from benchmarks.timing import DEVICE, defaults, one_core, timed
from pipeline.ei import measure
from pipeline.ei.kernels import linear
from pipeline.ei.train import Networks, descend
from pipeline.files import read_json
from pipeline.pack.loop import Loop
from pipeline.pack.random import Batches, Seeds

MEMBERS, STEPS = 32, 2000


def against_deep_ei() -> None:
    import deep_ei
    import networkx

    case = next(
        case for case in read_json(Path("tests/data/ei-reference.json")) if case["name"] == "mnist 6-6, trained"
    )
    layer = linear(torch.tensor(case["weight"]))
    ours = [timed(measure, layer, "sigmoid", seed=seed) for seed in range(21)]
    seconds, worst = (
        statistics.median(seconds for seconds, _ in ours),
        max(abs(found.ei - case["ei"]) for _, found in ours),
    )
    topology, side = networkx.DiGraph(), {"activation": nn.Sigmoid(), "shape": (1, 6)}
    topology.add_node(layer, input=side, output=side)  # its topology_of fails on current networkx
    options = {"in_range": (0, 1), "out_range": (0, 1), "in_bins": 8, "out_bins": 8}
    theirs, ei = timed(
        deep_ei.ei, layer, topology, samples=10**7, batch_size=10_000, **options
    )  # faster than its default batch
    print(
        f"ei: 6-6 layer in {1000 * seconds:.0f} ms, at most {worst:.3f} bit off; deep-ei {theirs:.0f} s, "
        f"{ei - case['ei']:+.2f} bit off: {theirs / seconds:,.0f} times faster"
    )


def training() -> None:
    for name, sizes, batch in (("iris", [4, 5, 5, 3], 10), ("small", [25, 6, 6, 6, 5], 50)):
        split = defaults()[name].train
        x, targets = (torch.tensor(split.x, device=DEVICE).flatten(1), torch.eye(sizes[-1], device=DEVICE)[split.y])
        seeds = Seeds(range(MEMBERS), DEVICE)
        step = Loop(DEVICE).captured(Networks(seeds, sizes, "sigmoid").stepper(0.01))
        ours, _ = timed(descend, step, x, targets.repeat(MEMBERS, 1, 1), Batches(seeds, len(x), batch), 0, STEPS)
        theirs = sum(timed(plain, x, targets, sizes, batch)[0] for _ in range(MEMBERS))
        print(
            f"ei: a pack of {MEMBERS} {'-'.join(map(str, sizes))} networks steps in {1e6 * ours / STEPS:.0f} µs, "
            f"plain {1e6 * theirs / STEPS:.0f} µs: {theirs / ours:.0f} times faster"
        )


def plain(x: torch.Tensor, targets: torch.Tensor, sizes: list[int], batch: int) -> None:
    model = nn.Sequential(
        *(m for pair in itertools.pairwise(sizes) for m in (nn.Linear(*pair, bias=False), nn.Sigmoid()))
    ).to(DEVICE)
    optimiser = torch.optim.SGD(model.parameters(), 0.01)
    for rows in torch.randint(len(x), (STEPS, batch), device=DEVICE):
        optimiser.zero_grad()
        nn.functional.mse_loss(model(x[rows]), targets[rows], reduction="sum").backward()
        optimiser.step()


if __name__ == "__main__":
    one_core()
    training()
    if importlib.util.find_spec("deep_ei"):
        against_deep_ei()
