"""The default β sweep in packs, against a plain PyTorch loop over one model at a time."""

import copy
import dataclasses
from itertools import pairwise

import pandas as pd
import torch
from torch import nn

from benchmarks.timing import DEVICE, defaults, one_core, packed, timed
from pipeline.data.dataset import Dataset
from pipeline.pack.loop import Loop
from pipeline.vib import Bottleneck, study, vib_loss
from pipeline.vib.evaluate import posteriors
from pipeline.vib.model import Design, Member
from pipeline.vib.train import AVERAGE_EVERY, train


def plain(data: Dataset, design: Design, member: Member) -> nn.ModuleList:
    torch.manual_seed(member.seed)
    body = nn.Sequential(
        *(m for pair in pairwise([data.features, *design.hidden]) for m in (nn.Linear(*pair), nn.ReLU()))
    )
    model = nn.ModuleList([body, Bottleneck(design.hidden[-1], design.bottleneck), nn.Linear(design.bottleneck, 10)])
    for weight in model.parameters():
        nn.init.xavier_uniform_(weight) if weight.ndim == 2 else nn.init.zeros_(weight)
    average = copy.deepcopy(model.to(DEVICE)).requires_grad_(False)
    optimiser = torch.optim.Adam(model.parameters(), design.learning_rate)
    x, y = (torch.tensor(data.train.x, device=DEVICE).flatten(1) * 2 - 1, torch.tensor(data.train.y, device=DEVICE))
    epoch = len(x) // design.batch
    for step in range(design.steps):
        if step % epoch == 0:
            order = torch.randperm(len(x), device=DEVICE).split(design.batch)
        rows = order[step % epoch]
        z, rate = model[1](model[0](x[rows]))
        optimiser.zero_grad()
        vib_loss(model[2](z), y[rows], rate, member.strength).backward()
        optimiser.step()
        if step % AVERAGE_EVERY == 0:
            for kept, weight in zip(average.parameters(), model.parameters()):
                kept.lerp_(weight.detach(), 1 - design.averaging**AVERAGE_EVERY)
    return average.eval()


def main() -> None:
    one_core()
    params, datasets = defaults()
    data = datasets["main"]
    x, y = torch.tensor(data.test.x, device=DEVICE).flatten(1), torch.tensor(data.test.y, device=DEVICE)
    runs = study.plan(params, datasets)
    design, rows = Design(**runs[0].shared), []
    warm = dataclasses.replace(design, steps=20)
    plain(data, warm, Member(**runs[0].own))
    train(data, warm, [Member(**runs[0].own)], Loop(DEVICE))

    for pack in packed(runs, lambda run: run.own["method"] == "vib"):
        members = [Member(**run.own) for run in pack]
        seconds, model = timed(train, data, design, members, Loop(DEVICE))
        errors = (model.decode(posteriors(model, x), None)[:, 0].argmax(-1) != y).float().mean(1).tolist()
        rows += [("packs", member.strength, seconds / len(pack), error) for member, error in zip(members, errors)]
        for member in members:
            seconds, twin = timed(plain, data, design, member)
            error = (twin[2](twin[1](twin[0](x * 2 - 1))[0]).argmax(1) != y).float().mean()
            rows.append(("plain", member.strength, seconds, float(error)))
    table = pd.DataFrame(rows, columns=["way", "beta", "seconds", "error"])
    print((100 * table.pivot_table("error", "beta", "way", ["mean", "std"])).round(1).to_string())
    total = table.groupby("way")["seconds"].sum()
    print(
        f"vib: {len(rows) // 2} runs in {total['packs']:.1f} s, plain {total['plain']:.1f} s: "
        f"{total['plain'] / total['packs']:.2f} times faster"
    )


if __name__ == "__main__":
    main()
