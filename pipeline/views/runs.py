"""Computes a pack of views runs: make the views, train encoders on them, then probe and measure information."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from pipeline.data.dataset import SPLITS, Dataset
from pipeline.data.pixels import coarse_shape, flat
from pipeline.pack.layers import finite_members
from pipeline.pack.loop import Loop
from pipeline.pack.modules import Modules, member_tensors
from pipeline.pack.precision import fast_fp32
from pipeline.pack.random import Seeds
from pipeline.run import Result, Run
from pipeline.views.embedded import PAIRED, with_views_embedded
from pipeline.views.encoders import LAYERS, Encoders
from pipeline.views.families import Examples, family_of
from pipeline.views.generator import learn_views
from pipeline.views.information import add_information
from pipeline.views.probe import probe
from pipeline.views.rank import RANKED_EXAMPLES, effective_rank
from pipeline.views.settings import Design, Member, probe_outcome
from pipeline.views.source import HELD_OUT, Source
from pipeline.views.train import Meter, train

PICTURES = 4


def compute(data: Dataset, runs: Sequence[Run[Design, Member]], loop: Loop) -> list[Result]:
    """A run starts from a module for each side of a conv or own encoder, and then from its frozen model, if any."""
    design, sides = runs[0].shared, list(zip(*(run.starts for run in runs)))
    loop.use_precision(design.precision)
    settings, seeds = ([run.own.setting for run in runs], Seeds([run.own.seed for run in runs], loop.device))
    family = family_of(design.family, design.custom)
    source = shown = Source(data, family, settings, seeds, loop)
    if data.train.embedded is not None:
        views, backbone = None, None
        if design.family != "control":
            views, backbone = family.views(settings[:1], Examples(shown.examples["train"][0])), sides.pop()[0]
        source = Source(with_views_embedded(data, views, backbone, loop), PAIRED, settings, seeds, loop)
    labels, trained = source.labels["train"], nn.ModuleDict()
    if design.generator_steps:
        trained["generator"] = made = learn_views(source, [setting.objective for setting in settings], design, loop)
        source.change(made.frozen)

    shapes = [view.shape[2:] for view in source.viewed("whole", "train", slice(2))]
    modules = [(Modules(starts, loop.device, design.batch), starts[0].profile.features) for starts in sides]
    inputs = [(1,)] if design.raw_input else shapes  # that control has no use for weights
    trained["encoders"] = encoders = Encoders(seeds, "encoder", inputs, design, LAYERS[design.encoder], modules)
    meter = None
    if family.keeps_rows and not design.raw_input and data.task != "none":
        meter = Meter(seeds, shapes, encoders.sizes, labels.bincount(minlength=source.classes) / len(labels))
    with fast_fp32():
        train(encoders, meter, source.feed(design.batch), design, loop)
    encode = (lambda x: [flat(x, 2)]) if design.raw_input else encoders.eval()
    with torch.no_grad(), fast_fp32():
        results = [Result({}, diverged=not finite) for finite in finite_members(*encoders.parameters())]
        if data.task != "none":
            _add_probes(results, encode, source, design)
        if not family.instrument:
            ranks = effective_rank(torch.cat(source.read(encode, "whole", "train", RANKED_EXAMPLES), 2))
            for result, rank in zip(results, ranks.tolist()):
                result.metrics["effective_rank"] = rank
        if not design.raw_input:
            add_information(results, encoders, meter, source, design.pairs, paired=design.family != "control")
        first, second = shown.viewed("draw", "train", slice(min(design.batch, shown.chunk)))
    for index, (result, setting) in enumerate(zip(results, settings)):
        arrays = {"first": _shown(first[index]), "second": _shown(second[index])}
        if design.final:
            arrays |= member_tensors(trained, index) | source.statistics[setting]
            result.tables["shapes"] = [{"shape": list(shape)} for shape in shapes]
        result.arrays |= {name: array.cpu().numpy() for name, array in arrays.items()}
        result.metrics["identical"] = torch.equal(first[index], second[index])
        if true_bits := source.views["test"].true_bits:
            result.metrics["true_bits"] = true_bits[index]
    return results


def _shown(views: Tensor) -> Tensor:
    return flat(views[:PICTURES]).unflatten(1, coarse_shape(views.shape[1:]))


def _add_probes(results: list[Result], encode: Callable[..., list[Tensor]], source: Source, design: Design) -> None:
    most = min(design.labels, len(source.labels["train"]))
    sizes = dict(zip(SPLITS, (most, min(design.validation_labels, HELD_OUT), HELD_OUT)))
    features, tasks = [], []
    for name, size in sizes.items():
        features.append(torch.cat(source.read(encode, "whole", name, size), 2))
        tasks.append({"class": source.targets[name][:size].expand(len(results), -1)})
        if drawn_labels := source.views[name].tasks:
            tasks[-1] |= drawn_labels(source.chance(name, features[-1].shape[1]))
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
