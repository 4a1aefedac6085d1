"""Computes a pack of views runs: make the views, train encoders on them, then probe and measure information."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pipeline.data.dataset import SPLITS, Dataset
from pipeline.pack.layers import finite_members
from pipeline.pack.loop import Loop
from pipeline.pack.random import Batches, Seeds, take
from pipeline.run import Result, Run
from pipeline.views.encoders import Encoders
from pipeline.views.families import family_of
from pipeline.views.generator import learn_views
from pipeline.views.information import add_information
from pipeline.views.probe import probe
from pipeline.views.settings import Design, Member, probe_outcome
from pipeline.views.source import HELD_OUT, Source
from pipeline.views.train import Meter, train

PICTURES = 4


def compute(data: Dataset, runs: Sequence[Run[Design, Member]], loop: Loop) -> list[Result]:
    design = runs[0].shared
    loop.use_precision(design.precision)
    settings, seeds = ([run.own.setting for run in runs], Seeds([run.own.seed for run in runs], loop.device))
    family = family_of(design.family, design.custom)
    source = Source(data, family, settings, seeds, loop)
    labels = source.labels["train"]
    weights: dict[str, Tensor] = {}
    if design.generator_steps:
        objectives = [setting.objective for setting in settings]
        made = learn_views(
            source.examples["train"], labels[: design.labels], len(data.classes), objectives, seeds, design, loop
        )
        source.examples = {name: made.frozen(examples) for name, examples in source.examples.items()}
        weights |= made.state_dict(prefix="generator.")

    shapes = [view.shape[2:] for view in source.stacked("whole", "train", slice(2))]
    encoders, meter = Encoders(seeds, "encoder", shapes, design), None
    if family.keeps_rows and not design.raw_input:
        meter = Meter(seeds, shapes, design.hidden, labels.bincount(minlength=len(data.classes)) / len(labels))
    batches = Batches(seeds, len(labels), design.batch)

    def batch(step: int) -> tuple[list[Tensor], Tensor]:
        return source.stacked("draw", "train", batches[step], step, loop.dtype), take(labels, batches[step])

    train(encoders, meter, batch, design, loop)
    with torch.no_grad():
        results = [Result({}, diverged=not finite) for finite in finite_members(*encoders.parameters())]
        _add_probes(results, (lambda x: [x.flatten(2)]) if design.raw_input else encoders, source, design)
        if not design.raw_input:
            add_information(results, encoders, meter, source, design.pairs, paired=design.family != "control")
        first, second = source.stacked("draw", "train", slice(design.batch))
    weights |= encoders.state_dict(prefix="encoders.")
    for index, (result, views, setting) in enumerate(zip(results, source.views["test"], settings)):
        arrays = {"first": first[index, :PICTURES], "second": second[index, :PICTURES]}
        if design.final:
            arrays |= {name: weight[index : index + 1] for name, weight in weights.items()} | source.statistics[setting]
        result.arrays |= {name: array.cpu().numpy() for name, array in arrays.items()}
        result.metrics["identical"] = torch.equal(first[index], second[index])
        if views.true_bits is not None:
            result.metrics["true_bits"] = views.true_bits
    return results


def _add_probes(results: list[Result], encode: Callable[..., list[Tensor]], source: Source, design: Design) -> None:
    most = min(design.labels, len(source.labels["train"]))
    sizes = dict(zip(SPLITS, (most, min(design.validation_labels, HELD_OUT), HELD_OUT)))
    features, tasks = [], []
    for name, size in sizes.items():
        features.append(torch.cat(encode(*source.stacked("whole", name, slice(size))), 2))
        drawn = source.each("tasks", name, slice(size))
        classes = source.labels[name][:size].expand(len(results), -1)
        tasks.append({"class": classes} | {task: torch.stack([member[task] for member in drawn]) for task in drawn[0]})
    for task in tasks[0]:
        for count in sorted({most, *(count for count in design.label_counts if count < most)}):
            on_val, on_test = probe(features, [split[task] for split in tasks], count)
            for result, val_accuracy, right in zip(results, on_val.tolist(), on_test.cpu().numpy()):
                row = {"probe_accuracy": float(right.mean()), "val_accuracy": val_accuracy}
                result.tables.setdefault("probes", []).append({"task": task, "labels": count, **row})
                result.add_outcomes(probe_outcome(task, count), right)
                if task == "class":
                    result.metrics |= row | {"labels": count}
                    result.add_outcomes("probe_accuracy", right)
