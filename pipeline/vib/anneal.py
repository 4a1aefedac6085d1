"""One network for each seed walks down the information curve, and is measured at each β on its way."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.data.dataset import Dataset
from pipeline.pack.average import Best
from pipeline.pack.loop import Loop, member_rows
from pipeline.pack.modules import Start
from pipeline.vib.descent import Descent
from pipeline.vib.model import Model
from pipeline.vib.settings import Design, Member

# Of `design.steps`, the time at the first β, at a small one and at a large one. Near collapse the rate lags behind β.
FIRST_STAY, SHORT_STAY, LONG_STAY, LARGE_BETA = 0.3, 0.04, 0.16, 0.03
# Of the learning rate, where each later stay begins; and of that, where any ends. A weaker restart also lags.
RESTART, LAST_SHARE = 2.0, 0.3
OFFERS, FIRST_OFFER = 7, 10  # of each stay's states, from which validation may keep the best
# A network whose best came this early in its stay overfits, and goes so far back to its start (Ash and Adams 2020).
EARLY, FORGOTTEN = 0.6, 0.6


def stays(design: Design) -> list[int]:
    """The steps at each β."""
    shares = [FIRST_STAY, *(LONG_STAY if beta >= LARGE_BETA else SHORT_STAY for beta in design.betas[1:])]
    return [math.ceil(share * design.steps) for share in shares]


class Measures(list):
    """As a checkpoint keeps them."""

    def state_dict(self) -> list:
        return list(self)

    def load_state_dict(self, state: list) -> None:
        self[:] = state


def anneal(
    data: Dataset,
    design: Design,
    members: Sequence[Member],
    loop: Loop,
    starts: Sequence[Start],
    measure: Callable[[Model], Any],
) -> list[Any]:
    """What `measure` finds at each of `design.betas`. It may give tensors, and lists, tuples and dicts of them."""
    descent, measures = Descent(data, design, members, loop, starts), Measures()
    best, descend = Best(descent.average, len(members)), descent.stepper()
    firsts = [weight.detach().clone() for weight in descent.model.parameters()]
    spans = [range(*ends) for ends in pairwise(accumulate(stays(design), initial=0))]
    offered = {span.stop for span in spans}
    for span in spans if design.keep == "best" else ():
        offered |= {
            span.start + int(done) for done in np.geomspace(min(FIRST_OFFER, len(span)), len(span), OFFERS)[:-1]
        }

    for step in loop.steps("walk", spans[-1].stop, *descent.stateful, best, measures):
        stay = spans[len(measures)]
        descent.beta.fill_(design.betas[len(measures)])
        rate = design.learning_rate * (RESTART if measures else 1) * LAST_SHARE ** ((step - stay.start) / len(stay))
        loss = descend(step, rate, stay)
        if step + 1 in offered:
            held = descent.held_out()
            best.offer(held.fit + held.penalty, step + 1)
            loop.record(step + 1, member_rows({"train/loss": loss, "train/beta": descent.beta, **held.point}))
        if step + 1 == stay.stop:
            if design.keep == "best":  # or it would carry all that it has learned by heart to the next β
                best.restore()
                best.losses.fill_(math.inf)
                descent.averaging.hand_back()
                _forget(descent.model, firsts, FORGOTTEN * (best.steps < stay.start + EARLY * len(stay)))
            with torch.no_grad():
                measures.append(measure(descent.average))
    return measures


@torch.no_grad()
def _forget(model: Model, firsts: Sequence[Tensor], shares: Tensor) -> None:
    for weight, first in zip(model.parameters(), firsts):
        weight.lerp_(first, shares.to(weight.dtype).view(-1, *[1] * (weight.ndim - 1)))
