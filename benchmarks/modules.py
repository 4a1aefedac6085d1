"""A β sweep of a user's module in packs, against a plain loop with fused Adam; and a pack's memory against its plan."""

import contextlib
import copy
import math
import multiprocessing
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import psutil
import torch
from sklearn.datasets import load_digits
from torch import nn

from benchmarks import own_models
from benchmarks.timing import DEVICE, one_core, packed, timed
from pipeline.data.dataset import Dataset
from pipeline.data.in_memory import prepare_in_memory
from pipeline.data.settings import DataSettings
from pipeline.pack.loop import Loop
from pipeline.pack.modules import copy_of
from pipeline.run import Run
from pipeline.settings import Common, parse
from pipeline.vib import Bottleneck, runs, vib_loss
from pipeline.vib.descent import AVERAGE_EVERY
from pipeline.vib.plan import plan
from pipeline.vib.settings import Settings
from pipeline.vib.train import train

CASES: dict[str, tuple[Callable, str, int]] = {  # with the kind of data, and the steps that are timed
    "MLP": (own_models.mlp, "image", 200),
    "1-D CNN": (own_models.series_cnn, "series", 200),
    "CNN": (own_models.cnn, "image", 200),
    "transformer": (own_models.Transformer, "image", 100),
    "GRU": (own_models.Recurrent, "image", 100),
    "large CNN": (own_models.large_cnn, "image", 200),
}
MOST_PACKS = 6  # that are timed


class Enough(Exception):
    pass


def planned(name: str, precision: str, **changes: object) -> tuple[Dataset, list[Run]]:
    """scikit-learn's digits, as images or as series of their rows."""
    function, kind, _ = CASES[name]
    digits = load_digits()
    datasets = prepare_in_memory(digits.images, digits.target, None, parse(DataSettings, {"kind": kind}))
    only = {"baselines": {}, "classical": [], "betas_2d": [], "betas_vae": [], "keep": "last"}
    settings = parse(Settings, only | {"encoder": function} | changes)
    return datasets["main"], plan(settings, parse(Common, {"precision": precision}), datasets)


def plain(data: Dataset, run: Run, steps: int, dtype: torch.dtype) -> None:
    design, (start,) = run.shared, run.starts
    heads = Bottleneck(start.profile.features, design.bottleneck), nn.Linear(design.bottleneck, data.outputs)
    model = nn.ModuleList([copy_of(start.module), *heads]).to(DEVICE)
    weights, averages = list(model.parameters()), list(copy.deepcopy(model).requires_grad_(False).parameters())
    optimiser = torch.optim.Adam(weights, design.learning_rate, fused=True)
    x, y = torch.tensor(data.train.x, device=DEVICE), torch.tensor(data.train.y, device=DEVICE)
    for step in range(steps):
        rows = torch.randint(len(x), (design.batch,), device=DEVICE)
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=dtype != torch.float32):
            z, rate = model[1](model[0](x[rows]))
            loss = vib_loss(model[2](z), y[rows], rate, run.own.strength)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if step % AVERAGE_EVERY == 0:
            with torch.no_grad():
                torch._foreach_lerp_(averages, list(weights), 0.05)  # type: ignore[arg-type]


def speed(name: str, precision: str) -> None:
    """Over the first steps of the default sweep."""
    (data, sweep), steps, loop = planned(name, precision), CASES[name][2], Loop(DEVICE)
    loop.use_precision(precision)

    def in_packs(pack: list[Run]) -> None:
        def stop(fraction: float) -> None:
            if fraction * pack[0].shared.steps >= steps:
                raise Enough

        with contextlib.suppress(Enough):
            train(data, pack[0].shared, [r.own for r in pack], Loop(DEVICE, on_step=stop), [r.starts[0] for r in pack])

    packs = packed(sweep, lambda run: True)
    packs = packs[:: math.ceil(len(packs) / MOST_PACKS)]
    plain(data, sweep[0], steps, loop.dtype)
    ours = theirs = 0.0
    for pack in packs:  # in turns, so that both sides meet the same load
        ours += timed(in_packs, pack)[0]
        theirs += sum(timed(plain, data, run, steps, loop.dtype)[0] for run in pack)
    print(
        f"{name}, {precision}: {sum(map(len, packs))} runs in {ours:.1f} s, plain {theirs:.1f} s: {theirs / ours:.2f} "
        "times faster",
        flush=True,
    )


def memory(name: str) -> str:
    """In a new process: how far the largest pack that fits 1 GB raises its peak, with evaluation and attacks."""
    one_core()
    data, sweep = planned(
        name, "auto", steps=10, betas=torch.logspace(-5, 0, 80).tolist(), attacks={"epsilons": [0.1], "steps": 2}
    )
    runs.compute(data, planned("MLP", "auto", steps=1)[1][:2], Loop())  # what torch loads once is no part of a pack
    pack = sorted(sweep, key=lambda run: run.own.seed)[: max(1, int(2**30 / sweep[0].memory))]
    before = psutil.Process().memory_info().rss
    runs.compute(data, pack, Loop())
    used = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    plan = sum(run.memory for run in pack)
    return f"{name}: {len(pack)} runs took {used / 2**20:,.0f} MB, and planned for {plan / 2**20:,.0f}"


if __name__ == "__main__":
    one_core()
    for case in sys.argv[1:] or CASES:
        for chosen in ("fp32", "auto"):
            speed(case, chosen)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(process.submit(memory, case).result(), flush=True)
