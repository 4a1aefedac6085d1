"""Every kind of view behind one interface, and one record for each."""

from collections.abc import Callable, Mapping, Sequence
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
from pipeline.pack.random import Seeds, draw_seed, seeded_globals
from pipeline.user_code import users_errors
from pipeline.views import augment, known, splits
from pipeline.views.chance import Chance
from pipeline.views.scenes import Scenes
from pipeline.views.settings import ChannelSplit, Custom, Shared

Pair = tuple[Tensor, Tensor]
STATISTICS_EXAMPLES = 5000
MAX_LEARNED_CHANNELS = 64


@dataclass(frozen=True)
class Views:
    """One family, at a setting for each member. Its functions take prepared examples of (members, batch, ...)."""

    draw: Callable[[Tensor, Chance], Pair]
    whole: Callable[[Tensor, Chance], tuple[Tensor, ...]] = lambda x, chance: (x,)  # an input for each probed encoder
    uniforms: int = 0  # that they need for each example
    normals: int = 0
    tasks: Callable[[Chance], dict[str, Tensor]] | None = None  # labels that `whole` drew
    true_bits: Sequence[float] = ()  # each member's I(v1;v2), where it is known
    is_own: bool = False  # the user's function makes them, which no graph can replay

    def chance(self, seeds: Seeds, purpose: str, step: int, rows: int) -> Chance:
        return Chance(
            seeds.uniform(f"{purpose} uniform", step, rows, self.uniforms),
            seeds.normal(f"{purpose} normal", step, rows, self.normals),
            [draw_seed(seed, purpose, step) for seed in seeds.values],
        )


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
    views: Callable[[Sequence[Any], Examples], Views]  # at each member's setting
    needs: Need = Need("any data", lambda data: True)
    stand_in: str = "main"  # the dataset that it runs on beside MNIST
    convert: Callable[[Tensor, Any], Tensor] | None = None  # done to every example, once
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
        if self.convert is None or not self.standardises:
            return {}
        pixels = self.convert(train[:STATISTICS_EXAMPLES], setting).transpose(0, 1).flatten(1)
        mean, matrix = splits.whitener(pixels, isinstance(setting, ChannelSplit) and setting.kind == "whitened")
        return {"mean": mean, "matrix": matrix}

    def prepare(self, x: Tensor, setting: Any, statistics: Mapping[str, Tensor]) -> Tensor:
        x = x if self.convert is None else self.convert(x, setting)
        if not self.standardises:
            return x
        return splits.mix(statistics["matrix"], x - statistics["mean"].view(-1, *[1] * (x.ndim - 2))).contiguous()


def _each(settings: Sequence[float], examples: Examples) -> Tensor:
    return torch.tensor(settings, dtype=torch.float32, device=examples.x.device).view(-1, 1, 1)


def _two_draws(
    one: Callable[[Tensor, Tensor, Chance], Tensor], needs: Callable[[torch.Size], tuple[int, int]]
) -> Callable[[Sequence[float], Examples], Views]:
    """`needs` gives the uniform and normal numbers that one view takes, from an example's shape."""

    def views(settings: Sequence[float], examples: Examples) -> Views:
        strength, (uniforms, normals) = _each(settings, examples), needs(examples.x.shape[1:])

        def draw(x: Tensor, chance: Chance) -> Pair:
            first, second = chance.halves()
            return one(x, strength, first), one(x, strength, second)

        return Views(draw, uniforms=2 * uniforms, normals=2 * normals)

    return views


def _apart(settings: Sequence[float], examples: Examples) -> Views:
    distance = _each(settings, examples)
    return Views(
        lambda x, chance: augment.apart(x, distance, chance),
        lambda x, chance: (augment.patch(x, x.new_zeros(*x.shape[:2], 2)),),
        uniforms=3,
    )


def _halves(settings: Sequence[Any], examples: Examples) -> Views:
    def parts(x: Tensor, chance: Chance) -> Pair:
        first = 1 if isinstance(settings[0], ChannelSplit) else x.shape[2] // 2
        return x[:, :, :first], x[:, :, first:]

    return Views(parts, parts)


