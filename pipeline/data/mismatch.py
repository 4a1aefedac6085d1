"""Encodes new examples by a saved recipe, and refuses those that it would take without complaint, but wrongly."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipeline.data.encoding import encode, images_for
from pipeline.data.wild import PIXELS, tame_values
from pipeline.errors import UserError

OTHER_UNITS = 10  # times larger or smaller than in training


def as_in_training(recipe: Mapping[str, Any], raw: Any) -> np.ndarray:
    """From a DataFrame, an array, or the path of a file or folder."""
    if isinstance(raw, str | Path):
        from pipeline.data.new_examples import read_examples  # a bare training box lacks the readers' libraries

        raw = read_examples(Path(raw).expanduser(), recipe)
    check_match(recipe, raw)
    return encode(recipe, raw)


def check_match(recipe: Mapping[str, Any], raw: Any) -> None:
    if "low" in recipe:
        _check_images(recipe, np.asarray(raw))
    elif recipe.get("decimal") == "," and isinstance(raw, pd.DataFrame):
        numeric = {column["name"] for column in recipe["columns"] if "fill" in column}
        _check_marks(raw.loc[:, [str(name).strip() in numeric for name in raw]])


def _check_images(recipe: Mapping[str, Any], x: np.ndarray) -> None:
    (height, width), sides = recipe["shape"][1:], images_for(recipe, x).shape[2:]
    if sides[0] < height or sides[1] < width:
        raise UserError(f"expected a batch of images of {height}×{width} pixels or more, not the shape {x.shape}")
    brightest, trained = float(np.nanmax(tame_values(x, PIXELS), initial=0)), recipe["high"]
    if (0 < brightest <= 1 and trained > OTHER_UNITS) or brightest > OTHER_UNITS * (abs(trained) + abs(recipe["low"])):
        raise UserError(
            f"these pixels reach {brightest:g}, but the model was trained on {recipe['low']:g} to {trained:g}"
        )


def _check_marks(numbers: pd.DataFrame) -> None:
    """Where pandas has left 5,13 as text, it has also read 11.740 as a thousandth of itself."""
    text, floats = numbers.select_dtypes(["str", "object"]), numbers.select_dtypes("floating")
    fractions = floats.columns[(floats % 1 > 0).any()]
    if len(fractions) and any(cells.astype("str").str.contains(",").any() for _, cells in text.items()):
        raise UserError(
            f"the table has decimal commas, but its column {fractions[0]!r} was read as numbers, in which a point "
            "may have parted thousands. Pass the file itself, or read it with dtype=str"
        )
