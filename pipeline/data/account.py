"""What was read, what was left out and how it was split, for the report and for the user."""

from typing import Any

import numpy as np
import pandas as pd

from pipeline.data import findings
from pipeline.data.dataset import SPLITS
from pipeline.data.labels import FEW_CLASSES
from pipeline.data.prepared import task_in_words
from pipeline.data.source import Source, listed
from pipeline.data.splits import Splits


def account(source: Source, splits: Splits, own: bool, embed: str = "") -> dict[str, Any]:
    notes = [f"Left out: {len(names):,} {what} ({listed(names, 10)})." for what, names in source.unread.items()]
    notes += source.notes + findings.wild_note(source)
    if isinstance(source.x, np.ndarray) and source.x.dtype.kind == "f" and (gaps := int(np.isnan(source.x).sum())):
        notes.append(f"Missing values: {gaps:,}. A pixel takes the darkest value, and a series its channel's mean.")
    if embed:
        what = f"the column {source.text}" if source.text else "each example"
        notes.append(f"The studies read what the frozen model {embed} makes of {what}, standardised.")
    if len(splits.classes) > FEW_CLASSES and pd.to_numeric(pd.Series(splits.classes), errors="coerce").notna().all():
        notes.append("The labels are numbers, and were read as classes. If they are amounts, set data.task to regress.")
    caution = ""
    if isinstance(source.x, pd.DataFrame) and (deciding := findings.deciding_columns(source.x, splits)):
        columns = listed([f"{name} ({accuracy:.0%})" for name, accuracy in deciding.items()], 5)
        score = "balanced accuracy" if splits.classes else "rank correlation"
        caution = (
            f"A single column nearly decides the label, by its {score} on validation: {columns}. "
            "If it is known only once the label is, name it in data.drop."
        )
    return {
        "source": source.name,
        "own": own,
        "read_shape": source.x.shape,
        "notes": notes,
        "split": splits.statement,
        "caution": caution,
    }


def summary_line(about: dict[str, Any]) -> str:
    main = about["datasets"]["main"]
    inputs = f"{np.prod(main['shape']):,} inputs"
    if main["kind"] == "image" and about["own"]:
        inputs += f" ({'×'.join(map(str, main['shape']))}; see data.side)"
    sizes = f"{about['read_shape'][0]:,} examples, {inputs}, {task_in_words(main)}"
    return "\n".join([f"{about['source']}: {sizes}", *about["notes"], about["split"], about["caution"]]).strip()


def fates(source: Source, splits: Splits) -> pd.Series:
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
