"""Trains a pack whose members each keep one setting: a β, a target rate, or a baseline's strength."""

import math
from collections.abc import Sequence

import numpy as np

from pipeline.data.dataset import Dataset
from pipeline.pack.average import Best
from pipeline.pack.loop import Loop, member_rows
from pipeline.pack.modules import Start
from pipeline.pack.precision import fast_fp32
from pipeline.vib.descent import AVERAGE_EVERY, Descent
from pipeline.vib.model import Model
from pipeline.vib.settings import Design, Member

CURVE_POINTS = 10
EARLY_POINTS = 8  # before the first of those, at which a network that overfits at once may be at its best
STEERING_POINTS = 40  # at which the held-out rate is measured
LEEWAY, MISS_NATS = 0.015, 1000  # the share by which a kept state may miss its target, and the loss of missing by more


@fast_fp32()
def train(data: Dataset, design: Design, members: Sequence[Member], loop: Loop, starts: Sequence[Start] = ()) -> Model:
    """Returns the networks with averaged weights: the last, or those at which the validation loss was lowest."""
    descent = Descent(data, design, members, loop, starts)
    average, steering, recorded = descent.average, descent.steering, _recorded_steps(design)
    best = [Best(average, len(members))] if design.keep == "best" else []
    descend = descent.stepper()
    for step in loop.steps("train", design.steps, *descent.stateful, *best):
        rate = design.learning_rate * design.final_rate_share ** (step / design.steps)
        loss = descend(step, rate, range(design.steps))
        if step + 1 not in recorded:
            continue
        held = descent.held_out()
        point, cost = {"train/loss": loss, **held.point}, held.penalty
        if steering:
            steering.hold_out(held.rate)
            point["train/beta"] = steering.level.exp()
            cost = MISS_NATS * ((held.rate / steering.target - 1).abs() - LEEWAY).clamp_min(0)
        loop.record(step + 1, member_rows(point))
        for record in best:
            record.offer(held.fit + cost, step + 1)
    for record in best:
        record.restore()
        average.kept_steps = record.steps.tolist()
    return average


def _recorded_steps(design: Design) -> set[int]:
    every = math.ceil(design.steps / (STEERING_POINTS if design.steered else CURVE_POINTS))
    steps = {*range(every, design.steps, every), design.steps}
    if design.keep == "best" and not design.steered:
        steps |= set(np.geomspace(min(2 * AVERAGE_EVERY, every), 1.5 * every, EARLY_POINTS).astype(int).tolist())
    return steps
