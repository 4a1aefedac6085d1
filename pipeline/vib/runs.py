"""Computes a pack of VIB runs."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from pipeline.data.dataset import Dataset
from pipeline.pack.layers import finite_members
from pipeline.pack.loop import Loop, member_rows
from pipeline.pack.random import Seeds
from pipeline.run import Result, Run
from pipeline.vib.attacks import robustness
from pipeline.vib.bottleneck import Posterior
from pipeline.vib.evaluate import classification, posteriors
from pipeline.vib.model import Model
from pipeline.vib.settings import Design, Member
from pipeline.vib.train import distortion, train

ELLIPSES = 300
PICTURES = 8
RECONSTRUCTED_EXAMPLES = 2000
EXPLODED = 10  # times the NLL of a uniform guess. Adam's steps are bounded, so weights explode without reaching NaN


def compute(data: Dataset, runs: Sequence[Run[Design, Member]], loop: Loop) -> list[Result]:
    design, members = runs[0].shared, [run.own for run in runs]
    model = train(data, design, members, loop)
    seeds = Seeds([member.seed for member in members], loop.device)
    with torch.no_grad():
        results = (_reconstructors if design.task == "reconstruct" else _classifiers)(model, data, seeds, loop)
        if design.task == "embed":
            _add_ellipses(results, model, data, loop)
    if (attacks := design.attacks) and attacks.epsilons:
        split = data.test.head(attacks.examples)
        x, y = loop.tensor(split.x), loop.tensor(split.y)
        for result, rows in zip(results, robustness(model, x, y, seeds, attacks.epsilons, attacks.steps, loop.dtype)):
            result.tables["robustness"] = rows

    finite = finite_members(*model.parameters())
    for index, (result, member) in enumerate(zip(results, members)):
        exploded = design.task != "reconstruct" and result.metrics["train_nll"] > EXPLODED * math.log(len(data.classes))
        result.diverged = exploded or not (finite[index] and math.isfinite(loop.curves[index][-1]["train/loss"]))
        if member.method == "vib":
            result.arrays = {name: weight[index].cpu().numpy() for name, weight in model.named_parameters()}
    return results


def _classifiers(model: Model, data: Dataset, seeds: Seeds, loop: Loop) -> list[Result]:
    figures, predictions = classification(model, data, seeds, loop)
    y = loop.tensor(data.test.y)
    examples = y.bincount(minlength=len(data.classes)).tolist()
    results = []
    for metrics, predicted in zip(member_rows(figures), predictions):
        wrong = y[predicted != y].bincount(minlength=len(data.classes)).tolist()
        classes = [{"class": c, "examples": n, "wrong": w} for c, n, w in zip(data.classes, examples, wrong)]
        results.append(Result(metrics, tables={"classes": classes}))
    return results


def _add_ellipses(results: list[Result], model: Model, data: Dataset, loop: Loop) -> None:
    split = data.test.head(ELLIPSES)
    posterior = posteriors(model, loop.tensor(split.x))
    for result, means, covariances in zip(results, posterior.mean.tolist(), posterior.covariance().tolist()):
        result.tables["ellipses"] = [
            {"label": int(label), "x": x, "y": y, "xx": xx, "xy": xy, "yy": yy}
            for label, (x, y), ((xx, xy), (_, yy)) in zip(split.y, means, covariances)
        ]


def _reconstructors(model: Model, data: Dataset, seeds: Seeds, loop: Loop) -> list[Result]:
    figures = {}
    for prefix, split in (("val_", data.val), ("", data.test)):
        x = loop.tensor(split.head(RECONSTRUCTED_EXAMPLES).x).flatten(1)
        posterior = posteriors(model, x)
        outputs = model.decode(posterior, seeds.normal(f"{prefix}z", 0, 1, len(x), model.size))[:, 0]
        figures[f"{prefix}rate_bits"] = posterior.rate().mean(1) / math.log(2)
        figures[f"{prefix}distortion_bits"] = distortion(outputs, x, model.image).mean(1) / math.log(2)

    def pictures(values: Tensor) -> Tensor:
        return (values.sigmoid() if model.image else values).unflatten(-1, data.shape)

    samples = model.decode(Posterior(seeds.normal("prior", 0, PICTURES, model.size), posterior.scale), None)[:, 0]
    return [
        Result(metrics, arrays={"reconstructions": rebuilt.cpu().numpy(), "samples": drawn.cpu().numpy()})
        for metrics, rebuilt, drawn in zip(member_rows(figures), pictures(outputs[:, :PICTURES]), pictures(samples))
    ]
