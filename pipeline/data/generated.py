"""Data made for the views study, with known factors: coloured digits, textures and two kinds of series."""

import numpy as np

from pipeline.data.dataset import Dataset, Split
from pipeline.data.encoding import encode, fit_series

SERIES_CLASSES = 5
SERIES_EXAMPLES = (3000, 1000, 1000)
BACKGROUND_KINDS, BACKGROUND_VARIANTS = 8, 64


def coloured(digits: Dataset, photos: np.ndarray, random: np.random.Generator) -> Dataset:
    """|a random crop of a photo - the digit|. `photos` is (n, 3, height, width) in [0, 1]."""
    crops = np.lib.stride_tricks.sliding_window_view(photos, digits.shape[1:], (2, 3))  # type: ignore[call-overload]

    def colour(split: Split) -> Split:
        photo, top, left = (random.integers(crops.shape[axis], size=len(split.y)) for axis in (0, 2, 3))
        return Split(np.abs(crops[photo, :, top, left] - split.x), split.y, split.groups)

    return Dataset("image", digits.classes, colour(digits.train), colour(digits.val), colour(digits.test))


def backgrounds(photos: np.ndarray, digit_side: int, random: np.random.Generator) -> np.ndarray:
    """(kinds, variants, side, side): a kind is a place in a photo, and its variants are shifted crops of it."""
    side = digit_side + 2 * round(digit_side * 3 / 14)
    crops = np.lib.stride_tricks.sliding_window_view(photos.mean(1)[:, ::4, ::4], (side, side), (1, 2))  # type: ignore[call-overload]
    reach = 6
    places = (BACKGROUND_KINDS, 1)
    top, left = (
        random.integers(crops.shape[axis] - reach, size=places)
        + random.integers(reach, size=(places[0], BACKGROUND_VARIANTS))
        for axis in (1, 2)
    )
    return 0.6 * crops[np.arange(BACKGROUND_KINDS)[:, None] % len(photos), top, left]  # dim, so that digits show


def regimes(random: np.random.Generator, length: int = 96) -> Dataset:
    """A wave whose frequency is the class in the middle, and that of random classes towards both ends.

    Each of three channels adds its own drift and noise.
    """
    count, time = sum(SERIES_EXAMPLES), np.linspace(-1, 1, length)
    y, before, after = random.integers(SERIES_CLASSES, size=(3, count, 1))
    start, stop = random.uniform(0.35, 0.75, (2, count, 1))
    regime = np.where(time < -start, before, np.where(time > stop, after, y))
    phase = np.cumsum(2 * np.pi / np.geomspace(16, 4, SERIES_CLASSES)[regime], 1) + random.uniform(0, 7, (count, 1))
    x = np.sin(phase[:, None] + np.arange(3)[:, None]) + _drift(random, (count, 3, length), 3.0)
    return _series(x + 0.5 * random.normal(size=x.shape), y[:, 0])


def mixtures(random: np.random.Generator, length: int = 32) -> Dataset:
    """A class waveform and three drifts, mixed into three channels so that the strongest drift is in all."""
    count = sum(SERIES_EXAMPLES)
    y = random.integers(SERIES_CLASSES, size=count)
    waveform = _drift(random, (SERIES_CLASSES, length), 1.5)[y] * random.uniform(0.5, 1.5, (count, 1))
    sources = np.concatenate([waveform[:, None], _drift(random, (count, 3, length), 1.5)], 1)
    mixing = np.array([[0.8, 2.0, 0.6, 0.0], [0.2, 2.0, -0.3, 0.5], [-0.4, 2.0, -0.3, -0.5]])
    return _series(mixing @ sources + 0.1 * random.normal(size=(count, 3, length)), y)


def _drift(random: np.random.Generator, shape: tuple[int, ...], steps: float) -> np.ndarray:
    """Unit-variance noise, smoothed over about this many steps."""
    time = np.arange(shape[-1])
    kernel = np.exp(-0.5 * ((time[:, None] - time) / steps) ** 2)
    return random.normal(size=shape) @ (kernel / np.linalg.norm(kernel, axis=0))


def _series(x: np.ndarray, y: np.ndarray) -> Dataset:
    ends = np.cumsum(SERIES_EXAMPLES)[:-1]
    x = encode(fit_series(x[: ends[0]]), x)
    train, val, test = (Split(*parts) for parts in zip(np.split(x, ends), np.split(y, ends)))
    return Dataset("series", [str(number) for number in range(SERIES_CLASSES)], train, val, test)
