"""Effective information of every layer of a model."""

import math
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import pandas as pd
import torch
from torch import nn

from pipeline.ei.bins import PAPER_RANGES, Activation, Range, activation_module, activation_name
from pipeline.ei.channel import CELLS, frozen_copy
from pipeline.ei.counting import TooManyEdges
from pipeline.ei.layer import measure
from pipeline.ei.measurement import COLUMNS, FURTHER_COLUMNS
from pipeline.ei.ranges import NoRange, is_affine
from pipeline.ei.running import layer_name, steps_on
from pipeline.ei.trace import FEEDS, MEASURED, Step, traced_steps
from pipeline.errors import UserError

NAMED_COLUMNS = ("layer", "activation", *COLUMNS, "in_range", "out_range", "note")
NOT_MEASURED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d, nn.Bilinear)
NO_LAYERS = (nn.Embedding, nn.EmbeddingBag, nn.LayerNorm, nn.RNNBase)  # or none that is a single weight
POSITIONS = re.compile(r"(pos|emb|token)[^.]*$")  # weights that are added, not multiplied
QUIET_SECONDS = 2
NAMED = 3  # layers, beside a remark


@torch.inference_mode(False)  # in which a view would not know its weight
@torch.no_grad()
def measure_model(
    model: nn.Module,
    example: Any = None,
    activation: Activation = None,
    in_range: Range | None = None,
    out_range: Range | Mapping[str, Range] | None = None,
    *,
    layers: str | Sequence[str] | None = None,
    shuffled: bool = True,
    progress: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """A row for each linear, convolutional and recurrent layer.

    Args:
        example: A batch of real inputs, a tuple or dict of the model's arguments, or an iterator of such batches.
            The layers are found by running it, and each unit is measured over the range that it takes there.
        activation: Follows every layer. By default each layer's is read from the model's forward pass.
        in_range: That of the first layer. Without `example`, later layers take the range of the one before.
        out_range: Ranges by layer name, or one range: that of `activation`, or of the layers that have no default.
        layers: Names of layers or of the modules that hold them, or patterns such as "*.mlp.*". By default all.
        progress: Name each layer on the error stream, once the table takes more than two seconds.
        shuffled, options: As for `measure`.
    """
    if not isinstance(model, nn.Module):
        raise UserError(f"the model must be a torch module, not a {type(model).__name__}")
    if any(isinstance(part, torch.jit.ScriptModule) for part in model.modules()):
        raise UserError("a TorchScript module does not show its layers: measure the module that it was made from")
    started, model = time.monotonic(), frozen_copy(model)
    steps = _steps(model, example, activation)
    unreached = _unreached(model, steps)
    if not steps and not unreached:
        raise UserError("the model has no linear, convolutional or recurrent layer")
    chosen = _chosen([*steps, *unreached], layers)
    if isinstance(out_range, Mapping) and (unknown := out_range.keys() - steps.keys() - unreached.keys()):
        raise UserError(f"out_range names {min(map(repr, unknown))}, and the model has: {', '.join(steps)}")

    rows: list[dict[str, Any]] = []
    for name, step in steps.items():
        kind = type(step.activation)
        if isinstance(out_range, Mapping):
            own_range = out_range.get(name)
        else:
            own_range = None if activation is None and kind in PAPER_RANGES else out_range
        if name in chosen:
            if progress and time.monotonic() - started > QUIET_SECONDS:
                print(
                    f"EI of layer {len(rows) + 1} of {len(chosen & steps.keys())}: {name}", file=sys.stderr, flush=True
                )
            try:
                row = measure_step(step, in_range=in_range, out_range=own_range, shuffled=shuffled, **options)
            except UserError as error:
                raise UserError(f"layer {name!r}: {error}") from None
            rows.append({"layer": name} | row)
        in_range = None
        if example is None:
            in_range = own_range or PAPER_RANGES.get(kind) or (rows[-1].get("out_range") if name in chosen else None)
    rows += [{"layer": name, "missing": reason} for name, reason in unreached.items() if name in chosen]
    return pd.DataFrame(rows, columns=[*NAMED_COLUMNS, *FURTHER_COLUMNS]).astype(
        {"inputs": "Int64", "outputs": "Int64"}
    )


def _steps(model: nn.Module, example: Any, activation: Activation) -> dict[str, Step]:
    if example is None and activation is None:
        return traced_steps(model)
    if example is None:
        steps = {
            name: Step(layer, nn.Identity()) for name, layer in model.named_modules() if isinstance(layer, MEASURED)
        }
    else:
        with torch.random.fork_rng({weight.device for weight in model.parameters() if weight.is_cuda}):
            steps = steps_on(model, example if isinstance(example, Iterator) else [example])
    if activation is None:
        return steps
    given = activation_module(activation)
    return {
        name: replace(step, activation=given, note=(step.note or "").partition(FEEDS)[0].rstrip("; "))
        for name, step in steps.items()
    }


def _unreached(model: nn.Module, steps: Mapping[str, Step]) -> dict[str, str]:
    """The layers that get no figures, and why."""
    reasons = {}
    for name, layer in model.named_modules():
        if isinstance(layer, NOT_MEASURED):
            reasons[name] = f"a {type(layer).__name__} is measured only alone, by `measure`"
        elif isinstance(layer, nn.RNNBase):
            if f"{name}.l0".lstrip(".") not in steps:
                reasons[name] = "not reached: give an example that it reads, or measure its cell"
        elif isinstance(layer, MEASURED) and name not in steps:
            reasons[name] = "not reached in the forward pass: measure it alone"
    kinds = (*MEASURED, *NOT_MEASURED, *NO_LAYERS)
    known = {name for name, part in model.named_modules() if isinstance(part, kinds)} | steps.keys()
    for name, weight in model.named_parameters():
        holders = {name.rsplit(".", depth)[0] for depth in range(1, name.count(".") + 1)} | {""}
        is_covered = holders & known or layer_name(name) in steps or POSITIONS.search(name)
        if sum(size > 1 for size in weight.shape) > 1 and not is_covered:
            reasons[name] = "it enters no plain product with what follows from the example: measure it as a Linear"
    return reasons


def _chosen(names: Sequence[str], layers: str | Sequence[str] | None) -> set[str]:
    if layers is None:
        return set(names)
    chosen: set[str] = set()
    for pattern in [layers] if isinstance(layers, str) else map(str, layers):
        matched = {name for name in names if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")}
        if not matched:
            raise UserError(f"no layer matches {pattern!r}. The model has: {', '.join(names)}")
        chosen |= matched
    return chosen


def measure_step(step: Step, **options: Any) -> dict[str, Any]:
    """Its row. A layer that has no range, or too many edges to count, says so there."""
    notes, activation = [step.note], step.activation
    if step.seen and not isinstance(step.layer, CELLS) and not is_affine(step.layer, activation):
        notes.append(f"measured before its {activation_name(activation)}")
        activation = nn.Identity()
    row: dict[str, Any] = dict.fromkeys([*COLUMNS, *FURTHER_COLUMNS], math.nan) | {"method": None}
    try:
        found = measure(step.layer, activation, example=step.seen, **options)
        row |= found.row() | {"in_range": found.in_range, "out_range": found.out_range}
        notes.append(found.note)
    except (NoRange, TooManyEdges) as error:
        row["missing"] = str(error)
    return row | {"activation": activation_name(step.activation), "note": "; ".join(filter(None, notes)) or None}


def remarks_on(table: pd.DataFrame) -> list[str]:
    """Each reason for a missing figure, and each note, once, with the layers that it is of."""
    pairs = [(f"No whole EI, {reason}", layer) for layer, reason in table[["layer", "missing"]].dropna().to_numpy()]
    for layer, notes in table[["layer", "note"]].dropna().to_numpy():
        pairs += [(note[0].upper() + note[1:], layer) for note in notes.split("; ")]
    layers = defaultdict(list)
    for remark, layer in pairs:
        layers[remark].append(layer)
    return [f"{remark} ({_first_of(names)})" for remark, names in layers.items()]


def _first_of(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= NAMED else f"{', '.join(names[:NAMED])} and {len(names) - NAMED} more"
