"""Computes a pack of VIB runs."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from pipeline.data.dataset import Dataset, balanced_accuracy
from pipeline.data.pixels import coarse_shape, flat_rows
from pipeline.pack.layers import finite_members
from pipeline.pack.loop import Loop, member_rows
from pipeline.pack.modules import member_tensors
from pipeline.pack.precision import fast_fp32
from pipeline.pack.random import Seeds
from pipeline.run import Result, Run
from pipeline.vib import classical
from pipeline.vib.attacks import robustness
from pipeline.vib.bottleneck import Posterior
from pipeline.vib.evaluate import TRAIN_EXAMPLES, measured
from pipeline.vib.model import Model
from pipeline.vib.settings import Classical, attack_outcome
from pipeline.vib.train import distortion, posteriors, train

ELLIPSES = 300
PICTURES = 8
RECONSTRUCTED_EXAMPLES = 2000
LEAST_SHADE = 1e-3
EXPLODED = 10  # times the loss of a guess. Adam's steps are bounded, so weights explode without reaching NaN


@fast_fp32()
def compute(data: Dataset, runs: Sequence[Run], loop: Loop) -> list[Result]:
    if isinstance(runs[0].shared, Classical):
        return [classical.fit(run.shared.method, data) for run in runs]
    design, members = runs[0].shared, [run.own for run in runs]
    model = train(data, design, members, loop, [start for run in runs for start in run.starts])
    seeds = Seeds([member.seed for member in members], loop.device)
    with torch.no_grad():
        results = (_reconstructors if design.task == "reconstruct" else _predictors)(model, data, seeds, loop)
        if design.task == "embed":
            _add_ellipses(results, model, data, loop)
    if (attacks := design.attacks) and attacks.epsilons:
        split = data.test.head(attacks.examples)
        x, y = loop.tensor(split.x), loop.tensor(split.y)
        for case, held in robustness(model, x, y, seeds, attacks.epsilons, attacks.steps, loop.dtype):
            for result, right in zip(results, held.cpu().numpy()):
                result.tables.setdefault("robustness", []).append(case | {"accuracy": float(right.mean())})
                result.add_outcomes(attack_outcome(case["attack"], case["epsilon"]), right)

    finite = finite_members(*model.parameters())
    for index, (result, member) in enumerate(zip(results, members)):
        loss = loop.curves[index][-1]["train/loss"]
        result.diverged = _has_exploded(result, data) or not (finite[index] and math.isfinite(loss))
        if design.keep == "best":
            result.metrics["kept_step"] = model.kept_steps[index]
        if member.method == ("vae" if data.task == "none" else "vib"):
            result.arrays |= {name: tensor.cpu().numpy() for name, tensor in member_tensors(model, index).items()}
    return results


def _has_exploded(result: Result, data: Dataset) -> bool:
    if "train_error" not in result.metrics:
        return False
    if data.task == "regress":
        return result.metrics["train_error"] > EXPLODED
    return result.metrics["train_nll"] > EXPLODED * math.log(len(data.classes))


def _predictors(model: Model, data: Dataset, seeds: Seeds, loop: Loop) -> list[Result]:
    figures, predictions = measured(model, data, seeds, loop)
    results, y = _results(figures), data.test.y
    for result, predicted, missed in zip(results, predictions.cpu().numpy(), figures["test_error"].cpu().numpy()):
        metrics = result.metrics
        for upper in [name for name in metrics if "izx_upper" in name]:  # the rate is an upper bound too
            metrics[upper] = min(metrics[upper], metrics[upper.replace("izx_upper", "rate")])
        metrics["gap"] = metrics["test_error"] - metrics["train_error"]
        if data.task == "regress":
            metrics |= classical.usual_figures(metrics)
            continue
        metrics["test_balanced_accuracy"] = balanced_accuracy(~missed, y)
        examples, wrong = (np.bincount(part, minlength=len(data.classes)).tolist() for part in (y, y[predicted != y]))
        result.tables["classes"] = [
            {"class": c, "examples": n, "wrong": w} for c, n, w in zip(data.classes, examples, wrong)
        ]
    return results


def _results(figures: Mapping[str, Tensor]) -> list[Result]:
    """With each figure's mean and outcomes. Of the training and validation splits, only errors keep their outcomes."""
    results = [Result(means) for means in member_rows({name: v.double().mean(1) for name, v in figures.items()})]
    for name, values in figures.items():
        if name in ("train_error", "val_error") or not name.startswith(("train_", "val_")):
            for result, own in zip(results, values.cpu().numpy()):
                if not math.isnan(result.metrics[name]):
                    result.add_outcomes(name, own)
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
        examples = split.head(RECONSTRUCTED_EXAMPLES).x
        x, posterior = loop.tensor(flat_rows(examples)), posteriors(model, loop.tensor(examples))
        outputs = model.decode(posterior, seeds.normal(f"{prefix}z", 0, 1, len(x), model.size))[:, 0]
        figures[f"{prefix}rate_bits"] = posterior.rate() / math.log(2)
        figures[f"{prefix}distortion_bits"] = distortion(outputs, x, model.image) / math.log(2)
    # What the mean of the training examples alone gives, which is all that z without information can.
    mean = loop.tensor(flat_rows(data.train.head(TRAIN_EXAMPLES).x)).mean(0)
    constant = (mean.logit(LEAST_SHADE) if model.image else mean).expand_as(outputs)
    figures["blind_distortion_bits"] = distortion(constant, x, model.image) / math.log(2)

    def pictures(values: Tensor) -> Tensor:
        return (values.sigmoid() if model.image else values).unflatten(-1, coarse_shape(data.shape))

    samples = model.decode(Posterior(seeds.normal("prior", 0, PICTURES, model.size), posterior.scale), None)[:, 0]
    results = _results(figures)
    for result, rebuilt, drawn in zip(results, pictures(outputs[:, :PICTURES]), pictures(samples)):
        result.arrays |= {"reconstructions": rebuilt.cpu().numpy(), "samples": drawn.cpu().numpy()}
    return results
