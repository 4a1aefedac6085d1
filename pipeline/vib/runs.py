"""Computes a pack of VIB runs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from pipeline.data.dataset import SPLITS, Dataset, balanced_accuracy
from pipeline.data.pixels import coarse_shape, flat_rows
from pipeline.pack.layers import finite_members
from pipeline.pack.loop import Loop, member_rows
from pipeline.pack.modules import Start, member_tensors
from pipeline.pack.precision import fast_fp32
from pipeline.pack.random import Seeds
from pipeline.run import OUTCOME, Result, Run
from pipeline.vib import classical
from pipeline.vib.anneal import anneal, stays
from pipeline.vib.attacks import robustness
from pipeline.vib.bottleneck import Posterior
from pipeline.vib.distributed import INPUT_SIZE
from pipeline.vib.evaluate import TRAIN_EXAMPLES, measured
from pipeline.vib.inputs import as_table, inputs_of, with_only
from pipeline.vib.misfit import distortion
from pipeline.vib.model import Model, posteriors
from pipeline.vib.settings import Classical, Design, Member, attack_outcome
from pipeline.vib.train import train

ELLIPSES = 300
PICTURES = 8
RECONSTRUCTED_EXAMPLES = 2000
LOGGED = ("val_error", "test_error", "rate_bits", "izy_bits")  # of each β of a walk, in its curve
INPUT_EXAMPLES = 3000  # of each split, on which the bottlenecks of the inputs are measured
LEAST_SHADE = 1e-3
EXPLODED = 10  # times the loss of a guess. Adam's steps are bounded, so weights explode without reaching NaN


@fast_fp32()
def compute(data: Dataset, runs: Sequence[Run], loop: Loop) -> list[Result]:
    if isinstance(runs[0].shared, Classical):
        return [classical.fit(run.shared.method, data) for run in runs]
    design, members = runs[0].shared, [run.own for run in runs]
    starts, seeds = [start for run in runs for start in run.starts], Seeds([m.seed for m in members], loop.device)
    if design.betas:
        return _walks(data, design, members, seeds, loop, starts)
    data = with_only(data, design.only) if design.only else data
    model = train(data, design, members, loop, starts)
    with torch.no_grad():
        if design.task == "reconstruct":
            results = _reconstructors(model, data, seeds, loop)
        else:
            results = _predictors(*measured(model, data, seeds, loop), data)
        if design.task == "embed":
            _add_ellipses(results, model, data, loop)
    if (attacks := design.attacks) and attacks.epsilons:
        split = data.test.head(attacks.examples)
        x, y = loop.tensor(split.x), loop.tensor(split.y)
        for case, held in robustness(model, x, y, seeds, attacks.epsilons, attacks.steps, loop.dtype):
            for result, right in zip(results, held.cpu().numpy()):
                result.tables.setdefault("robustness", []).append(case | {"accuracy": float(right.mean())})
                result.add_outcomes(attack_outcome(case["attack"], case["epsilon"]), right)

    finite = _are_finite(model, loop)
    for index, (result, member) in enumerate(zip(results, members)):
        result.diverged = _has_exploded(result, data) or not finite[index]
        if design.keep == "best":
            result.metrics["kept_step"] = model.kept_steps[index]
        if design.steered:
            last = result.metrics.get("kept_step", design.steps)
            result.metrics["beta"] = next((p["train/beta"] for p in loop.curves[index] if p["step"] == last), math.nan)
        if member.method in (("vae",) if data.task == "none" else ("vib", "vib_rate")) and not design.only:
            result.arrays |= {name: tensor.cpu().numpy() for name, tensor in member_tensors(model, index).items()}
    return results


def _walks(
    data: Dataset, design: Design, members: Sequence[Member], seeds: Seeds, loop: Loop, starts: Sequence[Start]
) -> list[Result]:
    """Each has a row for every β in its table `levels`, and that row's outcomes under its number."""
    names, shown = [], data
    if design.encoder == "each":
        data, names = as_table(data), list(inputs_of(data))
        shown = replace(data, **{name: getattr(data, name).head(INPUT_EXAMPLES) for name in SPLITS})

    def measure(model: Model) -> tuple:
        by_input = [_input_bits(model, loop.tensor(split.x)) for split in (shown.train, shown.test)] if names else []
        return *measured(model, shown, seeds, loop), _are_finite(model, loop), by_input

    ends = list(accumulate(stays(design)))
    results = [Result({}, tables={"levels": [], "inputs": []}) for _ in members]
    for number, (figures, predictions, finite, by_input) in enumerate(
        anneal(data, design, members, loop, starts, measure)
    ):
        beta = design.betas[number]
        for index, (result, level) in enumerate(zip(results, _predictors(figures, predictions, shown))):
            if not finite[index] or _has_exploded(level, data):
                result.tables["levels"].append({"beta": beta, "diverged": True})
                result.diverged |= number == 0
                continue
            result.tables["levels"].append({"beta": beta, "diverged": False} | level.metrics)
            loop.curves[index].append({"step": ends[number]} | {name: level.metrics[name] for name in LOGGED})
            for name, values in level.arrays.items():
                result.add_outcomes(f"{number}/{name.removeprefix(OUTCOME)}", values)
            for name, on_train, on_test in zip(names, *(bits[index].tolist() for bits in by_input)):
                result.tables["inputs"].append({"input": name, "beta": beta, "bits": on_test, "train_bits": on_train})
    return results


def _input_bits(model: Model, x: Tensor) -> Tensor:
    """(members, inputs)"""
    return posteriors(model, x).rates().mean(1).unflatten(1, (-1, INPUT_SIZE)).sum(2) / math.log(2)


def _are_finite(model: Model, loop: Loop) -> list[bool]:
    """Each member's weights and last loss."""
    weights = finite_members(*model.parameters())
    return [finite and math.isfinite(loop.curves[index][-1]["train/loss"]) for index, finite in enumerate(weights)]


def _has_exploded(result: Result, data: Dataset) -> bool:
    if "train_error" not in result.metrics:
        return False
    if data.task == "regress":
        return result.metrics["train_error"] > EXPLODED
    return result.metrics["train_nll"] > EXPLODED * math.log(len(data.classes))


def _predictors(figures: Mapping[str, Tensor], predictions: Tensor, data: Dataset) -> list[Result]:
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
