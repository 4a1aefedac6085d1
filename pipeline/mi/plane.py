"""The information plane: how much each layer's noisy output T holds of the input X, and of the label Y."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from pipeline.ei.channel import frozen_copy
from pipeline.errors import UserError
from pipeline.mi.bracket import bracket
from pipeline.mi.examples import Examples
from pipeline.mi.folds import units_of
from pipeline.mi.noise import NOISE
from pipeline.mi.paired import estimate
from pipeline.mi.repeats import copies_of
from pipeline.mi.representations import representations
from pipeline.mi.variables import paired_tables, row_numbers
from pipeline.pack.random import generator, seeded_globals

MOST_EXAMPLES, BRACKETED = 10_000, 4000
COLUMNS = ("layer", "units", "ixt_lower", "ixt_upper", "ixt_stderr", "ity", "ity_stderr", "note")


@torch.inference_mode(False)
@torch.no_grad()
def information_plane(
    model: nn.Module,
    x: Any,
    y: Any,
    *,
    noise: float = NOISE,
    layers: str | Sequence[str] | None = None,
    groups: Any = None,
    repeats: str = "auto",
    seed: int = 0,
) -> pd.DataFrame:
    """A row for each layer, in bits: ixt_lower <= I(X;T) <= ixt_upper, and ity <= I(T;Y).

    Args:
        x: Examples that the model did not train on: an array, or a tuple or dict of the model's arguments.
        y, groups, repeats: As for `estimate`.
        noise: Its standard deviation, in the units of the layers' outputs.
        layers: Names of modules, whose outputs are then measured. By default every layer with a weight matrix.
    """
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise UserError(f"the model must be a torch module, and no TorchScript, not a {type(model).__name__}")
    if not 0 < noise < math.inf:
        raise UserError(f"noise must be above 0, not {noise}: without any, I(X;T) is infinite or constant")
    examples = Examples(x)
    given = paired_tables(y=y, groups=groups)
    for name, table in given.items():
        if len(table) != len(examples):
            raise UserError(f"x and {name} must be paired, but x has {len(examples)} rows and {name} has {len(table)}")
    chosen = np.random.default_rng(seed).permutation(len(examples))[:MOST_EXAMPLES]
    sampled = f"a random {len(chosen):,} of the examples were used" if len(chosen) < len(examples) else ""
    given, examples = {name: table.iloc[chosen] for name, table in given.items()}, Examples(examples[chosen])
    copies, repeated = copies_of(examples.numbers(), examples.are_coarse(), repeats)  # the noise would hide them
    units = units_of(copies, row_numbers(given["groups"])) if groups is not None else copies
    distinct = np.sort(np.unique(copies, return_index=True)[1])[:BRACKETED].tolist()

    rows: list[dict[str, Any]] = []
    with seeded_globals(seed, next(model.parameters(), torch.empty(0)).device):
        found = representations(frozen_copy(model), examples, [layers] if isinstance(layers, str) else layers)
    for name, (values, note) in found.items():
        if values is None or not values.isfinite().all():
            rows.append({"layer": name, "note": note if values is None else "its output is not finite"})
            continue
        draw = torch.randn(values.shape, generator=generator(seed, "plane")).to(values.device)
        label = estimate(values + noise * draw, given["y"], groups=units, seed=seed, device=values.device)
        note = "; ".join(filter(None, [note, sampled, repeated, label.note]))
        ends = bracket(values[distinct], noise, draw[distinct])
        rows.append(dict(zip(COLUMNS, (name, values.shape[1], *ends, label.bits, label.stderr, note))))
    if not rows:
        raise UserError("no layer with a weight matrix ran. Name the modules to measure in `layers`")
    return pd.DataFrame(rows, columns=list(COLUMNS)).astype({"units": "Int64"})
