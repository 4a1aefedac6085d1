"""Trains a pack whose members each keep one setting: a β, a target rate, or a baseline's strength."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pipeline.data.dataset import Dataset
from pipeline.pack.average import Best
from pipeline.pack.loop import Loop, member_rows
from pipeline.pack.modules import Start
from pipeline.pack.precision import fast_fp32
from pipeline.vib.descent import AVERAGE_EVERY, Descent, HeldOut
from pipeline.vib.model import Model
from pipeline.vib.settings import Design, Member

CURVE_POINTS = 10
EARLY_POINTS = 8  # before the first of those, at which a network that overfits at once may be at its best
STEERING_POINTS = 40  # at which the held-out rate is measured
LEEWAY, EXCESS_NATS = (
    0.015,
    1000,
)  # the share by which a kept state may pass its target, and the loss of passing it more
TRIM_STEPS, TRIM_STRIDE, TRIM_PROBE = 4, 0.4, 0.01  # of Newton's method: their number and length, and its difference


@fast_fp32()
def train(data: Dataset, design: Design, members: Sequence[Member], loop: Loop, starts: Sequence[Start] = ()) -> Model:
    """Returns the networks with averaged weights: the last, or those at which the validation loss was lowest."""
    descent = Descent(data, design, members, loop, starts)
    average, steering = descent.average, descent.steering
    regular, early = _recorded_steps(design)
    best = [Best(average, len(members))] if design.keep == "best" or steering else []
    descend = descent.stepper()
    for step in loop.steps("train", design.steps, *descent.stateful, *best):
        rate = design.learning_rate * design.final_rate_share ** (step / design.steps)
        loss = descend(step, rate, range(design.steps))
        if step + 1 not in regular and step + 1 not in early:
            continue
        held = descent.held_out()
        point = {"train/loss": loss, **held.point} | ({"train/beta": steering.level.exp()} if steering else {})
        loop.record(step + 1, member_rows(point))
        if steering and step + 1 in regular:
            steering.hold_out(held.rate)
        for record in best if design.keep == "best" or step + 1 == design.steps else ():
            if steering:
                _offer_at_target(record, descent, held, steering.target, step + 1)
            else:
                record.offer(held.fit + held.penalty, step + 1)
    for record in best:
        record.restore()
        average.kept_steps = record.steps.tolist()
    return average


@torch.no_grad()
def _offer_at_target(best: Best, descent: Descent, held: HeldOut, target: Tensor, step: int) -> None:
    """With its noise trimmed so that the held-out rate meets the target.

    Steering alone takes hundreds of steps to settle, by when a network on few examples has overfitted.
    """

    def miss(shift: Tensor) -> Tensor:
        return (descent.average.rate(held.posterior.widened(shift), held.noise).mean(1) - target).view(-1, 1, 1)

    shift = target.new_zeros(len(target), 1, 1)
    for _ in range(TRIM_STEPS):
        found = miss(shift)
        slope = (miss(shift + TRIM_PROBE) - found) / TRIM_PROBE
        shift = shift - torch.where(slope < 0, found / slope, 0).clamp(-TRIM_STRIDE, TRIM_STRIDE)
    shift = shift.where(miss(shift).abs() < miss(0 * shift).abs(), 0)
    trimmed = descent.held_out(held.posterior.widened(shift))
    descent.average.widen(shift)
    best.offer(trimmed.fit + EXCESS_NATS * (trimmed.rate / target - 1 - LEEWAY).clamp_min(0), step)
    descent.average.widen(-shift)


def _recorded_steps(design: Design) -> tuple[set[int], set[int]]:
    """The regular ones, and the early ones."""
    every = math.ceil(design.steps / (STEERING_POINTS if design.steered else CURVE_POINTS))
    early = np.geomspace(min(2 * AVERAGE_EVERY, every), 1.5 * every, EARLY_POINTS if design.keep == "best" else 0)
    return {*range(every, design.steps, every), design.steps}, set(early.astype(int).tolist())
