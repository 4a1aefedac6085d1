"""The default sweeps of three families in packs, against a plain loop over one run at a time.

The plain loop augments whole batches with the same functions, trains the same classifier for I(v;y), and probes with
the same code. It has fused Adam and our precision, and measures no information on held-out views.
`python -m benchmarks.views [fp32]`
"""

import sys
from collections.abc import Callable

import pandas as pd
import torch
from torch import nn
from torch.nn import functional

from benchmarks.timing import DEVICE, defaults, in_our_precision, one_core, packed, timed
from pipeline.data.dataset import SPLITS, Dataset
from pipeline.pack.loop import Loop
from pipeline.settings import Common, parse
from pipeline.views import families
from pipeline.views.chance import Chance
from pipeline.views.plan import plan
from pipeline.views.probe import probe
from pipeline.views.runs import compute
from pipeline.views.settings import Design, Settings
from pipeline.views.train import METER_HIDDEN, learning_rate

FAMILIES = ("augment", "patch", "colour")


def plain(data: Dataset, design: Design, setting: object, seed: int) -> float:
    """The probe's accuracy."""
    torch.manual_seed(seed)
    family = families.FAMILIES[design.family]
    xs = [torch.tensor(getattr(data, name).x, device=DEVICE) for name in SPLITS]
    labels = [torch.tensor(getattr(data, name).y, device=DEVICE) for name in SPLITS]
    views, statistics = family.views([setting], families.Examples(xs[0])), family.statistics(setting, xs[0])
    xs = [family.prepare(x, setting, statistics) for x in xs]

    def viewed(part: Callable, x: torch.Tensor) -> list[torch.Tensor]:
        uniform, normal = torch.rand(1, len(x), views.uniforms, device=DEVICE), x.new_empty(1, len(x), views.normals)
        return [view[0] for view in part(x[None], Chance(uniform, normal.normal_() if part is views.draw else normal))]

    def mlp(inputs: int, hidden: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Flatten(), nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))

    sizes = [view[0].numel() for view in viewed(views.whole, xs[0][:2])]
    bodies = nn.ModuleList(mlp(size, design.hidden, design.hidden) for size in sizes)
    heads = nn.ModuleList(nn.Linear(design.hidden, design.code) for _ in sizes)
    meters = nn.ModuleList(mlp(size + design.hidden, METER_HIDDEN, len(data.classes)) for size in sizes)
    everything = nn.ModuleList([bodies, heads, meters]).to(DEVICE)
    for weight in everything.parameters():
        nn.init.xavier_uniform_(weight) if weight.ndim == 2 else nn.init.zeros_(weight)
    optimiser, targets = (
        torch.optim.Adam(everything.parameters(), fused=True),
        torch.arange(design.batch, device=DEVICE),
    )

    low = in_our_precision(design.precision)
    for step in range(design.steps):
        rows = torch.randperm(len(xs[0]), device=DEVICE)[: design.batch]
        pair = viewed(views.draw, xs[0][rows])
        with low:
            features = [bodies[0](pair[0]).relu(), bodies[-1](pair[1]).relu()]
            scores = functional.normalize(heads[0](features[0])) @ functional.normalize(heads[-1](features[1])).T
            loss = functional.cross_entropy(scores / design.temperature, targets)
            for meter, view, found in zip(meters, pair, features):
                seen = torch.cat([view.flatten(1), functional.normalize(found.detach())], 1)
                loss = loss + functional.cross_entropy(meter(seen), labels[0][rows])
        optimiser.zero_grad()
        loss.backward()
        optimiser.param_groups[0]["lr"] = learning_rate(design, step)
        optimiser.step()

    with torch.no_grad():
        read = [torch.cat([f(v).relu() for f, v in zip(bodies, viewed(views.whole, x))], 1)[None] for x in xs]
    right = [probe(read, [y[None] for y in labels], count)[1] for count in (*design.label_counts, design.labels)]
    return float(right[-1].double().mean())


def compare(precision: str) -> float:
    """Prints both ways' accuracies and times, and returns the ratio of the times."""
    datasets = defaults()
    rows: list[tuple] = []
    common = parse(Common, {"precision": precision})
    for pack in packed(plan(Settings(), common, datasets), lambda run: run.shared.family in FAMILIES):
        data, design = datasets[pack[0].dataset], pack[0].shared
        if not rows:  # libraries start at their first call
            compute(data, pack[:1], Loop(DEVICE))
            plain(data, design, **vars(pack[0].own))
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
    return total["plain"] / total["packs"]


if __name__ == "__main__":
    one_core()
    compare((sys.argv[1:] or ["auto"])[0])
