"""The datasets that are made from the main one, or stand beside MNIST."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from pipeline.data import builtin, generated, splitters
from pipeline.data.dataset import Dataset, Split
from pipeline.data.embedding import embedded
from pipeline.data.fitting import encoded
from pipeline.data.labels import classes_of
from pipeline.data.pixels import coarse_shape, flat_rows
from pipeline.data.settings import DataSettings
from pipeline.data.source import Source
from pipeline.data.splits import Splits

SMALL_INPUTS = 25  # of the EI networks, as in the paper
GENERATED = ("coloured", "regimes", "mixtures")
FITTED_ROWS = 50_000


def beside_mnist(main: Dataset, tiny: Dataset, seed: int) -> dict[str, Dataset]:
    """`tiny` is the same digits at 5×5 pixels."""
    backgrounds = generated.backgrounds(builtin.photos(), main.shape[-1], np.random.default_rng(seed).spawn(1)[0])
    return {
        "main": dataclasses.replace(main, backgrounds=backgrounds),
        "small": dataclasses.replace(_mapped(tiny, lambda split: split[split.y < 5]), classes=main.classes[:5]),
        "iris": _iris(seed),
    } | generated_from(main, seed)


def generated_from(main: Dataset, seed: int) -> dict[str, Dataset]:
    """Those that follow from the main digits alone, so that a cluster can make them itself."""
    _, colours, regimes, mixtures = np.random.default_rng(seed).spawn(4)  # the first draws the backgrounds
    made = generated.coloured(main, builtin.photos(), colours), generated.regimes(regimes), generated.mixtures(mixtures)
    return dict(zip(GENERATED, made))


def _iris(seed: int) -> Dataset:
    """The EI paper's protocol: inputs / 8, and 100 flowers to 50. Nothing is chosen, so none validate."""
    flowers, random = builtin.iris(), np.random.default_rng(seed)
    species, y = classes_of(flowers.labels)
    order = np.concatenate([random.permutation(part) for part in splitters.by_class(y, 0, 1 / 3, random)])
    train, val, test = (
        Split((flowers.x[part] / 8).astype(np.float32), y[part]) for part in np.split(order, [100, 100])
    )
    return Dataset("table", species, train, val, test)


def of_own(source: Source, splits: Splits, settings: DataSettings) -> dict[str, Dataset]:
    """All datasets of the user's own data."""
    datasets = (
        embedded(source, splits, settings)
        if settings.embed
        else {"main": encoded(source, splits, settings.longer_side)}
    )
    return datasets | {"small": small(datasets["main"])}


def small(main: Dataset) -> Dataset:
    """For the paper's EI networks: at most 25 inputs, by principal components if need be, each scaled to [0, 1]."""
    features = math.prod(coarse_shape(main.shape))
    sample = flat_rows(main.train.x[: min(FITTED_ROWS, 2**24 // features)]).astype(np.float64)
    axes = np.eye(min(features, SMALL_INPUTS))
    if features > SMALL_INPUTS:
        from sklearn.decomposition import PCA

        axes = PCA(min(SMALL_INPUTS, len(sample) - 1), random_state=0).fit(sample).components_.T
    low, high = np.quantile(sample @ axes, [0.001, 0.999], axis=0)

    def reduce(split: Split) -> Split:
        projected = flat_rows(split.x) @ axes.astype(np.float32)
        return dataclasses.replace(
            split, x=((projected - low) / np.maximum(high - low, 1e-6)).clip(0, 1).astype(np.float32)
        )

    return dataclasses.replace(_mapped(main, reduce), kind="table")


def _mapped(data: Dataset, change: Callable[[Split], Split]) -> Dataset:
    return Dataset(data.kind, data.classes, change(data.train), change(data.val), change(data.test), target=data.target)
