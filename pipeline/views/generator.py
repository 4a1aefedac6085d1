"""Learned views: an invertible map of each pixel's channels, trained against a critic and with a few labels.

Two things make the min-max game converge. The generator ends in a whitening of its channels, so it cannot fool the
current critic by turning a positive correlation into a negative one, which a fresh critic would find at once. And
the generator starts only once the critic has learned, and slows to a stop.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.pack.adam import Adam
from pipeline.pack.layers import MLP
from pipeline.pack.loop import Loop, member_rows
from pipeline.pack.random import Batches, Seeds
from pipeline.views.encoders import Encoders
from pipeline.views.families import STATISTICS_EXAMPLES
from pipeline.views.settings import Design
from pipeline.views.source import Source
from pipeline.views.splits import whitener
from pipeline.views.train import CURVE_POINTS

HIDDEN = 8
BATCH, LABELLED_BATCH = 96, 32
GENERATOR_RATE, CRITIC_RATE = 1e-2, 2e-3
CRITIC_TEMPERATURE = 0.1  # a blunter critic misses what a fresh one finds
BETAS = (0.5, 0.99)
WARM_UP_SHARE = 0.15  # of the steps, in which only the critic and the classifiers learn


class Shift(nn.Module):
    """Two 1×1 convolutions with a ReLU between, on (members, channels, pixels). Zero at first."""

    def __init__(self, seeds: Seeds, name: str, inputs: int, outputs: int) -> None:
        super().__init__()
        self.inner = nn.Parameter(seeds.weights(name, inputs**-0.5, HIDDEN, inputs))
        self.bias = nn.Parameter(seeds.weights(f"{name} bias", 1.0, HIDDEN, 1))
        self.outer = nn.Parameter(torch.zeros(len(seeds), outputs, HIDDEN, device=seeds.device))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.outer @ torch.baddbmm(self.bias, self.inner, pixels).relu_()


class ViewGenerator(nn.Module):
    """A rotation, two additive couplings between channel 1 and the rest, and a whitening. Each is invertible."""

    mean: Tensor
    matrix: Tensor

    def __init__(self, seeds: Seeds, channels: int) -> None:
        super().__init__()
        self.turn = nn.Parameter(torch.zeros(len(seeds), channels, channels, device=seeds.device))
        self.to_first = Shift(seeds, "to first", channels - 1, 1)
        self.to_rest = Shift(seeds, "to rest", 1, channels - 1)
        # The whitening of the training split, once training has ended.
        self.register_buffer("mean", self.turn.new_zeros(len(seeds), channels, 1))
        self.register_buffer("matrix", torch.zeros_like(self.turn))

    def couple(self, x: Tensor) -> Tensor:
        """(members, batch, channels, ...) -> (members, channels, pixels), before the whitening."""
        skew, identity = self.turn - self.turn.mT, torch.eye(x.shape[2], device=x.device)
        rotation = torch.linalg.solve_ex(identity + skew, identity - skew).result  # Cayley's transform
        first, rest = (rotation @ x.transpose(1, 2).flatten(2)).split([1, x.shape[2] - 1], 1)
        first = first + self.to_first(rest)
        return torch.cat([first, rest + self.to_rest(first)], 1)

    def forward(self, x: Tensor, whitening: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """Whitens by the batch's own statistics, unless others are given."""
        pixels = self.couple(x)
        mean, matrix = whitening or whitener(pixels)
        white = torch.baddbmm(-matrix @ mean, matrix, pixels)
        return white.view(len(x), x.shape[2], x.shape[1], *x.shape[3:]).transpose(1, 2)

    def frozen(self, x: Tensor) -> Tensor:
        """Each member's examples, through the trained generator."""
        return torch.cat([self(chunk, (self.mean, self.matrix)) for chunk in x.split(1000, 1)], 1).contiguous()


def learn_views(source: Source, objectives: Sequence[str], design: Design, loop: Loop) -> ViewGenerator:
    """Trains a generator on each member's examples, and on the labels that the probe gets."""
    seeds, labels, classes = source.seeds, source.labels["train"][: design.labels], source.classes
    _, examples, *shape = source.examples["train"].shape
    shapes = [(1, *shape[1:]), (shape[0] - 1, *shape[1:])]
    weights = {"unsupervised": 1.0, "supervised": 0.0, "semi": design.generator_mi_weight}
    mi_weight = torch.tensor([weights[name] for name in objectives], device=loop.device)
    supervised = torch.tensor([float(name != "unsupervised") for name in objectives], device=loop.device)

    generator = ViewGenerator(seeds, shape[0])
    critic = Encoders(seeds, "critic", shapes, replace(design, temperature=CRITIC_TEMPERATURE), layers=1)
    classifiers = nn.ModuleList(
        MLP(seeds, f"class{side}", [math.prod(s), 64, classes]) for side, s in enumerate(shapes)
    )
    maker = Adam(generator.parameters(), BETAS)
    judges = Adam([*critic.parameters(), *classifiers.parameters()], BETAS)
    unlabelled, labelled = Batches(seeds, examples, BATCH), Batches(seeds, len(labels), LABELLED_BATCH)

    def halves(x: Tensor, pull: Tensor) -> list[Tensor]:
        """The two views. The generator gets `pull` times their gradient."""
        x = x.to(loop.dtype, memory_format=torch.contiguous_format)
        if x.requires_grad:
            # A hook that named x would keep every step's x alive.
            x.register_hook(pull.view(-1, *[1] * (x.ndim - 1)).to(x.dtype).mul)
        return list(x.split([1, shape[0] - 1], 2))

    def descend(free_rows: Tensor, known: Tensor, rate: Tensor | None = None) -> Tensor:
        """Returns each member's I_NCE. Without a rate, the generator stays."""
        with torch.set_grad_enabled(rate is not None):
            made = generator(source.taken("train", torch.cat([free_rows, known], 1)))
        free, tagged = made.split([unlabelled.size, labelled.size], 1)
        _, bound = critic.contrast(*halves(free, -mi_weight))
        fits = [
            functional.cross_entropy(classifier(view).mT, labels[known], reduction="none").mean(1)
            for classifier, view in zip(classifiers, halves(tagged, supervised))
        ]
        (fits[0] + fits[1] - bound).sum().backward()
        judges.step(CRITIC_RATE)
        if rate is not None:
            maker.step(rate)
        return bound.detach()

    total, judging, making = design.generator_steps, loop.captured(descend), loop.captured(descend)
    for step in loop.steps("generator", total, generator, critic, classifiers, maker, judges):
        if step < WARM_UP_SHARE * total:
            bound = judging(unlabelled[step], labelled[step])
        else:
            bound = making(unlabelled[step], labelled[step], loop.scalar(GENERATOR_RATE * (1 - step / total)))
        if (step + 1) % math.ceil(total / CURVE_POINTS) == 0:
            loop.record(step + 1, member_rows({"generator/mi_bits": bound / math.log(2)}))

    generator.requires_grad_(False)
    pixels = generator.couple(source.taken("train", slice(STATISTICS_EXAMPLES)))
    generator.mean, generator.matrix = whitener(pixels)
    return generator
