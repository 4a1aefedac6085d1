"""Every kind of view behind one interface."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from pipeline.errors import UserError
from pipeline.views import augment, known, scenes, splits

Pair = tuple[Tensor, Tensor]
Draw = Callable[[Tensor, Generator], Pair]

AUGMENTATIONS = {f.__name__: f for f in (augment.augment, augment.crop, augment.jitter, augment.noise, augment.mask)}
CHANNEL_SPLITS = ("colour", "learned", "channels")
STATISTICS_EXAMPLES = 5000


@dataclass(frozen=True)
class Views:
    """One family at one setting. Both functions take a batch of prepared examples."""

    draw: Draw
    whole: Callable[[Tensor, Generator], tuple[Tensor, ...]]  # what the probe's encoders see: one input for each
    tasks: Callable[[Tensor, Generator], dict[str, Tensor]] = lambda x, generator: {}  # labels that `whole` drew


def prepare(family: str, setting: Any, train: Tensor) -> Callable[[Tensor], Tensor]:
    """What a fixed split does to every example, once. Its scaling is fitted on the training split."""
    if family == "columns":
        return lambda x: splits.columns(x, setting)
    if family not in ("frequency", *CHANNEL_SPLITS):
        return lambda x: x

    def convert(x: Tensor) -> Tensor:
        return splits.bands(x, setting) if family == "frequency" else splits.to_space(x, setting.split()[0])

    pixels = convert(train[:STATISTICS_EXAMPLES]).transpose(0, 1).flatten(1)
    mean, matrix = splits.whitener(pixels, decorrelate=setting == "whitened")
    return lambda x: splits.mix(matrix, convert(x) - mean.view(-1, *[1] * (x.ndim - 2))).contiguous()


def views(family: str, setting: Any, backgrounds: Tensor | None = None) -> Views:
    """The families that need no label."""
    if family in AUGMENTATIONS:
        one = AUGMENTATIONS[family]
        return Views(lambda x, g: (one(x, setting, g), one(x, setting, g)), lambda x, g: (x,))
    if family in ("patch", "windows"):
        return Views(lambda x, g: augment.apart(x, setting, g), lambda x, g: augment.apart(x, 0, None)[:1])
    if family == "scenes" and backgrounds is not None:
        return Views(
            lambda x, g: scenes.pair(x, setting, g, backgrounds),
            lambda x, g: (scenes.render(x, scenes.factors(x, backgrounds, g), backgrounds, g),),
            lambda x, g: scenes.factors(x, backgrounds, g),
        )
    if family == "control":
        return Views(lambda x, g: (x, x), lambda x, g: (x,))

    def halves(x: Tensor, generator: Generator) -> Pair:
        first = 1 if family in CHANNEL_SPLITS else x.shape[1] // 2
        return x[:, :first], x[:, first:]

    return Views(halves, halves)


def known_views(pairs: known.KnownPairs) -> Views:
    return Views(lambda x, g: pairs.draw(len(x), g), lambda x, g: (known.with_bits(x, g),))


def custom_views(function: str, setting: Any, shared_encoder: bool | None, example: Tensor) -> Views:
    """`function` is module:name, and maps (batch, setting, generator) to two views."""
    module, name = function.split(":")
    make = getattr(importlib.import_module(module), name)

    def draw(x: Tensor, generator: Generator) -> Pair:
        # The copy lets the function work in place; the seed covers its use of the global generator.
        with torch.random.fork_rng([x.device] if x.is_cuda else []):
            torch.manual_seed(generator.initial_seed() + 1)
            np.random.seed(generator.initial_seed())
            pair = make(x.clone(), setting, generator)
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and all(_is_batch(view, x) for view in pair)):
            raise UserError(f"{function} must return two tensors, each with a row for every example of the batch")
        return pair[0].float(), pair[1].float()

    alike = all(view.shape == example.shape for view in draw(example, Generator(example.device).manual_seed(0)))
    if shared_encoder and not alike:
        raise UserError(f"{function}: a shared encoder needs views in the shape of the examples")
    return Views(draw, (lambda x, g: (x,)) if alike and shared_encoder is not False else draw)


def _is_batch(view: Any, x: Tensor) -> bool:
    return isinstance(view, Tensor) and view.ndim > 1 and len(view) == len(x)
