"""The default β sweep in packs, against a plain PyTorch loop over one model at a time.

That loop has fused Adam and our precision: `python -m benchmarks.vib [fp32]`.
"""

import copy
import dataclasses
import sys
from itertools import pairwise

import pandas as pd
import torch
from torch import nn

from benchmarks.timing import DEVICE, defaults, in_our_precision, one_core, packed, timed
from pipeline.data.dataset import Dataset
from pipeline.pack.loop import Loop
from pipeline.pack.random import Seeds
from pipeline.settings import Common, parse
from pipeline.vib import Bottleneck, vib_loss
from pipeline.vib.descent import AVERAGE_EVERY
from pipeline.vib.evaluate import SAMPLES, measured
from pipeline.vib.plan import plan
from pipeline.vib.settings import Design, Member, Settings
from pipeline.vib.train import train


def plain(data: Dataset, design: Design, member: Member) -> nn.ModuleList:
    torch.manual_seed(member.seed)
    body = nn.Sequential(
        *(m for pair in pairwise([data.features, *design.hidden]) for m in (nn.Linear(*pair), nn.ReLU()))
    )
    model = nn.ModuleList([body, Bottleneck(design.hidden[-1], design.bottleneck), nn.Linear(design.bottleneck, 10)])
    for weight in model.parameters():
        nn.init.xavier_uniform_(weight) if weight.ndim == 2 else nn.init.zeros_(weight)
    average = copy.deepcopy(model.to(DEVICE)).requires_grad_(False)
    betas = (design.momentum, design.second_momentum)
    optimiser = torch.optim.Adam(model.parameters(), design.learning_rate, betas, fused=True)
    low = in_our_precision(design.precision)
    x, y = (torch.tensor(data.train.x, device=DEVICE).flatten(1) * 2 - 1, torch.tensor(data.train.y, device=DEVICE))
    epoch = len(x) // design.batch
    for step in range(design.steps):
        if step % epoch == 0:
            order = torch.randperm(len(x), device=DEVICE).split(design.batch)
        rows = order[step % epoch]
        with low:
            z, rate = model[1](model[0](x[rows]))
            loss = vib_loss(model[2](z), y[rows], rate, member.strength)
        optimiser.zero_grad()
        loss.backward()
        optimiser.param_groups[0]["lr"] = design.learning_rate * design.final_rate_share ** (step / design.steps)
        optimiser.step()
        if step % AVERAGE_EVERY == 0:
            for kept, weight in zip(average.parameters(), model.parameters()):
                kept.lerp_(weight.detach(), 1 - design.averaging**AVERAGE_EVERY)
    return average


def plain_errors(model: nn.ModuleList, data: Dataset) -> list[float]:
    """From samples of z, and from its mean."""
    body, bottleneck, decoder = model
    features = body(torch.tensor(data.test.x, device=DEVICE).flatten(1) * 2 - 1)
    sampled = decoder(bottleneck.train()(features.expand(SAMPLES, -1, -1))[0]).softmax(-1).mean(0)
    by_mean = decoder(bottleneck.eval()(features)[0])
    return [float((scores.argmax(1).cpu().numpy() != data.test.y).mean()) for scores in (sampled, by_mean)]


def compare(precision: str) -> float:
    """Prints both ways' errors and times, and returns the ratio of the times."""
    datasets = defaults()
    data = datasets["main"]
    runs = plan(Settings(), parse(Common, {"precision": precision}), datasets)
    design, rows = runs[0].shared, []
    warm = dataclasses.replace(design, steps=20)
    plain(data, warm, runs[0].own)
    train(data, warm, [runs[0].own], Loop(DEVICE))

    for pack in packed(runs, lambda run: run.columns["method"] == "vib"):
        members = [run.own for run in pack]
        seconds, model = timed(train, data, design, members, Loop(DEVICE))
        figures, _ = measured(model, data, Seeds([member.seed for member in members], DEVICE), Loop(DEVICE))
        means = (figures[name].double().mean(1).tolist() for name in ("test_error", "test_error_mean_z"))
        for member, *errors in zip(members, *means):
            rows.append(("packs", member.strength, seconds / len(pack), *errors))
            plain_seconds, twin = timed(plain, data, design, member)
            rows.append(("plain", member.strength, plain_seconds, *plain_errors(twin, data)))
    table = pd.DataFrame(rows, columns=["way", "beta", "seconds", "error", "error_mean_z"])
    print((100 * table.pivot_table(["error", "error_mean_z"], "beta", "way", ["mean", "std"])).round(1).to_string())
    total = table.groupby("way")["seconds"].sum()
    print(
        f"vib: {len(rows) // 2} runs in {total['packs']:.1f} s, plain {total['plain']:.1f} s: "
        f"{total['plain'] / total['packs']:.2f} times faster"
    )
    return total["plain"] / total["packs"]


if __name__ == "__main__":
    one_core()
    compare((sys.argv[1:] or ["auto"])[0])
