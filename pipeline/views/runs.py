"""Computes a pack of views runs: make the views, train encoders on them, then measure I_NCE and probe."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pipeline.data.dataset import SPLITS, Dataset
from pipeline.mi.infonce import held_out_bits, is_saturated
from pipeline.pack.layers import finite_members
from pipeline.pack.loop import Loop, member_rows
from pipeline.pack.random import Batches, Seeds, generator
from pipeline.run import Result, Run
from pipeline.views.encoders import Encoders, train
from pipeline.views.families import Examples, family_of
from pipeline.views.generator import learn_views
from pipeline.views.probe import probe
from pipeline.views.settings import Design, Member

HELD_OUT = 5000  # examples of the validation and test splits, at most
SHARPNESS = (0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.5)  # factors on the critic's scores, of which validation picks one
PICTURES = 4


class Source:
    """Each member's prepared examples and views, by split. It holds no label but those that pair known views."""

    def __init__(self, data: Dataset, design: Design, settings: Sequence[Any], seeds: Seeds, loop: Loop) -> None:
        self.seeds, self.loop = seeds, loop
        splits = {"train": data.train, "val": data.val.head(HELD_OUT), "test": data.test.head(HELD_OUT)}
        raw = {name: Examples(loop.tensor(split.x), loop.tensor(split.y), data) for name, split in splits.items()}
        family, examples, views = family_of(design.family, design.custom), {}, {}
        for setting in dict.fromkeys(settings):
            prepare = family.prepare(setting, raw["train"].x)
            for name, split in raw.items():
                examples[name, setting], views[name, setting] = prepare(split.x), family.views(setting, split)
        self.examples = {name: [examples[name, setting] for setting in settings] for name in raw}
        self.views = {name: [views[name, setting] for setting in settings] for name in raw}

    def each(self, part: str, split: str, rows: Tensor | slice, step: int = 0) -> list[Any]:
        """What `part` of each member's Views gives for these rows of a split."""
        made = []
        for index, (seed, x, views) in enumerate(zip(self.seeds.values, self.examples[split], self.views[split])):
            batch = x[rows] if isinstance(rows, slice) else x.index_select(0, rows[index])
            made.append(getattr(views, part)(batch, generator(seed, f"{split} views", step, self.loop.device)))
        return made

    def stacked(
        self, part: str, split: str, rows: Tensor | slice, step: int = 0, dtype: torch.dtype = torch.float32
    ) -> list[Tensor]:
        """The views, each of (members, rows, ...)."""
        sides = []
        for views in zip(*self.each(part, split, rows, step)):
            sides.append(views[0].new_empty(len(views), *views[0].shape, dtype=dtype))
            torch._foreach_copy_(list(sides[-1]), views)  # casts and stacks in one pass
        return sides


def compute(data: Dataset, runs: Sequence[Run[Design, Member]], loop: Loop) -> list[Result]:
    design = runs[0].shared
    loop.use_precision(design.precision)
    settings, seeds = ([run.own.setting for run in runs], Seeds([run.own.seed for run in runs], loop.device))
    source = Source(data, design, settings, seeds, loop)
    if design.generator_steps:
        objectives = [setting.objective for setting in settings]
        few = loop.tensor(data.train.y[: design.labels])
        apply = learn_views(source.examples["train"], few, len(data.classes), objectives, seeds, design, loop)
        source.examples = {name: apply(examples) for name, examples in source.examples.items()}

    shapes = [view.shape[2:] for view in source.stacked("whole", "train", slice(2))]
    encoders = Encoders(seeds, "encoder", shapes, design)
    batches = Batches(seeds, len(data.train.y), design.batch)
    train(encoders, lambda step: source.stacked("draw", "train", batches[step], step, loop.dtype), design, loop)

    with torch.no_grad():
        results = [Result({}, diverged=not finite) for finite in finite_members(*encoders.parameters())]
        _add_probes(results, (lambda x: [x.flatten(2)]) if design.raw_input else encoders, source, data, design)
        if design.family != "control":
            _add_information(results, encoders, source, design)
        pictures = source.stacked("draw", "train", slice(design.batch))
    for index, (result, views) in enumerate(zip(results, source.views["test"])):
        result.arrays = {
            name: view[index, :PICTURES].cpu().numpy() for name, view in zip(("first", "second"), pictures)
        }
        if views.true_bits is not None:
            result.metrics["true_bits"] = views.true_bits
    return results


def _add_information(results: list[Result], encoders: Encoders, source: Source, design: Design) -> None:
    sizes = {name: len(source.examples[name][0]) for name in ("val", "test")}
    pairs = min(design.pairs, *sizes.values())

    def codes(split: str, blocks: int) -> list[Tensor]:
        starts = range(0, sizes[split] - pairs + 1, pairs)[:blocks]
        parts = [encoders(*source.stacked("draw", split, slice(start, start + pairs), start)) for start in starts]
        return [torch.cat(side, 1) for side in zip(*parts)]

    first, second = codes("val", 1)
    on_val, best = torch.stack([held_out_bits(first * factor, second, pairs) for factor in SHARPNESS], 1).max(1)
    first, second = codes("test", HELD_OUT)
    on_test = held_out_bits(first * first.new_tensor(SHARPNESS)[best].view(-1, 1, 1), second, pairs)
    for result, row in zip(results, member_rows({"mi_bits": on_test, "val_mi_bits": on_val})):
        result.metrics |= row | {"cap_bits": math.log2(pairs), "saturated": is_saturated(row["mi_bits"], pairs)}


def _add_probes(
    results: list[Result], encode: Callable[..., list[Tensor]], source: Source, data: Dataset, design: Design
) -> None:
    most = min(design.labels, len(data.train.y))
    sizes = dict(zip(SPLITS, (most, min(design.validation_labels, HELD_OUT), HELD_OUT)))
    features, tasks = [], []
    for name, size in sizes.items():
        features.append(torch.cat(encode(*source.stacked("whole", name, slice(size))), 2))
        drawn = source.each("tasks", name, slice(size))
        classes = source.loop.tensor(getattr(data, name).y[:size]).expand(len(results), -1)
        tasks.append({"class": classes} | {task: torch.stack([member[task] for member in drawn]) for task in drawn[0]})
    for task in tasks[0]:
        for count in sorted({most, *(count for count in design.label_counts if count < most)}):
            on_val, on_test = probe(features, [split[task] for split in tasks], count)
            for result, row in zip(results, member_rows({"probe_accuracy": on_test, "val_accuracy": on_val})):
                result.tables.setdefault("probes", []).append({"task": task, "labels": count, **row})
                if task == "class":
                    result.metrics |= row | {"labels": count}
