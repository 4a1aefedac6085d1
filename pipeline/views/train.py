"""Trains encoders by InfoNCE and, on the same views, the classifiers that measure what a view says of the label."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.data.pixels import coarse_shape, flat
from pipeline.pack.adam import Adam
from pipeline.pack.layers import MLP
from pipeline.pack.loop import Loop, member_rows
from pipeline.pack.random import Seeds
from pipeline.views.encoders import Encoders
from pipeline.views.settings import Design
from pipeline.views.source import Feed

CURVE_POINTS = 10
WARM_UP_SHARE = 0.1  # of the steps. After them the rate falls in a line to zero
METER_HIDDEN = 64
FEATURE_SCALE = 0.25  # the root mean square of the features that the meter reads, which puts them on a par with pixels


class Meter(nn.Module):
    """A classifier for each kind of view, whose cross-entropy bounds I(v;y) from below.

    It reads the view and the encoder's features of it, and sends no gradient back, so its labels reach no encoder.
    """

    def __init__(
        self, seeds: Seeds, shapes: Sequence[Sequence[int]], sizes: Sequence[int], class_shares: Tensor
    ) -> None:
        super().__init__()
        self.log_prior = class_shares.log()
        self.classifiers = nn.ModuleList(
            MLP(seeds, f"meter{side}", [math.prod(coarse_shape(shape)) + size, METER_HIDDEN, len(class_shares)])
            for side, (shape, size) in enumerate(zip(shapes, sizes))
        )

    def forward(self, views: Sequence[Tensor], features: Sequence[Tensor]) -> list[Tensor]:
        """What each classifier adds to the log prior: (members, batch, classes)."""
        evidence = []
        for classifier, view, found in zip(self.classifiers, views, features):
            length = torch.linalg.vector_norm(found.detach(), dim=2, keepdim=True).clamp_min(1e-2)
            scaled = found.detach() * (FEATURE_SCALE * math.sqrt(found.shape[2]) / length)
            evidence.append(classifier(torch.cat([flat(view, 2), scaled], 2)))
        return evidence

    def nats(self, evidence: Tensor, y: Tensor) -> Tensor:
        """-log q(y|v), of (members, batch)."""
        return functional.cross_entropy((evidence + self.log_prior).mT, y.expand(len(evidence), -1), reduction="none")


def learning_rate(design: Design, step: int) -> float:
    done = (step + 0.5) / design.steps
    return design.learning_rate * min(done / WARM_UP_SHARE, (1 - done) / (1 - WARM_UP_SHARE))


def train(encoders: Encoders, meter: Meter | None, feed: Feed, design: Design, loop: Loop) -> None:
    """A control's encoders stay as they are."""
    is_control = design.family == "control"
    trained = nn.ModuleList(filter(None, [None if is_control else encoders, meter]))
    encoders.train(not is_control)
    if not trained:
        return
    optimiser = Adam(trained.parameters())

    def descend(rate: Tensor, *inputs: Tensor) -> Tensor:
        """Returns each member's I_NCE."""
        *pair, y = feed.batch(*inputs)
        views = [view.to(loop.dtype) for view in pair]
        if is_control:
            with torch.no_grad():
                features, bound = encoders(views[0]), y.new_zeros(len(y), dtype=torch.float32)
        else:
            features, bound = encoders.contrast(*views)
        loss = -bound
        for evidence in meter(views, features) if meter else ():
            loss = loss + meter.nats(evidence, y).mean(1)  # type: ignore[union-attr]
        loss.sum().backward()
        optimiser.step(rate)
        return bound.detach()

    # In eval mode, modules are called one by one, each under its own seed.
    captured = descend if is_control and encoders.firsts else loop.captured(descend, encoders)
    for step in loop.steps("encoders", design.steps, trained, optimiser):
        bound = captured(loop.scalar(learning_rate(design, step)), *feed.inputs(step))
        if not is_control and (step + 1) % math.ceil(design.steps / CURVE_POINTS) == 0:
            loop.record(step + 1, member_rows({"train/mi_bits": bound / math.log(2)}))
