"""Whether a pack's modules do the same at every training step, so that a replay may stand in for their Python."""

import pickle
import random
from contextlib import suppress

import numpy as np
import torch
from torch import nn

from pipeline.pack.ahead import DRAWING, Ahead
from pipeline.pack.contents import attributes
from pipeline.pack.modules import Modules
from pipeline.pack.random import generator, global_generators, seeded_globals
from pipeline.pack.trace import Trace

TRIAL_STEPS, TRIED_EXAMPLES = 4, 7
GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)


def steadied(modules: Modules) -> Ahead | None:
    """Readies them for a replay, unless they read a value back, change an attribute or draw in some other way."""
    shells = list(modules.shells.values())
    trial = Ahead(Modules(modules.starts, modules.device, modules.batch, modules.alike))
    is_steady = False
    with suppress(RuntimeError):  # such as a draw whose shape changes
        is_steady = not any(map(_has_own_generator, shells[0].modules())) and _repeats_itself(trial)
    if not is_steady:
        return None
    if not (any(trial.draws.values()) or modules.profile.frozen_bytes) and len({*map(attributes, shells)}) == 1:
        modules.join_seeds()
    return Ahead(modules)


def _has_own_generator(part: nn.Module) -> bool:
    """A rare draw from it might not show in the trial."""
    in_reach = [*vars(part).values(), *getattr(type(part).forward, "__globals__", {}).values()]
    return any(isinstance(value, GENERATORS) for value in in_reach)


def _repeats_itself(trial: Ahead) -> bool:
    modules, device = trial.modules, trial.modules.device
    shape = len(modules.starts), TRIED_EXAMPLES, *modules.starts[0].order.shape

    def traced(step: int) -> Trace:
        x = torch.rand(shape, generator=generator(0, "steady", step, device), device=device)
        modules.zero_grad()
        with trial.step(), Trace() as trace:
            if (features := modules(x)).requires_grad:
                features.sum().backward()
        return trace

    def python_state() -> tuple:
        of_torch = [each.get_state().tolist() for each in global_generators(device)]
        return (
            [*map(attributes, modules.shells.values())],
            of_torch,
            pickle.dumps(np.random.get_state()),
            random.getstate(),
        )

    with seeded_globals(0, device), torch.enable_grad():
        traced(0)
        before, signatures = python_state(), set()
        for step in range(1, TRIAL_STEPS):
            trace = traced(step)
            if trace.waits or any(operation.function in DRAWING for operation in trace.operations):
                return False
            signatures.add(tuple(operation.signature for operation in trace.operations))
        return len(signatures) == 1 and python_state() == before
