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

TRIAL_STEPS = 4
GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)


def steadied(modules: Modules, dtype: torch.dtype) -> Ahead | None:
    """Readies them for a replay, unless they read a value back, change an attribute or draw in some other way."""
    shells, twin = list(modules.shells.values()), Modules(modules.starts, modules.device, modules.batch, modules.alike)
    trial, is_steady = Ahead(twin), False
    with suppress(RuntimeError):  # such as a draw whose shape changes
        is_steady = not any(map(_has_own_generator, shells[0].modules())) and _repeats_itself(trial, dtype)
    if not is_steady:
        return None
    if not (any(trial.draws.values()) or modules.profile.frozen_bytes) and _are_alike(shells):
        modules.join_seeds()
    return Ahead(modules)


def _are_alike(shells: list[nn.Module]) -> bool:
    """But for their weights and buffers. A hook may hold anything."""
    hooks = (held for part in shells[0].modules() for name, held in vars(part).items() if name.endswith("_hooks"))
    return not any(hooks) and len({*map(attributes, shells)}) == 1


def _has_own_generator(part: nn.Module) -> bool:
    """A rare draw from it might not show in the trial."""
    in_reach = [*vars(part).values(), *getattr(type(part).forward, "__globals__", {}).values()]
    return any(isinstance(value, GENERATORS) for value in in_reach)


def _repeats_itself(trial: Ahead, dtype: torch.dtype) -> bool:
    modules, device = trial.modules, trial.modules.device
    shape = len(modules.starts), modules.batch, *modules.starts[0].order.shape

    def traced(step: int) -> Trace:
        x = torch.rand(shape, generator=generator(0, "steady", step, device), device=device).to(dtype)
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
            if any(operation.devices - {device.type} for operation in trace.operations):
                return False  # a graph would keep the value that a scalar on the CPU had at its capture
            signatures.add(tuple(operation.signature for operation in trace.operations))
        return len(signatures) == 1 and python_state() == before
