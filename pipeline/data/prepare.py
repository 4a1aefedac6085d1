"""The prepare stage: from a source to the datasets that the studies train on, and an account of what was read."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipeline import params
from pipeline.data import builtin, derived, findings
from pipeline.data.dataset import SPLITS, Dataset, entropy_bits
from pipeline.data.fitting import encoded
from pipeline.data.own import read_own
from pipeline.data.source import Source, listed
from pipeline.data.splits import Splits, split_source
from pipeline.files import write_json
from pipeline.layout import PREPARED
from pipeline.workspace.outputs import drafting, publish


def prepare() -> None:
    settings = params.load()["data"]
    source = read_own(settings) if settings["path"] else builtin.mnist(settings["mnist"])
    splits = split_source(source, settings)
    main = encoded(source, splits, settings["side"])
    if settings["path"]:
        datasets = {"main": main, "small": derived.small(main)}
    else:
        datasets = derived.beside_mnist(main, encoded(source, splits, side=5), settings["seed"])
    about: dict[str, Any] = account(source, splits) | {"own": bool(settings["path"])}

    with drafting() as draft:
        (folder := draft / PREPARED).mkdir(parents=True)
        about["datasets"] = {name: _save(data, folder / f"{name}.npz") for name, data in datasets.items()}
        write_json(folder / "about.json", about)
        _fates(source, splits).to_csv(folder / "splits.csv", lineterminator="\n", errors="backslashreplace")
        publish(draft, "prepare")
    print(f"{source.name}: {len(source.x):,} examples, {main.features:,} inputs, {len(main.classes)} classes")
    print("\n".join([*about["notes"], about["split"], about["caution"]]).strip())


def account(source: Source, splits: Splits) -> dict[str, Any]:
    notes = [f"Left out: {len(names):,} {what} ({listed(names, 10)})." for what, names in source.unread.items()]
    notes += source.notes + findings.wild_note(source)
    if isinstance(source.x, np.ndarray) and (gaps := int(np.isnan(source.x).sum())):
        notes.append(f"Missing values: {gaps:,}. A pixel takes the darkest value, and a series its channel's mean.")
    caution = ""
    if isinstance(source.x, pd.DataFrame) and (deciding := findings.deciding_columns(source.x, splits)):
        columns = listed([f"{name} ({accuracy:.0%})" for name, accuracy in deciding.items()], 5)
        caution = (
            f"A single column nearly decides the label, by its balanced accuracy on validation: {columns}. "
            "If it is known only once the label is, name it in data.drop."
        )
    return {
        "source": source.name,
        "read_shape": source.x.shape,
        "notes": notes,
        "split": splits.statement,
        "caution": caution,
    }


def _fates(source: Source, splits: Splits) -> pd.Series:
    """The split of every line, row or file, or why it has none."""
    codes = np.full(len(splits.y), len(SPLITS))
    for number, rows in enumerate(splits.rows):
        codes[rows] = number
    used = pd.Categorical.from_codes(codes, [*SPLITS, "left out: belongs with held-out examples"])
    unread = [pd.Series(f"left out: {what}", names) for what, names in source.unread.items()]
    fates = pd.concat([pd.Series(used, source.labels.index), *unread])
    if source.labels.index.name == "file":
        fates.index = "./" + fates.index  # so that no spreadsheet takes a name for a formula
    return fates.rename("split").rename_axis(source.labels.index.name)


def _save(data: Dataset, path: Path) -> dict[str, Any]:
    """Returns its description."""
    data.save(path)
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:20]
    return {
        "hash": digest,
        "kind": data.kind,
        "shape": data.shape,
        "classes": data.classes,
        "examples": {name: len(getattr(data, name).y) for name in SPLITS},
        "entropy_bits": entropy_bits(data.test.y),
        "commonest_share": float(np.bincount(data.test.y).max() / len(data.test.y)),
    }