def _scenes(settings: Sequence[Shared], examples: Examples) -> Views:
    assert examples.data is not None
    backgrounds = torch.tensor(examples.data.backgrounds, device=examples.x.device)
    scenes = Scenes(backgrounds, examples.x.shape[-1], [shared.factors for shared in settings])
    return Views(
        lambda x, chance: scenes.pair(x, chance.uniform),
        lambda x, chance: (scenes.render(x, chance.uniform),),
        scenes.UNIFORMS,
        tasks=lambda chance: scenes.tasks(chance.uniform),
    )


def _known(settings: Sequence[float], examples: Examples) -> Views:
    """The only views that see labels."""
    assert examples.data is not None and examples.y is not None
    labels = examples.data.train.y
    pairs = known.KnownPairs(examples.x, examples.y, np.bincount(labels) / len(labels), settings)
    return Views(
        lambda x, chance: pairs.draw(chance.uniform),
        lambda x, chance: (known.with_bits(x, chance.uniform),),
        pairs.UNIFORMS,
        true_bits=pairs.true_bits,
    )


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
    "augment": Family(_two_draws(augment.augment, lambda shape: (6 + shape[0], shape.numel())), IMAGES),
    "crop": Family(_two_draws(augment.crop, lambda shape: (4, 0)), IMAGES),
    "jitter": Family(_two_draws(augment.jitter, lambda shape: (2 * shape[0], 0)), IMAGES, "coloured"),
    "noise": Family(_two_draws(augment.noise, lambda shape: (0, shape.numel()))),
    "patch": Family(_apart, IMAGES),
    "frequency": Family(_halves, SMALL, convert=splits.bands, standardises=True),
    "known": Family(_known, CLASSES, instrument=True, keeps_rows=False),
    "windows": Family(_apart, SERIES, "regimes"),
    "mask": Family(_two_draws(augment.mask, lambda shape: (shape.numel(), 0)), TABLE),
    "columns": Family(_halves, TABLE, convert=splits.columns),
    # Finding a digit at any of nine places on a photo is learned slowly, and not at all at the full rate.
    "scenes": Family(_scenes, DIGITS, ordered=False, instrument=True, keeps_rows=False, patience=3),
    "colour": COLOUR_SPLIT,
    "learned": COLOUR_SPLIT,
    "channels": Family(
        _halves, CHANNELS, "mixtures", _in_space, standardises=True, ordered=False, splits_channels_of="series"
    ),
    "control": Family(lambda settings, examples: Views(lambda x, chance: (x, x)), instrument=True),
}


def family_of(name: str, custom: Custom | None) -> Family:
    return Family(partial(_custom, custom)) if custom else FAMILIES[name]


def _custom(custom: Custom, settings: Sequence[Any], examples: Examples) -> Views:
    """The user's function maps (batch, setting, generator) to two views."""
    make, example = custom.function.load(), floats(examples.x[:8])

    def of_one(x: Tensor, setting: Any, seed: int) -> Pair:
        # The copy lets the function work in place; the seeds cover its use of the global generators.
        with seeded_globals(seed + 1, x.device), users_errors(str(custom.function)):
            pair = make(x.clone(), setting, Generator(x.device).manual_seed(seed))
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and all(_is_batch(view, x) for view in pair)):
            raise UserError(
                f"{custom.function} must return two tensors, each with a row for every example of the batch"
            )
        return pair[0].float(), pair[1].float()

    def draw(x: Tensor, chance: Chance) -> Pair:
        firsts, seconds = zip(*map(of_one, x, settings, chance.seeds))
        return torch.stack(firsts), torch.stack(seconds)

    if custom.shared_encoder is False:
        return Views(draw, draw, is_own=True)
    alike = all(view.shape == example.shape for view in of_one(example, settings[0], 0))
    if custom.shared_encoder and not alike:
        raise UserError(f"{custom.function}: a shared encoder needs views in the shape of the examples")
    return Views(draw, is_own=True) if alike else Views(draw, draw, is_own=True)


def _is_batch(view: Any, x: Tensor) -> bool:
    return isinstance(view, Tensor) and view.ndim > 1 and len(view) == len(x)
