"""Every kind of view behind one interface, and one record for each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from pipeline.data.dataset import Dataset
from pipeline.data.pixels import floats, is_large
from pipeline.data.settings import SMALL_SIDE
from pipeline.errors import UserError
from pipeline.pack.random import seeded_globals
from pipeline.user_code import users_errors
from pipeline.views import augment, known, scenes, splits
from pipeline.views.settings import ChannelSplit, Custom, Shared

Pair = tuple[Tensor, Tensor]
STATISTICS_EXAMPLES = 5000
MAX_LEARNED_CHANNELS = 64


@dataclass(frozen=True)
class Views:
    """One family at one setting. Its functions take a batch of prepared examples."""

    draw: Callable[[Tensor, Generator], Pair]
    whole: Callable[[Tensor, Generator], tuple[Tensor, ...]]  # what the probe's encoders see: one input for each
    tasks: Callable[[Tensor, Generator], dict[str, Tensor]] | None = None  # labels that `whole` drew
    true_bits: float | None = None  # I(v1;v2), where it is known


@dataclass(frozen=True)
class Examples:
    """One split of a dataset, on the device. Only instruments need more than `x`."""

    x: Tensor
    y: Tensor | None = None
    data: Dataset | None = None


@dataclass(frozen=True)
class Need:
    words: str
    is_met: Callable[[Dataset], bool]


@dataclass(frozen=True)
class Family:
    views: Callable[[Any, Examples], Views]  # at a setting
    needs: Need = Need("any data", lambda data: True)
    stand_in: str = "main"  # the dataset that it runs on beside MNIST
    convert: Callable[[Tensor, Any], Tensor] = lambda x, setting: x  # done to every example, once
    standardises: bool = False  # the channels that `convert` gives
    ordered: bool = True  # its settings run from much shared to little, or back
    instrument: bool = False  # it explains, and is never recommended
    keeps_rows: bool = True  # both views in a row are of that row's example, and so have its label
    patience: int = 1  # it trains for this many times the steps, at that much lower a rate
    splits_channels_of: str = ""  # colour or series

    @property
    def draws_pictures(self) -> bool:
        """Whether its views of a picture are pictures of the same channels, which a pretrained model can read."""
        return self.keeps_rows and not self.standardises

    def statistics(self, setting: Any, train: Tensor) -> dict[str, Tensor]:
        """What `prepare` needs to know of the training split."""
        if not self.standardises:
            return {}
        pixels = self.convert(train[:STATISTICS_EXAMPLES], setting).transpose(0, 1).flatten(1)
        mean, matrix = splits.whitener(pixels, isinstance(setting, ChannelSplit) and setting.kind == "whitened")
        return {"mean": mean, "matrix": matrix}

    def prepare(self, x: Tensor, setting: Any, statistics: Mapping[str, Tensor]) -> Tensor:
        x = self.convert(x, setting)
        if not self.standardises:
            return x
        return splits.mix(statistics["matrix"], x - statistics["mean"].view(-1, *[1] * (x.ndim - 2))).contiguous()


def _two_draws(one: Callable[[Tensor, float, Generator], Tensor], strength: float, examples: Examples) -> Views:
    return Views(lambda x, g: (one(x, strength, g), one(x, strength, g)), lambda x, g: (x,))


def _apart(distance: float, examples: Examples) -> Views:
    return Views(lambda x, g: augment.apart(x, distance, g), lambda x, g: augment.apart(x, 0, None)[:1])


def _halves(setting: Any, examples: Examples) -> Views:
    def parts(x: Tensor, generator: Generator) -> Pair:
        first = 1 if isinstance(setting, ChannelSplit) else x.shape[1] // 2
        return x[:, :first], x[:, first:]

    return Views(parts, parts)


def _scenes(shared: Shared, examples: Examples) -> Views:
    assert examples.data is not None
    backgrounds = torch.tensor(examples.data.backgrounds, device=examples.x.device)
    return Views(
        lambda x, g: scenes.pair(x, shared.factors, g, backgrounds),
        lambda x, g: (scenes.render(x, scenes.factors(x, backgrounds, g), backgrounds, g),),
        lambda x, g: scenes.factors(x, backgrounds, g),
    )


def _known(bits: float, examples: Examples) -> Views:
    """The only views that see labels."""
    assert examples.data is not None and examples.y is not None
    labels = examples.data.train.y
    pairs = known.KnownPairs(examples.x, examples.y, np.bincount(labels) / len(labels), bits)
    return Views(lambda x, g: pairs.draw(len(x), g), lambda x, g: (known.with_bits(x, g),), true_bits=pairs.true_bits)


def _in_space(x: Tensor, split: ChannelSplit) -> Tensor:
    return splits.to_space(x, split.space)


IMAGES = Need("images", lambda data: data.kind == "image")
# These families convert every example in advance, or read it flat.
SMALL = Need(
    f"images of at most {SMALL_SIDE} pixels a side", lambda data: data.kind == "image" and not is_large(data.shape)
)
COLOURS = Need(f"colour {SMALL.words}", lambda data: SMALL.is_met(data) and data.shape[0] == 3)
CLASSES = Need("classes, and no large images", lambda data: data.task == "classify" and not is_large(data.shape))
SERIES = Need("series", lambda data: data.kind == "series")
CHANNELS = Need(
    f"series of 2 to {MAX_LEARNED_CHANNELS} channels",
    lambda data: data.kind == "series" and 2 <= data.shape[0] <= MAX_LEARNED_CHANNELS,
)
TABLE = Need("a table", lambda data: data.kind == "table")
DIGITS = Need("the built-in digits", lambda data: data.backgrounds is not None)
COLOUR_SPLIT = Family(
    _halves, COLOURS, "coloured", _in_space, standardises=True, ordered=False, splits_channels_of="colour"
)
FAMILIES = {
    "augment": Family(partial(_two_draws, augment.augment), IMAGES),
    "crop": Family(partial(_two_draws, augment.crop), IMAGES),
    "jitter": Family(partial(_two_draws, augment.jitter), IMAGES, "coloured"),
    "noise": Family(partial(_two_draws, augment.noise)),
    "patch": Family(_apart, IMAGES),
    "frequency": Family(_halves, SMALL, convert=splits.bands, standardises=True),
    "known": Family(_known, CLASSES, instrument=True, keeps_rows=False),
    "windows": Family(_apart, SERIES, "regimes"),
    "mask": Family(partial(_two_draws, augment.mask), TABLE),
    "columns": Family(_halves, TABLE, convert=splits.columns),
    # Finding a digit at any of nine places on a photo is learned slowly, and not at all at the full rate.
    "scenes": Family(_scenes, DIGITS, ordered=False, instrument=True, keeps_rows=False, patience=3),
    "colour": COLOUR_SPLIT,
    "learned": COLOUR_SPLIT,
    "channels": Family(
        _halves, CHANNELS, "mixtures", _in_space, standardises=True, ordered=False, splits_channels_of="series"
    ),
    "control": Family(lambda setting, examples: Views(lambda x, g: (x, x), lambda x, g: (x,)), instrument=True),
}


def family_of(name: str, custom: Custom | None) -> Family:
    return Family(partial(_custom, custom)) if custom else FAMILIES[name]


def _custom(custom: Custom, setting: Any, examples: Examples) -> Views:
    """The user's function maps (batch, setting, generator) to two views."""
    make, example = custom.function.load(), floats(examples.x[:8])

    def draw(x: Tensor, generator: Generator) -> Pair:
        # The copy lets the function work in place; the seeds cover its use of the global generators.
        with seeded_globals(generator.initial_seed() + 1, x.device), users_errors(str(custom.function)):
            pair = make(x.clone(), setting, generator)
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and all(_is_batch(view, x) for view in pair)):
            raise UserError(
                f"{custom.function} must return two tensors, each with a row for every example of the batch"
            )
        return pair[0].float(), pair[1].float()

    if custom.shared_encoder is False:
        return Views(draw, draw)
    alike = all(view.shape == example.shape for view in draw(example, Generator(example.device).manual_seed(0)))
    if custom.shared_encoder and not alike:
        raise UserError(f"{custom.function}: a shared encoder needs views in the shape of the examples")
    return Views(draw, (lambda x, g: (x,)) if alike else draw)


def _is_batch(view: Any, x: Tensor) -> bool:
    return isinstance(view, Tensor) and view.ndim > 1 and len(view) == len(x)
