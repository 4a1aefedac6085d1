"""The default sweeps of three families in packs, against a plain loop over one run at a time.

The plain loop augments whole batches with the same functions, and probes with the same code. It measures no I_NCE.
"""

import pandas as pd
import torch
from torch import nn
from torch.nn import functional

from benchmarks.timing import DEVICE, defaults, one_core, packed, timed
from pipeline.data.dataset import SPLITS, Dataset
from pipeline.pack.loop import Loop
from pipeline.settings import Common
from pipeline.views import families, study
from pipeline.views.probe import probe
from pipeline.views.runs import compute
from pipeline.views.settings import Design, Settings

FAMILIES = ("augment", "patch", "colour")


def plain(data: Dataset, design: Design, setting: object, seed: int) -> float:
    """The probe's accuracy."""
    torch.manual_seed(seed)
    generator, family = torch.Generator(DEVICE).manual_seed(seed), families.FAMILIES[design.family]
    train = families.Examples(torch.tensor(data.train.x, device=DEVICE), torch.tensor(data.train.y), data)
    views, prepare = family.views(setting, train), family.prepare(setting, train.x)
    xs = [prepare(torch.tensor(getattr(data, name).x, device=DEVICE)) for name in SPLITS]
    encoders = nn.ModuleList(
        nn.Sequential(
            nn.Flatten(), nn.Linear(view[0].numel(), design.hidden), nn.ReLU(), nn.Linear(design.hidden, design.code)
        )
        for view in views.whole(xs[0][:2], generator)
    ).to(DEVICE)
    for weight in encoders.parameters():
        nn.init.xavier_uniform_(weight) if weight.ndim == 2 else nn.init.zeros_(weight)
    optimiser, targets = (
        torch.optim.Adam(encoders.parameters(), design.learning_rate),
        torch.arange(design.batch, device=DEVICE),
    )

    for _ in range(design.steps):
        first, second = views.draw(xs[0][torch.randperm(len(xs[0]), device=DEVICE)[: design.batch]], generator)
        scores = functional.normalize(encoders[0](first)) @ functional.normalize(encoders[-1](second)).T
        optimiser.zero_grad()
        functional.cross_entropy(scores / design.temperature, targets).backward()
        optimiser.step()

    with torch.no_grad():
        codes = [
            torch.cat([functional.normalize(f(v)) for f, v in zip(encoders, views.whole(x, generator))], 1)[None]
            for x in xs
        ]
    labels = [torch.tensor(getattr(data, name).y, device=DEVICE)[None] for name in SPLITS]
    return [float(probe(codes, labels, count)[1]) for count in (*design.label_counts, design.labels)][-1]


def main() -> None:
    one_core()
    datasets = defaults()
    rows = []
    for pack in packed(study.plan(Settings(), Common(), datasets), lambda run: run.shared.family in FAMILIES):
        data, design = datasets[pack[0].dataset], pack[0].shared
        seconds, results = timed(compute, data, pack, Loop(DEVICE))
        rows += [("packs", design.family, seconds / len(pack), result.metrics["probe_accuracy"]) for result in results]
        rows += [("plain", design.family, *timed(plain, data, design, **vars(run.own))) for run in pack]
    table = pd.DataFrame(rows, columns=["way", "family", "seconds", "accuracy"])
    print(table.pivot_table(["seconds", "accuracy"], "family", "way").round(3).to_string())
    total = table.groupby("way")["seconds"].sum()
    print(
        f"views: {len(rows) // 2} runs in {total['packs']:.1f} s, plain {total['plain']:.1f} s: "
        f"{total['plain'] / total['packs']:.2f} times faster"
    )


if __name__ == "__main__":
    main()
