"""The prepare stage: from a source to the datasets that the studies train on."""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipeline import params
from pipeline.data import arrays, builtin, encoding, generated
from pipeline.data.columns import clean_columns
from pipeline.data.dataset import SPLITS, Dataset, Split, entropy_bits
from pipeline.data.source import Source, check_limits
from pipeline.data.splits import classes_of, split_rows
from pipeline.data.tables import read_table
from pipeline.errors import UserError
from pipeline.files import write_json
from pipeline.layout import PREPARED

SMALL_INPUTS = 25  # of the EI networks, as in the paper
FITTED_ROWS = 50_000


def prepare() -> None:
    settings = params.load()["data"]
    source = read_own(settings) if settings["path"] else builtin.mnist(settings["mnist"])
    main = split_and_encode(source, settings)
    datasets = {"main": main, "small": _small(main)} if settings["path"] else _builtin_datasets(source, main, settings)

    PREPARED.mkdir(parents=True, exist_ok=True)
    described = {}
    for name, data in datasets.items():
        data.save(path := PREPARED / f"{name}.npz")
        with path.open("rb") as file:
            described[name] = {"hash": hashlib.file_digest(file, "sha256").hexdigest()[:20]} | _describe(data)
    about = {"source": source.name, "own": bool(settings["path"]), "read_shape": source.x.shape, "notes": source.notes}
    write_json(PREPARED / "about.json", about | {"datasets": described})
    print(
        f"{source.name}: {len(source.x):,} examples, {main.features:,} inputs, {len(main.classes)} classes",
        *source.notes,
        sep="\n",
    )


def read_own(settings: Mapping[str, Any]) -> Source:
    path = Path(settings["path"]).expanduser()
    if path.is_dir():
        return arrays.read_idx(path) if arrays.is_idx_folder(path) else arrays.read_image_folder(path, settings["side"])
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".npy", ".pkl", ".pt", ".json", ".zip", ".gz"):
        raise UserError(f"{path}: give a CSV, TSV, Parquet or .npz file, or a folder of images or IDX files")
    if path.suffix.lower() != ".npz":
        return read_table(path, settings)
    source = arrays.read_npz(path, settings)
    if isinstance(source.x, pd.DataFrame):
        check_limits(path, columns=source.x.shape[1])
        kept = clean_columns(source.x, ".", settings["drop"], settings["keep"], source.notes)
        source.x = source.x.assign(**{name: 0.0 for name in source.x if name not in kept})  # arrays keep their width
    return source


def split_and_encode(source: Source, settings: Mapping[str, Any]) -> Dataset:
    classes, y = classes_of(source.labels)
    rows = split_rows(y, settings["validation"], settings["test"], settings["seed"], source.test_rows)
    if isinstance(source.x, pd.DataFrame):
        recipe = encoding.fit_table(source.x, np.sort(rows[0]), source.decimal)
    elif source.kind == "series":
        recipe = encoding.fit_series(source.x[rows[0]])
    else:
        recipe = encoding.fit_images(source.x[rows[0]], arrays.reduced_size(source.x.shape, settings["side"]))
    if isinstance(source.x, np.ndarray) and (gaps := int(np.isnan(source.x).sum())):
        source.notes.append(
            f"Missing values: {gaps:,}. A pixel takes the darkest value, and a series its channel's mean."
        )
    width = encoding.width(recipe)
    check_limits(f"{source.name}, once encoded,", columns=width, values=width * len(y))
    x = encoding.encode(recipe, source.x)
    train, val, test = (Split(x[part], y[part]) for part in rows)
    return Dataset(source.kind, classes, train, val, test, recipe)


def _builtin_datasets(source: Source, main: Dataset, settings: Mapping[str, Any]) -> dict[str, Dataset]:
    seed, photos = settings["seed"], builtin.photos()
    randoms = iter(np.random.default_rng(seed).spawn(4))
    flowers = builtin.iris()
    species, y = classes_of(flowers.labels)
    # The EI paper's protocol: inputs / 8, and 100 flowers to 50. Nothing is chosen, so none are kept to validate on.
    order = np.concatenate(split_rows(y, 0, 1 / 3, seed))
    train, val, test = (
        Split((flowers.x[part] / 8).astype(np.float32), y[part]) for part in np.split(order, [100, 100])
    )

    def first_five(split: Split) -> Split:
        return Split(split.x[split.y < 5], split.y[split.y < 5])

    small = _mapped(split_and_encode(source, {**settings, "side": 5}), first_five)
    return {
        "main": dataclasses.replace(main, backgrounds=generated.backgrounds(photos, main.shape[-1], next(randoms))),
        "small": dataclasses.replace(small, classes=main.classes[:5]),
        "iris": Dataset("table", species, train, val, test),
        "coloured": generated.coloured(main, photos, next(randoms)),
        "regimes": generated.regimes(next(randoms)),
        "mixtures": generated.mixtures(next(randoms)),
    }


def _small(main: Dataset) -> Dataset:
    """For the EI networks: at most 25 inputs, by principal components if need be, each scaled to [0, 1]."""
    sample = main.train.x[: min(FITTED_ROWS, 2**24 // main.features)].reshape(-1, main.features).astype(np.float64)
    axes = np.eye(min(main.features, SMALL_INPUTS))
    if main.features > SMALL_INPUTS:
        from sklearn.decomposition import PCA

        axes = PCA(min(SMALL_INPUTS, len(sample) - 1), random_state=0).fit(sample).components_.T
    low, high = np.quantile(sample @ axes, [0.001, 0.999], axis=0)

    def reduce(split: Split) -> Split:
        projected = split.x.reshape(-1, main.features) @ axes.astype(np.float32)
        return Split(((projected - low) / np.maximum(high - low, 1e-6)).clip(0, 1).astype(np.float32), split.y)

    return dataclasses.replace(_mapped(main, reduce), kind="table")


def _mapped(data: Dataset, change: Callable[[Split], Split]) -> Dataset:
    return Dataset(data.kind, data.classes, change(data.train), change(data.val), change(data.test))


def _describe(data: Dataset) -> dict[str, Any]:
    return {
        "kind": data.kind,
        "shape": data.shape,
        "classes": data.classes,
        "examples": {name: len(getattr(data, name).y) for name in SPLITS},
        "entropy_bits": entropy_bits(data.test.y),
    }
